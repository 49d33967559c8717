"""Register tiles for a CPU's matrix instructions, each of which does the dot products of several rows at once."""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil

from iree_fusion_ext.ir.expr import Loop, estimate, iterations, static
from iree_fusion_ext.kernel.dots import in_longer_words
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Load, Reduce, SumOfProducts
from iree_fusion_ext.schedule.cpu.packing import can_pack
from iree_fusion_ext.schedule.cpu.tile import Tile
from iree_fusion_ext.schedule.schedule import Level, MatrixShape
from iree_fusion_ext.target.instructions import RowsOfDots
from iree_fusion_ext.target.machine import Machine

_ROWS_IN_A_TAIL = (4, 1)


def tiles_for(compute: Compute, machine: Machine) -> Iterator[tuple[Compute, Tile]]:
    """Each with the compute as its instruction takes that."""
    if len(compute.reductions) != 1 or compute.is_conditional or compute.reads_its_result:
        return
    [dots] = compute.reductions
    for instruction in machine.instructions:
        if isinstance(instruction, RowsOfDots) and instruction.dot == getattr(dots.term, "name", None):
            product = dots if instruction.is_in_tiles else in_longer_words(dots, instruction.name, instruction.words)
            if isinstance(product, SumOfProducts):
                own = compute.with_reduction(product)
                yield from ((own, tile) for tile in _tiles(own, machine, instruction))


def _tiles(compute: Compute, machine: Machine, instruction: RowsOfDots) -> Iterator[Tile]:
    """Their rows run along the data, and their vectors along the weights, which are packed."""
    [product] = compute.reductions
    (data, weights), word = product.term.operands, product.loops[-1]  # type: ignore[union-attr]
    assert isinstance(data, Load) and isinstance(weights, Load)
    if data.guard or not isinstance(word.size, int) or not weights.buffer.is_constant:
        return
    most = instruction.words if instruction.is_in_tiles else 1
    words = max(count for count in range(1, most + 1) if word.size % count == 0)
    columns = (loop for loop in weights.loops if loop in compute.loops and loop not in data.loops)
    rows = [loop for loop in data.loops if loop in compute.loops and loop not in weights.loops and loop.size != 1]
    for vector in columns:
        if isinstance(vector.size, int) and vector.size >= machine.lanes and can_pack(compute, weights, vector):
            yield from (_tile(compute, product, machine, instruction, words, vector, row) for row in rows)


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
    """The rows of one instruction, and those of a tile."""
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
