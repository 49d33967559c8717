"""The table of ONNX models beside ONNX Runtime and OpenVINO, and its command line."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Mapping
from statistics import geometric_mean

from benchmarks import contenders
from benchmarks.contenders import Case, Entrant
from benchmarks.table import print_table
from iree_fusion_ext.runtime import devices, timing

Cases = Iterator[tuple[str, Case]]
Column = Callable[[str, Case, Entrant], str]
"""Takes a case's name, the case, and our entrant."""


def compare(description: str | None, groups: Mapping[str, Callable[[], Cases]], columns: Mapping[str, Column]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of {', '.join(groups)}")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender in each case")
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    results = [_row(*case, columns, arguments.seconds) for name in arguments.names or groups for case in groups[name]()]
    mean = f"{geometric_mean(ratio for _, ratio in results):.2f}"
    header = ["ms", "ours", "ONNX Runtime", "OpenVINO", "ours over the faster peer", "our spread", *columns]
    print_table(header, [*(row for row, _ in results), ["geometric mean", "", "", "", mean, "", *[""] * len(columns)]])


def _row(name: str, case: Case, columns: Mapping[str, Column], seconds: float) -> tuple[list[str], float]:
    entrants = [contenders.ours(case), contenders.onnx_runtime(case, case.model), contenders.openvino(case, case.model)]
    timings = timing.interleaved({str(number): each.call for number, each in enumerate(entrants)}, seconds, pause=0.1)
    ours, *peers = timings.values()
    ratio = ours.median / min(each.median for each in peers)
    times = (f"{each.median * 1e3:.2f}" for each in timings.values())
    own = (column(name, case, entrants[0]) for column in columns.values())
    return [name, *times, f"{ratio:.2f}", f"{ours.spread:.0%}", *own], ratio
