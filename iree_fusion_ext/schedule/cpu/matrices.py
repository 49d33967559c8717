"""Register tiles for a CPU's matrix instructions, each of which does the dot products of several rows at once."""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil

from iree_fusion_ext.ir.expr import Loop, estimate, iterations, static, stride
from iree_fusion_ext.ir.scalars import Apply
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Load, Reduce
from iree_fusion_ext.schedule.cpu.packing import can_pack
from iree_fusion_ext.schedule.cpu.tile import Tile
from iree_fusion_ext.schedule.schedule import Level, MatrixShape
from iree_fusion_ext.target.instructions import RowsOfDots
from iree_fusion_ext.target.machine import Machine

_ROWS_IN_A_TAIL = (4, 1)


def tiles_for(compute: Compute, machine: Machine) -> Iterator[Tile]:
    """Their rows run along the data, and their vectors along the weights, which are packed."""
    if len(compute.reductions) != 1 or compute.is_conditional or compute.reads_its_result:
        return
    [product] = compute.reductions
    if not isinstance(term := product.term, Apply):
        return
    for instruction in (row for row in machine.instructions if isinstance(row, RowsOfDots) and row.dot == term.name):
        data, weights = term.operands
        assert isinstance(data, Load) and isinstance(weights, Load)
        words = _words(product.loops[-1], instruction)
        if not words or data.guard or stride(data.address, product.loops[-1]) != 1:
            continue
        columns = (loop for loop in weights.loops if loop in compute.loops and loop not in data.loops)
        rows = [loop for loop in data.loops if loop in compute.loops and loop not in weights.loops]
        for vector in (loop for loop in columns if isinstance(loop.size, int) and loop.size >= machine.lanes):
            if weights.buffer.is_constant and can_pack(compute, weights, vector):
                yield from (
                    _tile(compute, product, machine, instruction, words, vector, row) for row in rows if row.size != 1
                )


def _words(loop: Loop, instruction: RowsOfDots) -> int:
    """How many of the loop's words each instruction takes. Zero if no number will do."""
    counts = range(instruction.words, 0, -1) if instruction.is_in_tiles else [instruction.words]
    return next((count for count in counts if isinstance(loop.size, int) and loop.size % count == 0), 0)


def _tile(
    compute: Compute, product: Reduce, machine: Machine, instruction: RowsOfDots, words: int, vector: Loop, row: Loop
) -> Tile:
    vectors = min(instruction.vectors, static(vector.size) // machine.lanes)
    across = _in_steps(vector, vectors * machine.lanes)
    height, down = _rows(row, instruction)
    tiles = iterations(loop for loop in compute.loops if loop not in (vector, row))
    tiles *= ceil(estimate(vector.size) / across.step) * ceil(estimate(row.size) / down.step)
    products = iterations(product.loops) / words * ceil(down.step / height) * vectors * instruction.cycles
    epilogue = down.step * vectors * len(compute.nodes) / machine.core.operations
    return Tile(tiles * (products + epilogue), across, machine.lanes, down, MatrixShape(instruction, height, words))


def _rows(row: Loop, instruction: RowsOfDots) -> tuple[int, Level]:
    """The rows of one instruction, and those of a tile. A tail that is too short for it takes plain dot products."""
    height, most = instruction.rows, instruction.rows * instruction.stacked
    if not isinstance(row.size, int):
        smaller = sorted({size for size in (height, *_ROWS_IN_A_TAIL) if size < most}, reverse=True)
        return height, Level((row,), "serial", most, "peel", tuple(smaller))
    even = ceil(row.size / ceil(row.size / most))
    stacked = ceil(even / height)
    height = ceil(even / stacked) if instruction.is_in_tiles else height
    return height, _in_steps(row, min(stacked, row.size // height) * height)


def _in_steps(loop: Loop, step: int) -> Level:
    return Level((loop,), "serial", step, "overlap" if static(loop.size) % step else "none")
