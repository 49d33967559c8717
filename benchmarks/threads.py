"""How evenly the kernels of the suite would keep many threads busy: `python -m benchmarks.threads [NAME ...]`.

It replays the runtime's claims of workgroups on the estimated cycles of each kernel, and needs no such machine.
"""

from __future__ import annotations

import heapq
import sys
from itertools import pairwise
from unittest import mock

import iree_fusion_ext as fusion
from benchmarks import suite
from benchmarks.table import print_table
from iree_fusion_ext.backends import dispatch
from iree_fusion_ext.ir.expr import static
from iree_fusion_ext.lowering import workgroups
from iree_fusion_ext.lowering.builder import Builder
from iree_fusion_ext.schedule.schedule import Schedule

THREADS = (2, 4, 16, 64)
_CLAIMED_AT_ONCE = 8


def tiles_of_the_busiest(tiles: int, count: int, threads: int) -> int:
    """Of `tiles` in `count` workgroups, which each thread claims as it becomes free."""
    step = _CLAIMED_AT_ONCE if count >= _CLAIMED_AT_ONCE * threads else 1
    ends = [static(workgroups.tiles_before(Builder(), each, count, tiles)) for each in [*range(0, count, step), count]]
    done = [0] * threads
    for first, last in pairwise(ends):
        heapq.heapreplace(done, done[0] + last - first)
    return max(done)


def _ticks(schedule: Schedule, threads: int) -> float:
    """Until the last thread has finished."""
    tiles = static(workgroups.tiles_of(Builder(), schedule.body, "shares"))
    work, count = (static(find(Builder(), schedule)) for find in (workgroups.ticks_of, workgroups.count_for))
    return work * tiles_of_the_busiest(tiles, count, threads) / tiles


def _row(model: suite.Model) -> list[str]:
    model.export()
    with mock.patch.object(dispatch, "_executable_of", wraps=dispatch._executable_of) as writing:
        fusion.compile_file(model.mlir, fallback=False, cache=False, extra_args=["--compile-to=preprocessing"])
    schedules = [call.args[0] for call in writing.call_args_list]
    alone, *shared = (sum(_ticks(each, threads) for each in schedules) for threads in (1, *THREADS))
    return [model.name, *(f"{alone / threads / each:.0%}" for threads, each in zip(THREADS, shared, strict=True))]


if __name__ == "__main__":
    models = [suite.MODELS[name] for name in sys.argv[1:]] or suite.SUITE
    print_table(["share of the time that threads are busy", *map(str, THREADS)], list(map(_row, models)))
