"""A schedule, for any device: a tree of loop levels, with each compute at the place where it runs.

A level tiles some loops by a step. The first level on a loop covers all of it, and each later one covers one step of
the level before.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, prod
from typing import Literal, TypeAlias

from iree_fusion_ext.ir.expr import Expr, Loop, Variable, estimate, product
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce
from iree_fusion_ext.schedule.gpu.matrix_tiles import MatrixTile
from iree_fusion_ext.target.instructions import RowsOfDots

MAX_WORKGROUPS = 512
"""On a CPU."""
MAX_POINTS_TO_SCALE_LATE = 8
"""A tile of up to this many vectors scales the sum of each block of quantized weights, and not each weight."""
SIGNALS = 32
"""The length of the buffer through which a pair of workgroups keeps in step."""
MIN_ROWS_TO_TRANSPOSE = 4
SHUFFLED_STEPS = (-1, 2, 3, 4)
"""Lanes that lie this far apart are picked from whole vectors, and not loaded one by one."""

Binding: TypeAlias = Literal[
    "shares", "workgroups", "serial", "blocks", "passes", "helped", "staged", "unrolled", "lanes", "threads"
]
"""What takes the steps of a level.

- `shares`: each workgroup takes a run of them. `workgroups`: they take one each, in turn.
  Neighbouring levels of either kind are counted through as one.
- `serial`: a loop. `blocks`: a loop that sums each step by itself, so that a long sum's error does not grow.
- `passes`: a reduction's loop outside of some tiles, whose sums wait in scratch space.
- `helped`: two halves, of which another workgroup may take the second.
- `staged`: a loop whose threads first copy both factors of a product into shared memory.
- `unrolled`: straight code. `lanes`: one vector. `threads`: one thread each.
"""
Tail: TypeAlias = Literal["none", "overlap", "peel", "mask", "clamp", "shorten"]
"""What becomes of the end of a loop that the step does not divide.

- `overlap`: the last step moves back, so that it computes a few points twice and needs no code of its own.
- `peel`: smaller steps take it. `mask`: the last of those is a vector, with the lanes past the end switched off.
- `clamp`: a thread past the end repeats the last point, since it must reach the barriers, and stores nothing.
- `shorten`: the last step is shorter.
"""
LOOPING = ("shares", "workgroups", "serial", "blocks", "passes", "staged")


@dataclass(frozen=True, eq=False)
class Local(Variable):
    """A length that is found inside a kernel."""

    name: str
    most: int

    @property
    def usual(self) -> int:
        return self.most


@dataclass(frozen=True, eq=False)
class Level:
    loops: tuple[Loop, ...]
    """They are counted through as one, in row-major order."""
    binding: Binding = "serial"
    step: int = 1
    tail: Tail = "none"
    smaller: tuple[int, ...] = ()
    """The steps for a tail that is peeled or masked, largest first."""
    threads: int = 1
    spacing: int = 1
    """From the number of one of those threads to the next's. Both are powers of two."""
    in_flight: int = 1
    """How many partial results a tile should have, so that no unrolled step of a reduction waits for the last."""
    matrices: MatrixTile | None = None
    """Of a staged level whose products are matrix instructions."""
    among: Loop | None = None
    """Its iterations, and not all workgroups, take the steps in turn."""
    alternates: Loop | None = None
    """In the odd iterations of this loop, the steps run backwards."""
    length: Local | None = None
    counter: Loop = field(default_factory=lambda: Loop(0))
    origin: Loop = field(default_factory=lambda: Loop(0))
    """In the computes, these three stand for the length, the number and the start of the present step."""

    @property
    def size(self) -> Expr:
        return product(loop.size for loop in self.loops)


@dataclass(frozen=True)
class MatrixShape:
    """A CPU's matrix instruction, with the rows and the words that a kernel gives it."""

    instruction: RowsOfDots
    rows: int
    words: int


