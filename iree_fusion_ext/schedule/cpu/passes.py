"""Blocks a long reduction, whose operands would leave the cache before the next tile reads them again.

A workgroup takes a block of tiles through the reduction in several passes. Their sums wait on its stack.
"""

from __future__ import annotations

from dataclasses import replace
from math import ceil, isqrt

from iree_fusion_ext.ir.expr import estimate, is_open, iterations
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.schedule.schedule import Level, Stage
from iree_fusion_ext.target.machine import Machine

FEW_ROWS = 255
"""If their number is open, up to this many stream the weights once, as they would without passes."""
_MIN_ROW_TILES, _MIN_BLOCKS = 6, 8
# A pass is summed by itself, so this also bounds the growth of its error.
_MAX_TERMS = 1024


def in_passes(stage: Stage, machine: Machine) -> Stage | None:
    """None if that would not pay."""
    compute, across, down = stage.compute, stage.columns, stage.rows
    if across is None or down is None or not is_one_product(compute):
        return None
    [reduction], [vector], [row] = compute.reductions, across.loops, down.loops
    panels, row_tiles = (ceil(estimate(level.size) / level.step) for level in (across, down))
    weights = (load.bytes for load in compute.factors if vector in load.loops and row not in load.loops)
    bytes_per_term, room = across.step * max(weights, default=0), machine.cache_bytes // 2
    if bytes_per_term * iterations(reduction.loops) <= room * (1 + is_open(down.size)) or row_tiles < _MIN_ROW_TILES:
        return None
    # A square block of sums reads the least of both operands.
    sums = machine.stack_bytes * 3 // 4 // 4
    wide = even(max(1, isqrt(sums) // across.step), panels)
    others = [level for level in stage.outer if level.loops not in (across.loops, down.loops)]
    blocks = ceil(panels / wide) * iterations(loop for level in others for loop in level.loops)
    tall = min(sums // (wide * across.step * down.step), max(_MIN_ROW_TILES, row_tiles * blocks // _MIN_BLOCKS))
    outermost, *inner = (level for level in stage.levels_of(reduction) if level.binding != "blocks")
    steps = int(min(room / (wide * bytes_per_term), _MAX_TERMS)) // iterations(reduction.loops[1:]) // outermost.step
    if not tall or not steps:
        return None
    around = (
        Level(across.loops, "serial", wide * across.step, "shorten"),
        Level(down.loops, "serial", even(tall, row_tiles) * down.step, "shorten"),
        Level(outermost.loops, "passes", steps * outermost.step, "shorten"),
    )
    return replace(stage, levels=(*others, *around, down, across, *stage.tile, outermost, *inner), prefetched=())


def is_one_product(compute: Compute) -> bool:
    """Of a known length, since an empty one would make no pass, and so store nothing."""
    if len(compute.reductions) != 1 or compute.is_conditional or not compute.is_product:
        return False
    [reduction] = compute.reductions
    return str(reduction.type) in ("f32", "i32") and all(isinstance(loop.size, int) for loop in reduction.loops)


def even(most: int, count: int) -> int:
    """A step of at most that many, which leaves no short last one."""
    return ceil(count / ceil(count / most))
