"""Operands of a fold, copied into the order in which its tiles read them."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import as_strided

from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.expr import Expr, Loop, bounds, iterations, linearize, offset, product, static, stride
from iree_fusion_ext.kernels import nibbles
from iree_fusion_ext.kernels.kernel import Buffer, Load, Stage, Store
from iree_fusion_ext.kernels.machine import Machine
from iree_fusion_ext.kernels.schedule import Schedule, can_pack

_MIN_REUSE_TO_GATHER_ROWS = 48


@dataclass(frozen=True)
class Packing:
    original: Load
    packed: Load
    outer: tuple[Loop, ...]
    """Loops that pick one of several matrices."""
    depth: tuple[Loop, ...]
    schedule: Schedule

    def as_array(self) -> np.ndarray | None:
        """The packed contents, if they can be had now."""
        source, vector = self.original.source, self.schedule.vector
        assert isinstance(source, Buffer) and vector is not None
        loops = [*self.outer, *self.depth, vector]
        array = constants.array_of(source.value, nibbles=True) if bounds(self.original.address) else None
        if array is None:
            return None
        steps = [static(stride(self.original.address, loop)) * array.itemsize for loop in loops]
        sizes = [static(loop.size) for loop in loops]
        used = as_strided(array.ravel()[offset(self.original.address) :], sizes, steps, writeable=False)
        width = self.schedule.width
        starts = [min(start, sizes[-1] - width) for start in range(0, sizes[-1], width)]
        packed = np.empty([*sizes[: len(self.outer)], len(starts), *sizes[len(self.outer) : -1], width], array.dtype)
        np.stack([used[..., start : start + width] for start in starts], axis=len(self.outer), out=packed)
        return nibbles.packed(packed.reshape(-1)) if nibbles.is_nibble(source.element) else packed.reshape(-1)

    def as_stage(self) -> tuple[Stage, Schedule]:
        """The copy that packs at run time, or when the module is loaded."""
        vector = self.schedule.vector
        assert vector is not None
        loops = (*self.outer, *self.depth, vector)
        gathers = stride(self.original.address, vector) != 1
        cycles = iterations(loops) * (1.5 if gathers else 0.4)
        tiling = Schedule(
            vector, self.schedule.lanes, self.schedule.width, None, 1, cycles, self.schedule.panel, self.schedule.lane
        )
        return Stage(loops, (Store(self.packed, self.original),)), tiling


def pack_operands(
    stage: Stage, schedule: Schedule, block_start: Loop | None, machine: Machine
) -> tuple[Stage, list[Packing]]:
    vector = schedule.vector
    if vector is None:
        return stage, []
    wanted = [
        load
        for load in stage.loads
        if block_start not in load.loops and can_pack(stage, load, vector) and _pays(stage, load, vector, machine)
    ]
    packings = [_packing(stage, load, schedule) for load in wanted]
    return stage.with_loads({each.original: each.packed for each in packings}), packings


def _pays(stage: Stage, load: Load, vector: Loop, machine: Machine) -> bool:
    assert isinstance(load.source, Buffer)
    if load.source.is_constant or stride(load.address, vector) != 1:
        return True
    # Rows far apart in memory fall into few cache sets and evict each other.
    return stage.reuse(load) >= _MIN_REUSE_TO_GATHER_ROWS and 4 * iterations(load.loops) > machine.cache_bytes


def _packing(stage: Stage, load: Load, schedule: Schedule) -> Packing:
    fold, vector = stage.fold_around(load), schedule.vector
    assert fold is not None and vector is not None and isinstance(load.source, Buffer)
    depth = tuple(loop for loop in fold.loops if loop in load.loops)
    outer = tuple(loop for loop in load.loops if loop is not vector and loop not in depth)
    axes: list[tuple[Expr, Expr]] = [(loop, loop.size) for loop in (*outer, *depth)]
    if isinstance(vector.size, int):
        axes.insert(len(outer), (schedule.panel, ceil(vector.size / schedule.width)))
        axes.append((schedule.lane, schedule.width))
    else:
        axes.append((vector, vector.size))
    index, shape = zip(*axes, strict=True)
    buffer = Buffer(load.element, product(shape), is_constant=load.source.is_constant)
    return Packing(load, Load(buffer, (linearize(index, shape),)), outer, depth, schedule)