@dataclass(frozen=True, eq=False)
class Stage:
    """A compute, with the levels of all its loops, outermost first."""

    compute: Compute
    levels: tuple[Level, ...]
    cycles: float = 0
    """At the usual sizes."""
    prefetched: tuple[Load, ...] = ()
    """Packed operands that pass through the cache once. The tiles that share a panel fetch the next."""
    fetched_ahead: tuple[Load, ...] = ()
    """Operands that are read in more streams than the hardware follows. A tile fetches what its neighbour needs."""
    transposed: tuple[Load, ...] = ()
    """Accesses that take whole columns of a tile, which is turned in registers."""
    interleaved: tuple[Load, ...] = ()
    """Targets in which a tile's columns lie end to end, so that shuffles make whole vectors of them."""
    sliding: tuple[Load, ...] = ()
    """Images of which the rows of a tile share vectors, since their windows overlap."""
    matrix: MatrixShape | None = None
    filling: Stage | None = None
    """It stores the part of an operand that a pass reads, before the rows of each panel."""

    @lazy
    def outer(self) -> list[Level]:
        """The loops around the tiles."""
        own = [*self._over(self.compute.loops), self.passes]
        return [level for level in self.levels if level in own and level.binding in LOOPING]

    @lazy
    def passes(self) -> Level | None:
        return next((level for level in self.levels if level.binding == "passes"), None)

    @lazy
    def tile(self) -> list[Level]:
        """The points that are computed together."""
        return [level for level in self._over(self.compute.loops) if level.binding not in (*LOOPING, "helped")]

    def levels_of(self, reduction: Reduce) -> list[Level]:
        return [level for level in self._over(reduction.loops) if level.loops and level is not self.passes]

    def _over(self, loops: Sequence[Loop]) -> list[Level]:
        return [level for level in self.levels if all(loop in loops for loop in level.loops)]

    @lazy
    def vector(self) -> Level | None:
        """The level of the tile whose steps are vectors."""
        return self.tile[-2] if self.tile and self.tile[-1].binding == "lanes" else None

    @lazy
    def columns(self) -> Level | None:
        """The outer level whose steps are the width of a tile of vectors."""
        return next((level for level in reversed(self.outer) if self.vector and level.loops == self.vector.loops), None)

    @lazy
    def rows(self) -> Level | None:
        """The outer level whose steps are the rows of a tile of vectors."""
        inside = self.tile[-3].loops if self.vector and len(self.tile) > 2 else None
        return next((level for level in reversed(self.outer) if level.loops == inside), None)

    @lazy
    def sharing(self) -> Level | None:
        """The threads that have the same points, and each take a part of their reductions."""
        reducing = (level for reduction in self.compute.reductions for level in self.levels_of(reduction))
        return next((level for level in reducing if level.binding == "threads"), None)


@dataclass(frozen=True, eq=False)
class Scope:
    """Loops that several computes share. In them, a loop stands for the start of its present step."""

    levels: tuple[Level, ...]
    body: tuple[Node, ...]
    is_paired: bool = False
    """One workgroup runs it, and another takes part in the stages that are `helped`."""


@dataclass(frozen=True, eq=False)
class Choice:
    """Two ways to do the same work, of which a size picks one at run time."""

    size: Expr
    most: int
    if_small: Node
    otherwise: Node


Node: TypeAlias = Stage | Scope | Choice


def stages_in(nodes: Sequence[Node]) -> Iterator[Stage]:
    for node in nodes:
        if isinstance(node, Stage):
            yield node
        else:
            yield from stages_in(node.body if isinstance(node, Scope) else (node.otherwise, node.if_small))


def cycles_of(node: Node) -> float:
    """At the usual sizes."""
    if not isinstance(node, Scope):
        return node.cycles if isinstance(node, Stage) else cycles_of(node.otherwise)
    steps = prod(ceil(estimate(level.size) / level.step) for level in node.levels)
    return steps * sum(map(cycles_of, node.body))


@dataclass(frozen=True)
class Packing:
    """An operand, copied into the order in which its tiles read it."""

    original: Load
    packed: Load
    outer: tuple[Loop, ...]
    """Loops that pick one of several matrices."""
    depth: tuple[Loop, ...]
    panels: Level


@dataclass(frozen=True, eq=False)
class Schedule:
    kernel: Kernel
    """On flat buffers."""
    body: tuple[Node, ...]
    earlier: Mapping[Buffer, Schedule] = field(default_factory=dict)
    """The dispatches that compute those of its inputs which are no tensors of the model."""
    packings: tuple[Packing, ...] = ()
    workgroup_cycles: int = 0
    """With `shares`, there are as many workgroups as gives each about this much work."""
    threads: int = 1
    workspace: Mapping[str, int] = field(default_factory=dict)
    """For each type, the elements of shared memory in which threads stage factors and exchange partial results."""
    shared: tuple[Buffer, ...] = ()
    """The signals of a pair of workgroups, which start as zeros, and the scratch space that both use."""

    @property
    def cycles(self) -> float:
        """With those of the copies that each call makes for it."""
        copies = (schedule.cycles for buffer, schedule in self.earlier.items() if not buffer.is_constant)
        return sum(map(cycles_of, self.body)) + sum(copies)
