"""With many rows, quantized weights are widened once for all of them, and not again by each tile.

A workgroup takes a panel in passes. Each pass first widens its part of the panel onto the stack.
"""

from __future__ import annotations

from dataclasses import replace
from math import ceil

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Loop, estimate, is_open, iterations, linearize
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.kernel.kernel import Compute, Store
from iree_fusion_ext.kernel.nodes import Buffer, Load, SumOfProducts, loops_behind
from iree_fusion_ext.schedule.cpu import passes, reductions
from iree_fusion_ext.schedule.cpu.tile import Tile
from iree_fusion_ext.schedule.schedule import Level, Stage
from iree_fusion_ext.target.machine import Machine

FEW_ROWS = 35
"""Up to this many do not make up for storing the weights and the sums of each pass."""
# A shorter pass spends too much of its time on those sums.
_MIN_TERMS, _MAX_TERMS = 64, 256
_UNROLL = 2


def widened_once(stage: Stage, machine: Machine) -> Stage | None:
    """None if that would not pay."""
    compute, across, down = stage.compute, stage.columns, stage.rows
    if across is None or down is None or stage.vector is None or not passes.is_one_product(compute) or across.smaller:
        return None
    [product], [vector], [row] = compute.reductions, across.loops, down.loops
    may_be_tall = is_open(row.size) or estimate(row.size) > FEW_ROWS
    if not may_be_tall or (weights := _weights_of(product, vector, row)) is None:
        return None
    outermost, *inner = product.loops
    room, inside = (machine.stack_bytes - 1024) // (4 * across.step), iterations(inner)
    steps = min(room // 2, _MAX_TERMS) // inside
    if steps * inside < _MIN_TERMS or compute.reads_its_result:
        return None
    unit = 1 if inner else _UNROLL  # A pass is a whole number of unrolled steps.
    steps = unit * passes.even(steps // unit, ceil(estimate(outermost.size) / unit))
    each_pass = Level((outermost,), "passes", steps, "shorten")
    buffer = Buffer("widened", weights.type, steps * inside * across.step, is_scratch=True)
    place = [outermost - each_pass.origin, *inner, vector - across.origin]
    widened = Load(buffer, (linearize(place, [0, *(loop.size for loop in inner), across.step]),))
    copy = Compute((*product.loops, vector), (Store(widened, weights),))
    filling = Stage(copy, (*(Level((loop,)) for loop in product.loops), *stage.tile[-2:]))

    compute = compute.rewritten(lambda node: widened if node == weights else node)
    tile = Tile(stage.cycles, across, stage.vector.step, _rows(row, across.step // stage.vector.step, machine))
    assert tile.down is not None
    tiles = passes.even((room - steps * inside) // tile.down.step, ceil(estimate(row.size) / tile.down.step))
    around = (
        *(level for level in stage.outer if level.loops not in (across.loops, down.loops)),
        Level(across.loops, "serial", across.step, "shorten"),
        Level(down.loops, "serial", tiles * tile.down.step, "shorten"),
        each_pass,
    )
    reducing = reductions.levels_of(compute.reductions[0], tile, machine, _UNROLL)
    whole = tile.stage(compute, (vector, row), [level for level in reducing if level.binding != "blocks"])
    return replace(whole, levels=(*around, *whole.levels), filling=filling)


def _weights_of(product: Scalar, vector: Loop, row: Loop) -> Scalar | None:
    if not isinstance(product, SumOfProducts) or getattr(product.term, "name", None) != "arith.mulf":
        return None
    for factor, other in (product.multiplied, product.multiplied[::-1]):
        loads, loops = scalars.find(Load, [factor]), loops_behind([factor])
        is_stored = all(load.buffer.is_constant and not load.guard for load in loads)
        is_a_matrix = {vector, *product.loops} <= {*loops} and row not in loops and vector not in loops_behind([other])
        if is_stored and is_a_matrix and any(load.bytes <= 1 for load in loads):
            return factor
    return None


def _rows(row: Loop, vectors: int, machine: Machine) -> Level:
    """As many as the registers hold, now that none is needed for widening."""
    rows = min((machine.registers - machine.core.spare_registers) // max(1, vectors) - 1, 12)
    if not isinstance(row.size, int):
        return Level((row,), "serial", rows, "peel", (rows // 2, 1) if rows > 3 else (1,))
    return Level((row,), "serial", rows, "overlap" if row.size % rows else "none")
