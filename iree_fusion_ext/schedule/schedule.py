"""A schedule as data. Everything that the loops and the back end do is decided here first."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from iree_fusion_ext.ir.expr import Expr, Loop, Variable
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Load

Tail: TypeAlias = Literal["none", "overlap", "mask", "peel"]
"""What becomes of the end of a loop that its tile does not divide.

`overlap` moves the last tile back, so that it computes a few points twice and needs no code of its own. `mask` takes
the rest a vector at a time, with the lanes past the end switched off. `peel` takes it in smaller tiles.
"""
MAX_POINTS_TO_SCALE_LATE = 8
"""A tile of up to this many vectors scales the sum of each block of quantized weights, and not each weight."""
MIN_ROWS_TO_TRANSPOSE = 4


@dataclass(frozen=True, eq=False)
class Local(Variable):
    """An index value inside a kernel."""

    name: str
    most: int | None = None

    @property
    def usual(self) -> int:
        return self.most or super().usual


@dataclass(frozen=True)
class Choices:
    """What a script sets. The cost model decides the rest."""

    vector: str | None = None
    vectors: int | None = None
    row: str | None = None
    rows: int | None = None
    order: tuple[str, ...] = ()
    overlap: bool = True
    unroll: int | None = None
    pack: bool = True
    prefetch: bool = True
    block: int | None = None
    chunk: int | None = None
    threads: int | None = None
    team: int | None = None
    tile: tuple[int, ...] = ()
    split: int | None = None


@dataclass(frozen=True)
class Split:
    size: int = 1
    tail: Tail = "none"
    smaller: tuple[int, ...] = ()
    """For `peel`, the tiles for the rest, largest first."""


@dataclass(frozen=True)
class Accumulation:
    """How the loops of one reduction run."""

    along: Loop | None = None
    """The loop that vectors run along, each lane with a partial result of its own."""
    unroll: int = 1
    """Of the innermost loop. With `along`, the number of vectors of partial results."""
    block: int | None = None
    """A sum of more terms than a few of these is added up in blocks, so that its error does not grow."""
    in_flight: int = 1
    """It takes this many independent sums for no product to wait for the one before it."""

    def chains(self, points: int) -> int:
        """How many partial sums each point of a small tile gets. The unrolled steps add to them in turn."""
        return max(n for n in range(1, max(1, self.in_flight // points) + 1) if self.unroll % n == 0)


@dataclass(frozen=True)
class Tiling:
    """How one compute runs: as register tiles of `row` by `vector`, the latter in vectors of `lanes`."""

    vector: Loop | None = None
    lanes: int = 1
    row: Loop | None = None
    splits: Mapping[Loop, Split] = field(default_factory=dict)
    order: tuple[Loop, ...] = ()
    """Of the tiles, outermost first. Loops that are not here are unrolled."""
    accumulations: Mapping[tuple[Loop, ...], Accumulation] = field(default_factory=dict)
    prefetched: tuple[Load, ...] = ()
    """Packed operands that pass through the cache once. The tiles that share a panel fetch the next."""
    cycles: float = 0
    """At the usual sizes."""
    panel: Loop = field(default_factory=lambda: Loop(0))
    """In a packed operand's address, the number of the tile along `vector`."""
    lane: Loop = field(default_factory=lambda: Loop(0))
    """In a packed operand's address, the place within that tile."""

    def split(self, loop: Loop | None) -> Split:
        return Split() if loop is None else self.splits.get(loop, Split())

    @property
    def width(self) -> int:
        return self.split(self.vector).size

    @property
    def rows(self) -> int:
        return self.split(self.row).size


@dataclass(frozen=True)
class Staging:
    """How much the computes of a kernel hand to each other at a time, in scratch space."""

    row: Loop | None = None
    """One of the shared loops."""
    block: int = 1
    rows_innermost: bool = False
    chunk: int = 1
    """Of the stream."""
    rows_left: Expr = 1
    keys_left: Expr = 1
    """The lengths of the present block and chunk. They are `Local` where the last one is shorter."""
    first_key: Local = field(default_factory=lambda: Local("key"))


@dataclass(frozen=True)
class Packing:
    """An operand, copied into the order in which its tiles read it."""

    original: Load
    packed: Load
    outer: tuple[Loop, ...]
    """Loops that pick one of several matrices."""
    depth: tuple[Loop, ...]
    tiling: Tiling


@dataclass(frozen=True)
class Schedule:
    kernel: Kernel
    """On flat buffers, with the loops that the rest refers to."""
    tilings: tuple[Tiling, ...]
    workgroup_cycles: int
    """The outermost tiles, or the shared loops, are bound to as many workgroups as gives each about this much work."""
    staging: Staging = field(default_factory=Staging)
    packings: tuple[Packing, ...] = ()
    for_few_rows: tuple[int, Schedule] | None = None
    """Another schedule, for when `staging.row` turns out to have at most this many iterations."""
