"""What each of the five graph rewrites buys: `python -m benchmarks.rewrites [RULE ...]`.

Each model is compiled with the rule and without. Its dispatches and traffic are counted on the emulated ROCm device,
and it is timed on the CPU. Every result is checked, on Vulkan too. `--search` finds the zoo's model that gains most.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import iree_fusion_ext as fusion
from benchmarks import contenders, table
from benchmarks.gpu_counts import Compiler, through_opt
from benchmarks.rows import Row, timed
from iree_fusion_ext.compiler import fallback
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.source import Source, prepared
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime.compare import differences
from iree_fusion_ext.runtime.function import Function
from runtime_tests.worker import Worker
from runtime_tests.zoo import cache
from runtime_tests.zoo.trial import Reference
from tests import emulator
from tests.samples.rewrites import BLOCKS

ROCM = "rocm:gfx942"
WAYS: dict[str, Compiler] = {"`opt`": through_opt, "`compile`": fallback.compile_model}
GAINS_MOST = {
    "fuse-elementwise": "hifigan.torchscript",
    "fuse-horizontal": "t5.torchscript",
}
"""Through `compile`, as `--search` finds them. The other rules gain on none of the models that were searched."""
HEADER = ["without → with the rule", "model", "through", "ROCm dispatches", "ROCm MB", "CPU us"]


@dataclass(frozen=True)
class Subject:
    name: str
    path: Path
    inputs: Sequence[np.ndarray]
    expected: Sequence[np.ndarray]
    script: Path | None = None
    """For `opt`."""

    @staticmethod
    def of_the_zoo(name: str) -> Subject:
        reference = Reference(folder := cache.filled(name))
        size = [*reference.feeds][-1]
        return Subject(
            name, folder / cache.MODEL, [*reference.feeds[size].values()], [*reference.results[size].values()]
        )

    def checked(self, way: str, target: str, disable: Sequence[str]) -> tuple[Function, list[emulator.Command]] | None:
        """None if stock IREE fails on it without the rule."""
        script = self.script if WAYS[way] is through_opt else None
        options = Options(target=target, script=script, disable=disable, fallback=False)
        with tempfile.TemporaryDirectory() as name:
            try:
                WAYS[way](prepared(Source(self.path), Path(name)), module := Path(name, "module.vmfb"), options)
            except FusionError as error:
                if not disable:
                    raise
                print(f"{self.name} fails on {target} without the rule: {str(error)[:200]}", file=sys.stderr)
                return None
            program = fusion.load(module.read_bytes(), threads=contenders.THREADS)
        residents = list(map(program.to_device, self.inputs))
        with emulator.recording() as commands:
            results = program.function().on_device(*residents)
        for difference in differences([result.to_host() for result in results], self.expected, contenders.TOLERANCE):
            if not difference.ok:
                raise ArithmeticError(f"{self.name} is wrong through {way} on {target}, less {disable}: {difference}")
        return program.function(), commands


def check_on_vulkan(subject: Subject, way: str, rule: str) -> None:
    for disable in ([rule], []):
        subject.checked(way, "vulkan", disable)


def _row(rule: str, subject: Subject, way: str, seconds: float) -> list[str]:
    with closing(Worker()) as worker:  # Lavapipe's threads spin for as long as its process lives.
        worker.call(check_on_vulkan, subject, way, rule, seconds=600)
    on_rocm, on_cpu = ([subject.checked(way, target, disable) for disable in ([rule], [])] for target in (ROCM, "cpu"))
    sides = list(zip(("without", "ours"), on_cpu, strict=True))
    calls = {side: timed(partial(built[0], *subject.inputs)) for side, built in sides if built}
    times = Row.timed(rule, calls, seconds, rivals=["without"])
    columns = [
        [built and sum(command.kind == "launch" for command in built[1]) for built in on_rocm],
        [built and f"{32 * sum(command.sectors for command in built[1]) / 1e6:.2f}" for built in on_rocm],
        [built and f"{times.ms[side] * 1e3:.0f}" for side, built in sides],
    ]
    cells = [" → ".join("fails" if figure is None else str(figure) for figure in column) for column in columns]
    cells[-1] += " (unresolved)" * (times.verdict == "unresolved")
    print(rule, subject.name, way, *cells, sep=" | ", file=sys.stderr)
    return [f"`{rule}`", subject.name, way, *cells]


def measure(seconds: float, rules: Sequence[str] = tuple(BLOCKS)) -> list[list[str]]:
    emulator.stand_in()
    rows = []
    for rule in rules:
        block = BLOCKS[rule]
        subject = Subject(block.name, block.path, block.inputs, block.expected, block.script)
        rows += [_row(rule, subject, way, seconds) for way in WAYS]
        if rule in GAINS_MOST:
            rows.append(_row(rule, Subject.of_the_zoo(GAINS_MOST[rule]), "`compile`", seconds))
    return rows


def search(rules: Sequence[str], names: Sequence[str]) -> None:
    """By the dispatches and the bytes between them that `explain` counts, wherever the rule applies."""
    for name in names:
        for target in (ROCM, "cpu"):
            explained = partial(fusion.explain, cache.filled(name) / cache.MODEL, target=target)
            full = explained()
            for rule in {applied for applied, _ in full.rewrites} & {*rules}:
                pair = explained(disable=[rule]), full
                counts = [f"{len(found.after.nodes)}" for found in pair]
                traffic = [f"{sum(boundary.bytes for boundary in found.boundaries) / 1e6:.2f}" for found in pair]
                print(rule, name, target, " → ".join(counts), " → ".join(traffic), sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", metavar="RULE", help=f"by default {', '.join(BLOCKS)}")
    parser.add_argument("--search", nargs="*", metavar="MODEL", help="among these, or the whole zoo")
    arguments = parser.parse_args()
    rules = arguments.rules or list(BLOCKS)
    if arguments.search is None:
        table.print_table(HEADER, measure(0.5, rules))
    else:
        search(rules, arguments.search or cache.NAMES)


if __name__ == "__main__":
    main()
