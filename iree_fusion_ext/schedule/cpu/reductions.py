"""Chooses the levels of a reduction's loops: what is unrolled, summed in blocks or spread over lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from iree_fusion_ext.ir.expr import Expr, Loop, iterations, product
from iree_fusion_ext.ir.scalars import Apply
from iree_fusion_ext.kernel.nodes import Reduce
from iree_fusion_ext.schedule.cpu import cycles
from iree_fusion_ext.schedule.cpu.tile import Tile
from iree_fusion_ext.schedule.cpu.windows import unrolled_loops
from iree_fusion_ext.schedule.schedule import Level, Local
from iree_fusion_ext.target.machine import Machine

_UNROLL = 4
# More updates than this in one loop body cost compile time and gain nothing.
_MAX_UPDATES_IN_BODY = 48
_MAX_SCATTERED_VECTORS_TO_UNROLL = 4
_PARTIAL_RESULTS = 4
# A product's tile has no registers to spare for the sum of its blocks, so those are longer.
_TERMS_IN_A_BLOCK, _PRODUCTS_IN_A_BLOCK = 256, 2048
# A vocoder magnifies the rounding of the convolutions before it fiftyfold.
_TAPS_IN_A_BLOCK = 128
# A sum of up to this many blocks is left whole.
_BLOCKS_LEFT_WHOLE = 4
_BLOCKS_IN_A_BLOCK = 256


def levels_of(reduction: Reduce, tile: Tile, machine: Machine, unroll: int | None) -> list[Level]:
    """`unroll` is the most that a script allows."""
    if not reduction.loops:
        return []
    if tile.vector is None and (along := cycles.along(reduction, machine.lanes, machine.core)) is not None:
        return _along(reduction, along, machine.lanes)
    *outer, inner = reduction.loops
    unroll, in_flight = _unrolling(reduction, tile, machine, unroll)
    if product(loop.size for loop in reduction.loops) == unroll:
        return [Level((loop,), "unrolled") for loop in reduction.loops]
    loops = _looping(reduction, outer, Level((inner,), "serial", unroll), terms=unroll)
    if tile.matrix and tile.matrix.instruction.is_in_tiles:  # No instruction adds one of its registers to another.
        loops = (level for level in loops if level.binding != "blocks")
    return [*loops, Level((inner,), "unrolled", in_flight=in_flight)]


def _along(reduction: Reduce, loop: Loop, lanes: int) -> list[Level]:
    """Lanes, and several vectors of them, take partial results along `loop`."""
    is_short = isinstance(loop.size, int) and loop.size < _PARTIAL_RESULTS * lanes
    vectors = 1 if is_short or cycles.scattered_loads(reduction, loop) else _PARTIAL_RESULTS
    steps = Level((loop,), "serial", vectors * lanes)
    if not isinstance(loop.size, int) or loop.size % steps.step:
        steps = replace(steps, tail="mask", smaller=(lanes,))
    loops = _looping(reduction, [other for other in reduction.loops if other is not loop], steps, terms=1)
    return [*loops, Level((loop,), "unrolled", lanes, in_flight=vectors), Level((loop,), "lanes")]


def _unrolling(reduction: Reduce, tile: Tile, machine: Machine, chosen: int | None) -> tuple[int, int]:
    """The steps in one loop body, and the partial results that a tile should have."""
    size = reduction.loops[-1].size
    scattered = cycles.scattered_loads(reduction, tile.vector) if tile.vector else []
    # Unrolled, their values would spill by the hundred, past the end of a worker's stack.
    if not isinstance(size, int) or len(scattered) * tile.points > _MAX_SCATTERED_VECTORS_TO_UNROLL:
        return 1, 1
    name = reduction.term.name if isinstance(reduction.term, Apply) else None
    limit = next((dot.max_unroll for dot in machine.dots if dot.name == name), None)
    if chosen is None and limit is None and (short := unrolled_loops(reduction)):
        return max(1, iterations(short)), 1
    most = chosen or max(1, min(limit or _UNROLL, _MAX_UPDATES_IN_BODY // tile.points))
    waits = reduction.combiner == "arith.addf" and reduction.factors
    unroll = max(count for count in range(1, most + 1) if size % count == 0)
    return unroll, machine.core.latency * machine.core.operations if waits else 1


def _looping(reduction: Reduce, outer: Sequence[Loop], innermost: Level, terms: int) -> Iterator[Level]:
    """A step of the `innermost` loop adds `terms` terms to a sum."""
    for depth, loop in enumerate(outer):
        inside = product(inner.size for inner in (*outer[depth + 1 :], *innermost.loops))
        yield from (*_blocks(reduction, level := Level((loop,)), inside), level)
    yield from (*_blocks(reduction, innermost, terms), innermost)


def _blocks(reduction: Reduce, level: Level, terms: Expr) -> list[Level]:
    """The nested blocks that a loop is summed in, outermost first."""
    length, step = level.size, level.step
    if reduction.combiner != "arith.addf" or isinstance(length, Local):
        return []
    products = _TAPS_IN_A_BLOCK if reduction.slides else _PRODUCTS_IN_A_BLOCK
    most = products if reduction.factors else _TERMS_IN_A_BLOCK
    sizes = [step * max(1, most // terms) if isinstance(terms, int) and terms else step]
    if not isinstance(length, int):
        sizes = sizes if reduction.factors else [sizes[0] * _BLOCKS_IN_A_BLOCK, *sizes]
    elif length <= step or (isinstance(terms, int) and length // step * terms <= _BLOCKS_LEFT_WHOLE * most):
        return []
    while isinstance(length, int) and length > sizes[0] * _BLOCKS_IN_A_BLOCK * _BLOCKS_LEFT_WHOLE:
        sizes.insert(0, sizes[0] * _BLOCKS_IN_A_BLOCK)
    return [Level(level.loops, "blocks", size, "shorten") for size in sizes]
