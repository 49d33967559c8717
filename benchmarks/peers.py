"""Times ONNX models beside ONNX Runtime and OpenVINO, from one file."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping

from benchmarks import contenders, table
from benchmarks.contenders import Case
from benchmarks.rows import Row
from iree_fusion_ext.runtime import devices

Cases = Iterator[tuple[str, Case]]
Groups = Mapping[str, Callable[[], Cases]]


def measure(groups: Iterable[Callable[[], Cases]], seconds: float) -> list[Row]:
    return [_row(*case, seconds) for group in groups for case in group()]


def _row(name: str, case: Case, seconds: float) -> Row:
    ours = contenders.ours(case)
    calls = {"ours": ours.call, "ONNX Runtime": contenders.onnx_runtime(case, case.model).call}
    try:
        calls["OpenVINO"] = contenders.openvino(case, case.model).call
    except RuntimeError as error:
        print(f"OpenVINO cannot run {name}: {error}", file=sys.stderr)
    if case.rounding != "bf16":
        calls |= contenders.openvino_at_its_defaults(case.model, list(case.inputs), case.expected)
    row = Row.timed(name, calls, seconds)
    row.facts = {"error": ours.error, "module MB": (ours.module_bytes or 0) / 1e6, "compile s": ours.compile_seconds}
    return row


def main(description: str | None, groups: Groups, formats: Mapping[str, str]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of {', '.join(groups)}")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender in each case")
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    print(table.of_times(measure((groups[name] for name in arguments.names or groups), arguments.seconds), formats))
