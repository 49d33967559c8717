"""A GPU's schedule as data."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

from iree_fusion_ext.ir.expr import Expr, Loop, product
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.schedule.schedule import Staging


@dataclass(frozen=True)
class Axis:
    """Loops that are counted through as one. Neighbouring threads take neighbouring points."""

    loops: tuple[Loop, ...]
    threads: int = 1
    each: int = 1
    """Points for each thread, which lie `threads` apart."""

    @property
    def size(self) -> Expr:
        return product(loop.size for loop in self.loops)

    @property
    def tile(self) -> int:
        return self.threads * self.each

    @property
    def is_even(self) -> bool:
        return self.tile == 1 or (isinstance(self.size, int) and self.size % self.tile == 0)


@dataclass(frozen=True)
class ThreadMapping:
    """How the threads of a workgroup share a tile of one compute. Every count is a power of two."""

    axes: tuple[Axis, ...]
    """The last one changes fastest from thread to thread."""
    team: int = 1
    """Threads that share the same points, each taking a part of their reductions."""
    is_team_adjacent: bool = False
    """Its members are neighbours, so that they read along a reduction together."""
    depth: int = 0
    """The steps of a product that are in shared memory at a time. The last two axes are its rows and columns."""

    @property
    def threads(self) -> int:
        return self.team * prod(axis.threads for axis in self.axes)

    @property
    def team_stride(self) -> int:
        """From one member's number in the workgroup to the next's."""
        return 1 if self.is_team_adjacent else self.threads // self.team


@dataclass(frozen=True)
class GpuSchedule:
    kernel: Kernel
    """On flat buffers, with the loops that the rest refers to. Scratch space is shared memory."""
    mappings: tuple[ThreadMapping, ...]
    staging: Staging = field(default_factory=Staging)
    parts: int = 1
    """Workgroups that share the last compute of a block. Each repeats the computes before it."""
    partials: GpuSchedule | None = None
    """An earlier dispatch that reduces pieces of a long reduction, which this one combines."""

    @property
    def threads(self) -> int:
        return self.mappings[0].threads
