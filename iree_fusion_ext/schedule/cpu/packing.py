"""Operands of a reduction, copied into the order in which its tiles read them."""

from __future__ import annotations

from dataclasses import replace
from math import ceil

from iree_fusion_ext.ir.expr import Expr, Loop, bounds, estimate, iterations, linearize, product, stride
from iree_fusion_ext.kernel import nibbles
from iree_fusion_ext.kernel.kernel import Compute, Store
from iree_fusion_ext.kernel.nodes import Buffer, Load
from iree_fusion_ext.schedule.cpu.tile import Tile
from iree_fusion_ext.schedule.schedule import MIN_ROWS_TO_TRANSPOSE, Level, Packing, Stage
from iree_fusion_ext.target.instructions import LOOK_UP
from iree_fusion_ext.target.machine import Machine

CYCLES_PER_TURNED_ELEMENT = 1.5
_MIN_REUSE_TO_PACK = 8
_MIN_REUSE_TO_GATHER_ROWS, _MIN_REUSE_TO_ALIGN_ROWS = 48, 512
_ALIASING_BYTES = 1024


def can_pack(compute: Compute, load: Load, vector: Loop) -> bool:
    """Whether the operand can be copied into the order of its use, and is used often enough for that to pay."""
    source, reduction = load.buffer, compute.reduction_around(load)
    if reduction is None or source.is_scratch or load.guard or load.gathered:
        return False
    if vector not in load.loops or not set(load.loops) & set(reduction.loops):
        return False
    # Nibbles are packed ahead of time or not at all, since no kernel stores them.
    if nibbles.is_nibble(source.element) and not (source.is_literal and bounds(load.address)):
        return False
    overlaps = iterations(load.loops) > estimate(source.size)
    reuse = compute.reuse(load)
    return not overlaps and (
        source.is_constant or reuse >= _MIN_REUSE_TO_PACK or (load in reduction.factors and reuse > 1)
    )


def worth_packing(compute: Compute, tile: Tile, first_row: Loop | None, machine: Machine) -> list[Load]:
    if (vector := tile.vector) is None:
        return []
    loads = (load for load in compute.loads if first_row not in load.loops and can_pack(compute, load, vector))
    return [load for load in loads if _pays(compute, load, vector, machine)]


def _pays(compute: Compute, load: Load, vector: Loop, machine: Machine) -> bool:
    if load.buffer.is_constant or stride(load.address, vector) != 1:
        return True
    if load.bytes * iterations(load.loops) <= machine.cache_bytes:
        return False
    # Rows that lie a power of two apart fall into few cache sets, and evict each other.
    steps = [stride(load.address, loop) for loop in load.loops if loop.reduction]
    if any(isinstance(step, int) and step * load.bytes % _ALIASING_BYTES == 0 for step in steps):
        return compute.reuse(load) >= _MIN_REUSE_TO_GATHER_ROWS
    # A run-time size may be 1, and the copy would then take longer than the product.
    sharing = (loop for loop in compute.loops if loop not in load.loops and isinstance(loop.size, int))
    return iterations(sharing) >= _MIN_REUSE_TO_ALIGN_ROWS


def of(compute: Compute, load: Load, tile: Tile, name: str) -> Packing:
    reduction, panels = compute.reduction_around(load), tile.across
    assert reduction is not None and panels is not None
    [vector], width = panels.loops, panels.step
    depth = tuple(loop for loop in reduction.loops if loop in load.loops)
    outer = tuple(loop for loop in load.loops if loop is not vector and loop not in depth)
    columns: Expr = ceil(vector.size / width) * width if isinstance(vector.size, int) else vector.size + width
    matrix = product(loop.size for loop in depth) * columns
    within = linearize([panels.counter, *depth, vector - panels.origin], [0, *(loop.size for loop in depth), width])
    address = linearize(outer, [loop.size for loop in outer]) * matrix + within
    size = product(loop.size for loop in outer) * matrix
    buffer = Buffer(name, load.element, size, is_constant=load.buffer.is_constant)
    if nibbles.is_nibble(load.element) and tile.lanes == LOOK_UP.lanes and width % tile.lanes == 0:
        buffer = replace(buffer, is_interleaved=True)
    return Packing(load, Load(buffer, (address,)), outer, depth, panels)


def as_copy(packing: Packing, lanes: int) -> Stage:
    """What packs at run time, or when the module is loaded."""
    [vector], address, row = packing.panels.loops, packing.original.address, packing.depth[-1]
    loops = (*packing.outer, *packing.depth, vector)
    compute = Compute(loops, (Store(packing.packed, packing.original),))
    cycles = iterations(loops) * (CYCLES_PER_TURNED_ELEMENT if stride(address, vector) != 1 else 0.4)
    if stride(address, row) != 1:
        return Tile(cycles, packing.panels, lanes).stage(compute, loops)
    # One panel at a time follows a few rows of the source from end to end, and turns them in registers.
    is_even = isinstance(row.size, int) and row.size % MIN_ROWS_TO_TRANSPOSE == 0
    rows = Level((row,), "serial", MIN_ROWS_TO_TRANSPOSE, "none" if is_even else "peel", () if is_even else (1,))
    return Tile(cycles, packing.panels, lanes, rows).stage(compute, (*packing.outer, vector, *packing.depth))
