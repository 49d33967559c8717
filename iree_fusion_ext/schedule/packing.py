"""Operands of a reduction, copied into the order in which its tiles read them."""

from __future__ import annotations

from dataclasses import replace
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import as_strided

from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.expr import Expr, Loop, bounds, estimate, iterations, linearize, offset, product, static, stride
from iree_fusion_ext.kernel import nibbles
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Buffer, Load
from iree_fusion_ext.schedule.schedule import MIN_ROWS_TO_TRANSPOSE, Packing, Schedule, Split, Tiling
from iree_fusion_ext.target.machine import Machine

CYCLES_PER_TURNED_ELEMENT = 1.5
_MIN_REUSE_TO_PACK = 8
_MIN_REUSE_TO_GATHER_ROWS = 48


def can_pack(compute: Compute, load: Load, vector: Loop) -> bool:
    """Whether the operand can be copied into the order of its use, and is used often enough for that to pay."""
    source, reduction = load.buffer, compute.reduction_around(load)
    if reduction is None or source.value is None or load.guard or load.gathered:
        return False
    if vector not in load.loops or not set(load.loops) & set(reduction.loops):
        return False
    # Nibbles are packed ahead of time or not at all, since no kernel stores them.
    if nibbles.is_nibble(source.element) and not (constants.is_literal(source.value) and bounds(load.address)):
        return False
    overlaps = iterations(load.loops) > estimate(source.size)
    reuse = compute.reuse(load)
    return not overlaps and (
        source.is_constant or reuse >= _MIN_REUSE_TO_PACK or (load in reduction.factors and reuse > 1)
    )


def packings_of(compute: Compute, tiling: Tiling, first_row: Loop | None, machine: Machine) -> list[Packing]:
    vector = tiling.vector
    loads = [
        load for load in compute.loads if vector and first_row not in load.loops and can_pack(compute, load, vector)
    ]
    return [_packing(compute, load, tiling) for load in loads if vector and _pays(compute, load, vector, machine)]


def _pays(compute: Compute, load: Load, vector: Loop, machine: Machine) -> bool:
    if load.buffer.is_constant or stride(load.address, vector) != 1:
        return True
    # Rows far apart in memory fall into few cache sets and evict each other.
    return (
        compute.reuse(load) >= _MIN_REUSE_TO_GATHER_ROWS and load.bytes * iterations(load.loops) > machine.cache_bytes
    )


def _packing(compute: Compute, load: Load, tiling: Tiling) -> Packing:
    reduction, vector, width = compute.reduction_around(load), tiling.vector, tiling.width
    assert reduction is not None and vector is not None
    depth = tuple(loop for loop in reduction.loops if loop in load.loops)
    outer = tuple(loop for loop in load.loops if loop is not vector and loop not in depth)
    columns: Expr = ceil(vector.size / width) * width if isinstance(vector.size, int) else vector.size + width
    matrix = product(loop.size for loop in depth) * columns
    within = linearize([tiling.panel, *depth, tiling.lane], [0, *(loop.size for loop in depth), width])
    address = linearize(outer, [loop.size for loop in outer]) * matrix + within
    buffer = Buffer(load.element, product(loop.size for loop in outer) * matrix, is_constant=load.buffer.is_constant)
    if nibbles.is_nibble(load.element) and tiling.lanes == nibbles.TABLE_LANES and width % tiling.lanes == 0:
        buffer = replace(buffer, is_interleaved=True)
    return Packing(load, Load(buffer, (address,)), outer, depth, tiling)


def as_array(packing: Packing) -> np.ndarray | None:
    """The packed contents, if they can be had now."""
    source, vector, address = packing.original.buffer, packing.tiling.vector, packing.original.address
    assert vector is not None
    array = constants.array_of(source.value, nibbles=True) if bounds(address) else None
    if array is None:
        return None
    if source.value is not None and source.element != source.value.type.element_type:
        array = array.ravel().view(f"int{source.element.width}")  # Bytes that are loaded as words, or bf16 as bits.
    loops = [*packing.outer, *packing.depth, vector]
    steps = [static(stride(address, loop)) * array.itemsize for loop in loops]
    *sizes, columns = (static(loop.size) for loop in loops)
    used = as_strided(array.ravel()[offset(address) :], [*sizes, columns], steps, writeable=False)
    split, count = packing.tiling.split(vector), len(packing.outer)
    starts = range(0, columns, split.size)
    packed = np.zeros([*sizes[:count], len(starts), *sizes[count:], split.size], array.dtype)
    for panel, start in zip(np.moveaxis(packed, count, 0), starts, strict=True):
        part = used[..., min(start, columns - split.size) if split.tail == "overlap" else start :][..., : split.size]
        panel[..., : part.shape[-1]] = part
    flat = nibbles.interleaved(packed) if packing.packed.buffer.is_interleaved else packed.reshape(-1)
    return nibbles.packed(flat) if nibbles.is_nibble(source.element) else flat


def as_copy(packing: Packing, machine: Machine) -> Schedule:
    """The kernel that packs at run time, or when the module is loaded."""
    tiling, vector = packing.tiling, packing.tiling.vector
    assert vector is not None
    loops = (*packing.outer, *packing.depth, vector)
    cycles = iterations(loops) * (CYCLES_PER_TURNED_ELEMENT if stride(packing.original.address, vector) != 1 else 0.4)
    copy = replace(tiling, row=None, splits={vector: tiling.split(vector)}, order=loops, cycles=cycles)
    if stride(packing.original.address, row := packing.depth[-1]) == 1:
        # One panel at a time follows a few rows of the source from end to end, and turns them in registers.
        is_even = isinstance(row.size, int) and row.size % MIN_ROWS_TO_TRANSPOSE == 0
        rows = Split(MIN_ROWS_TO_TRANSPOSE) if is_even else Split(MIN_ROWS_TO_TRANSPOSE, "peel", (1,))
        copy = replace(copy, row=row, splits={**copy.splits, row: rows}, order=(*packing.outer, vector, *packing.depth))
    kernel = Kernel((Compute(loops, (Store(packing.packed, packing.original),)),))
    return Schedule(kernel, (copy,), machine.workgroup_cycles)
