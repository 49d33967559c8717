"""A register tile: a few rows of a few vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from iree_fusion_ext.ir.expr import Loop, is_usually_one, stride
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Load, loops_behind
from iree_fusion_ext.schedule.cpu.windows import Overlap
from iree_fusion_ext.schedule.schedule import MIN_ROWS_TO_TRANSPOSE, SHUFFLED_STEPS, Level, MatrixShape, Stage

_MAX_INTERLEAVED_ROWS = 8


@dataclass(frozen=True)
class Tile:
    cycles: float
    """Of the whole compute."""
    across: Level | None = None
    """Its step is the tile's width."""
    lanes: int = 1
    down: Level | None = None
    matrix: MatrixShape | None = None

    @property
    def vector(self) -> Loop | None:
        return self.across.loops[0] if self.across else None

    @property
    def row(self) -> Loop | None:
        return self.down.loops[0] if self.down else None

    @property
    def points(self) -> int:
        """The vectors in it."""
        return (self.down.step if self.down else 1) * (-(-self.across.step // self.lanes) if self.across else 1)

    def stage(self, compute: Compute, order: Sequence[Loop], reducing: Sequence[Level] = ()) -> Stage:
        """The loops that are not in `order` are unrolled."""
        own = {self.vector: self.across, self.row: self.down}
        levels = [own.get(loop) or Level((loop,)) for loop in order]
        levels += [Level((loop,), "unrolled") for loop in compute.choosing_loops if loop not in order]
        levels += [Level((self.row,), "unrolled")] if self.row else []
        if (vector := self.vector) is None:
            return Stage(compute, (*levels, *reducing), self.cycles)
        levels += [Level((vector,), "unrolled", self.lanes), Level((vector,), "lanes")]
        accesses = (*compute.loads, *compute.targets)
        transposed = tuple(load for load in accesses if can_transpose(compute, load, vector, self.row, self.lanes))
        is_whole = self.down is not None and self.down.step == self.down.size
        interleaved = tuple(
            target for target in compute.targets if is_whole and can_interleave(target, vector, self.row)
        )
        overlaps = (Overlap.of(reduction, vector, self.row) for reduction in compute.reductions)
        sliding = tuple(overlap.image for overlap in overlaps if overlap)
        return Stage(compute, (*levels, *reducing), self.cycles, (), (), transposed, interleaved, sliding, self.matrix)


def is_contiguous(load: Load, loop: Loop) -> bool:
    """Whether a vector along `loop` is one load or one element broadcast, at least in most calls."""
    step = stride(load.address, loop)
    return (step in (0, 1) or is_usually_one(step)) and not (load.operands and loop in loops_behind(load.operands))


def is_shuffled(load: Load, loop: Loop) -> bool:
    """Whether a vector along `loop` is picked from a few whole ones."""
    return stride(load.address, loop) in SHUFFLED_STEPS and not load.gathered and load.bytes >= 1


def can_interleave(target: Load, vector: Loop, row: Loop | None) -> bool:
    """Whether a tile with all of a short loop for its rows stores one run of memory, as a pixel shuffle does."""
    if row is None or target.guard or not isinstance(row.size, int) or row.size > _MAX_INTERLEAVED_ROWS:
        return False
    return stride(target.address, row) == 1 and stride(target.address, vector) == row.size


def can_transpose(compute: Compute, load: Load, vector: Loop, row: Loop | None, lanes: int) -> bool:
    """Whether a tile can load or store its columns whole, and turn them in registers."""
    if row is None or lanes & (lanes - 1) or lanes < MIN_ROWS_TO_TRANSPOSE or load.gathered or load.bytes != 4:
        return False
    if load.guard and load in compute.targets:
        return False
    return stride(load.address, row) == 1 and not is_contiguous(load, vector) and not compute.reduction_around(load)
