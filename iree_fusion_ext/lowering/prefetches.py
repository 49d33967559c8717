"""Fetches what later tiles read, so that none waits for memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from iree_fusion_ext.ir.expr import Expr, Loop, estimate, linearize, offset, product, stride, substitute
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.lowering.levels import Cursor, Point, Walk
from iree_fusion_ext.lowering.memory import Memory
from iree_fusion_ext.schedule.schedule import Stage
from iree_fusion_ext.target.machine import CACHE_LINE_BYTES


@dataclass(frozen=True)
class Prefetch:
    load: Load
    innermost: Loop
    advance: Expr
    """In elements, for each step of the reduction."""
    lines: float
    """How many prefetches a step issues."""

    def issue(self, memory: Memory, point: Point, steps: int) -> None:
        count, line = ceil(self.lines * steps), int(CACHE_LINE_BYTES / self.load.bytes)
        gap = line if isinstance(self.advance, int) else memory.code.let("gap", "div", self.advance * steps, count)
        for number in range(count):
            memory.prefetch(self.load.buffer, point.first(self.load.address) + gap * number)


def prefetches_of(walk: Walk, stage: Stage, corner: Cursor) -> Iterator[Prefetch]:
    """The tiles that share a panel of weights each fetch their share of the next."""
    # A single row streams its weights, which the hardware follows best by itself.
    if stage.rows is None or corner.span(stage.rows).length == 1:
        return
    for load in stage.prefetched:
        reduction = stage.compute.reduction_around(load)
        panels = next(level for level in stage.outer if level.counter in load.loops)
        assert reduction is not None
        loops, rows = reduction.loops, stage.outer[stage.outer.index(panels) + 1 :]
        counts = [walk.code.ceiling("tiles", level.size, level.step) for level in rows]
        share = walk.code.ceiling("share", panels.step, product(counts))
        done = linearize([*(level.counter for level in rows), *loops], [*counts, *(loop.size for loop in loops)])
        panel = substitute(load.address, dict.fromkeys((*loops, *panels.loops, panels.origin), 0))
        following = panel + (1 - 2 * walk.is_backwards(panels, corner)) * stride(load.address, panels.counter)
        # With an unknown number of rows, enough for the case of two tiles.
        elements = share if isinstance(share, int) else panels.step / 2
        ahead = replace(load, index=(following + done * share,))
        yield Prefetch(ahead, loops[-1], share, elements * load.bytes / CACHE_LINE_BYTES)


def fetch_ahead(memory: Memory, stage: Stage, load: Load, points: Sequence[Point]) -> None:
    """The cache lines that the next tile along the lanes reads in these steps."""
    assert stage.columns is not None
    width = stage.columns.step
    step, line = estimate(stride(load.address, *stage.columns.loops)), int(CACHE_LINE_BYTES / load.bytes)
    runs = defaultdict[Expr, list[int]](list)
    for address in (point.first(load.address) for point in points):
        runs[address - offset(address)].append(offset(address))
    for base, starts in runs.items():
        lowest = min(starts)
        # What hangs over the end of a run is the start of the following tile's.
        lines = {(start - lowest + lane) // line for start in starts for lane in range(0, step * points[0].lanes, line)}
        for number in sorted(lines):
            memory.prefetch(load.buffer, base + lowest + step * width + number * line)
