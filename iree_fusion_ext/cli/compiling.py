"""`compile`, `opt` and `rules`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from iree_fusion_ext.cli import files
from iree_fusion_ext.cli.progress import progress
from iree_fusion_ext.compiler import fallback, pipeline, plugins
from iree_fusion_ext.compiler.iree import Source
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.engine.rule import REGISTRY
from iree_fusion_ext.errors import UsageError


@dataclass(frozen=True)
class Job:
    source: Source
    options: Options
    folder: Path
    report_file: Path | None

    def compile(self) -> Path:
        module = self.folder / "module.vmfb"
        self.save(fallback.compile_model(self.source, module, self.options))
        return module

    def save(self, report: Report) -> None:
        if self.report_file is not None:
            files.deliver_text(report.to_json(), self.report_file)


@contextmanager
def job(arguments: Namespace, model: Path, folder: Path) -> Iterator[Job]:
    plugins.load(arguments.plugin)
    files.check_writable(arguments.report, arguments.model)
    with progress() as show:
        options = Options(
            target=arguments.target,
            script=arguments.script,
            rules=arguments.rules,
            disable=arguments.disable,
            flags=arguments.flags,
            fallback=not arguments.no_fallback,
            max_rewrites=arguments.max_rewrites,
            progress=show,
        )
        yield Job(Source(model, piped=model.parent == folder), options, folder, arguments.report)


def compile_command(arguments: Namespace) -> None:
    with files.scratch() as folder:
        model = files.model_file(arguments.model, folder)
        output = arguments.output or ("-" if arguments.model == "-" else Path(arguments.model).with_suffix(".vmfb"))
        if output == "-" and sys.stdout.isatty() and not arguments.output:
            raise UsageError("a module is binary; give a file with -o")
        files.check_writable(output, arguments.model)
        with job(arguments, model, folder) as work:
            module = work.compile()
        files.deliver(module, output)


def opt_command(arguments: Namespace) -> None:
    files.check_writable(arguments.output, model="")
    with files.scratch() as folder:
        with job(arguments, files.model_file(arguments.model, folder), folder) as work:
            work.save(pipeline.optimize_file(work.source, folder / "optimized.mlir", work.options))
        files.deliver(folder / "optimized.mlir", arguments.output)


def rules_command(arguments: Namespace) -> None:
    plugins.load(arguments.plugin)
    for name, rule in sorted(REGISTRY.items()):
        print(name)
        for pattern in rule.patterns.values():
            print(f"    {pattern.synopsis or pattern.code}")
