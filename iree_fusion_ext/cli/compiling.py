"""`compile`, `opt` and `rules`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from iree_fusion_ext.cli import files
from iree_fusion_ext.cli.progress import progress
from iree_fusion_ext.compiler import fallback, flags, opt, plugins
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source, parts_of, prepared
from iree_fusion_ext.compiler.versions import TRANSFORMS
from iree_fusion_ext.engine.rule import REGISTRY
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.target.hints import SizeHint


class BadPartsError(FusionError):
    def __init__(self, message: str, good_parts: Path) -> None:
        super().__init__(message)
        self.good_parts = good_parts


@dataclass(frozen=True)
class Job:
    source: Source
    options: Options
    folder: Path
    report_file: Path | None

    def compile(self) -> Path:
        return self.produce(fallback.compile_model, separator=b"")

    def produce(self, step: Callable[[Source, Path, Options], Report], separator: bytes) -> Path:
        """Runs `step` on the model, or on each of its parts under `--split-input-file`."""
        output = self.folder / "output"
        if not flags.has(self.options.flags, "split-input-file"):
            self.save(step(self.source, output, self.options))
            return output
        options = replace(
            self.options, flags=[flag for flag in self.options.flags if not flags.has([flag], "split-input-file")]
        )
        results, problems, report = [], [], Report(options.resolved_target.name)
        for part in parts_of(self.source, self.folder):
            try:
                report.decisions += step(part, output, options).decisions
                results.append(output.read_bytes())
            except UsageError:
                raise
            except FusionError as error:
                problems.append(str(error))
        output.write_bytes(separator.join(results))
        if problems:
            raise BadPartsError("\n".join(problems), output)
        self.save(report)
        return output

    def save(self, report: Report) -> None:
        if self.report_file is not None:
            files.deliver_text(report.to_json(), self.report_file)


@contextmanager
def job(arguments: Namespace, folder: Path, model: Path | None = None) -> Iterator[Job]:
    plugins.load(arguments.plugin)
    with progress() as show:
        options = Options(
            target=arguments.target,
            script=arguments.script,
            rules=arguments.rules,
            disable=arguments.disable,
            flags=arguments.flags,
            fallback=not arguments.no_fallback,
            timeout=arguments.timeout,
            max_rewrites=arguments.max_rewrites,
            progress=show,
            device=arguments.device,
            sizes=list(map(SizeHint.parse, arguments.size)),
            cache=not arguments.no_cache,
            prefer_size=arguments.prefer_size,
            precision=arguments.precision,
        )
        model = model or files.model_file(arguments.model, folder)
        show("reading")
        in_place = "f16" if arguments.cache_in_f16 else arguments.cache_in_place
        source = prepared(Source(model, piped=model.parent == folder), folder, cache_in_place=in_place)
        yield Job(source, options, folder, arguments.report)


def compile_command(arguments: Namespace) -> None:
    is_ir = flags.has(arguments.flags, "compile-to")
    piping = arguments.model == "-" or is_ir
    output = arguments.output or ("-" if piping else files.beside(arguments.model, ".vmfb"))
    if output == "-" and sys.stdout.isatty() and not arguments.output and not is_ir:
        raise UsageError("a module is binary; give a file with -o")
    files.check_outputs(arguments, output)
    with files.scratch() as folder:
        with job(arguments, folder) as work:
            module = work.compile()
        files.deliver(module, output)


def opt_command(arguments: Namespace) -> None:
    files.check_outputs(arguments, arguments.output, updates=["the model"])
    with files.scratch() as folder:
        try:
            with job(arguments, folder) as work:
                result = work.produce(opt.optimize_file, separator=b"\n// -----\n")
        except BadPartsError as error:
            if arguments.output == "-":  # A file may be the model itself, which would lose its other parts.
                files.deliver(error.good_parts, "-")
            raise
        files.deliver(result, arguments.output)


def rules_command(arguments: Namespace) -> None:
    plugins.load(arguments.plugin)
    for name, rule in sorted(REGISTRY.items()):
        print(name)
        for pattern in rule.patterns.values():
            print(f"    {pattern.synopsis or pattern.code}")


def paths_command(arguments: Namespace) -> None:
    print(TRANSFORMS.with_name(arguments.kind))
