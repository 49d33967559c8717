"""A kernel as data: stages of parallel loops around scalar graphs, which may hold whole reductions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Type, Value, mlir
from iree_fusion_ext.ir.contraction import split_step
from iree_fusion_ext.ir.expr import Expr, Index, Loop, iterations, loops_in, substitute
from iree_fusion_ext.ir.scalars import Apply, Position, Scalar
from iree_fusion_ext.kernels import nibbles

Guard: TypeAlias = tuple[tuple[Expr, Expr], ...]
"""Pairs of a position and a size. It holds where every position is in `[0, size)`."""


_MAX_UNROLLED_POINTS = 36


def _guard_at(guard: Guard, values: Mapping[Loop, Expr]) -> Guard:
    return tuple((substitute(position, values), size) for position, size in guard)


class Boundary(Exception):
    """Why a producer stays out of a kernel."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason


def expect(condition: object, code: str, reason: str) -> None:
    if not condition:
        raise Boundary(code, reason)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Flat memory: a tensor of the model, or scratch space on the stack when `value` is None."""

    element: Type
    size: Expr
    value: Value | None = None
    is_constant: bool = False


@dataclass(frozen=True)
class Load(Scalar):
    """An element of a tensor, or of a buffer once flattened. It is zero where the guard fails."""

    source: Value | Buffer
    index: Index
    guard: Guard = ()

    @property
    def type(self) -> Type:
        return nibbles.word() if nibbles.is_nibble(self.element) else self.element

    @property
    def element(self) -> Type:
        return self.source.element if isinstance(self.source, Buffer) else self.source.type.element_type

    @property
    def address(self) -> Expr:
        [address] = self.index
        return address

    @property
    def loops(self) -> list[Loop]:
        return loops_in(*self.index, *(position for position, _ in self.guard))

    def at(self, values: Mapping[Loop, Expr]) -> Load:
        return Load(self.source, tuple(substitute(expr, values) for expr in self.index), _guard_at(self.guard, values))


@dataclass(frozen=True)
class Inside(Scalar):
    """Whether a guard holds."""

    guard: Guard

    @property
    def type(self) -> Type:
        return mlir.IntegerType.get_signless(1)

    def at(self, values: Mapping[Loop, Expr]) -> Inside:
        return Inside(_guard_at(self.guard, values))


@dataclass(frozen=True, eq=False)
class Fold(Scalar):
    """A reduction: starts from `init` and takes `step`, which reads the accumulator, for each iteration of `loops`."""

    loops: tuple[Loop, ...]
    init: Scalar
    step: Scalar

    @property
    def type(self) -> Type:
        return self.init.type

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.init, self.step

    def with_operands(self, operands: tuple[Scalar, ...]) -> Fold:
        return Fold(self.loops, *operands)

    def at(self, values: Mapping[Loop, Expr]) -> Fold:
        return replace(self, loops=loops_at(self.loops, values))

    @cached_property
    def loads(self) -> list[Load]:
        return scalars.find(Load, [self.step])

    @cached_property
    def factors(self) -> list[Load]:
        """The matrices or vectors that the fold multiplies, if it is a contraction or a convolution."""
        _, term = split_step(self.step) or ("", None)
        streams = [load for load in self.loads if set(load.loops) & set(self.loops)]
        multiplies = isinstance(term, Apply) and term.name == "arith.mulf"
        return streams if multiplies and len({frozenset(load.loops) for load in streams}) > 1 else []


def loops_at(loops: Sequence[Loop], values: Mapping[Loop, Expr]) -> tuple[Loop, ...]:
    return tuple(loops_in(*(values.get(loop, loop) for loop in loops)))


@dataclass(frozen=True)
class Store:
    target: Load
    value: Scalar


@dataclass(frozen=True)
class Stage:
    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]

    @cached_property
    def nodes(self) -> list[Scalar]:
        return scalars.walk(store.value for store in self.stores)

    @cached_property
    def folds(self) -> list[Fold]:
        return [node for node in self.nodes if isinstance(node, Fold)]

    @cached_property
    def loads(self) -> list[Load]:
        return [node for node in self.nodes if isinstance(node, Load)]

    @property
    def accesses(self) -> list[Load]:
        return [*self.loads, *(store.target for store in self.stores)]

    @property
    def guards(self) -> Guard:
        return tuple(
            dict.fromkeys(bound for node in self.nodes if isinstance(node, Load | Inside) for bound in node.guard)
        )

    @cached_property
    def unrolled(self) -> list[Loop]:
        """Short loops that choose between formulas. A tile takes them whole, so the choice is made while compiling."""
        choices = (choice[0] for choice in map(scalars.choice_in, self.nodes) if choice is not None)
        loops = [
            loop
            for loop in dict.fromkeys(choices)
            if isinstance(loop, Loop) and loop in self.loops and isinstance(loop.size, int)
        ]
        return loops if iterations(loops) <= _MAX_UNROLLED_POINTS and not self.folds else []

    def expressions(self) -> Iterator[Expr]:
        for access in self.accesses:
            yield from access.index
        yield from (position for position, _ in self.guards)
        yield from (node.expr for node in self.nodes if isinstance(node, Position))

    def fold_around(self, load: Load) -> Fold | None:
        return next((fold for fold in self.folds if load in fold.loads), None)

    def evaluations(self, load: Load) -> int:
        fold = self.fold_around(load)
        return iterations([*self.loops, *(fold.loops if fold else ())])

    def reuse(self, load: Load) -> int:
        """How many points of the stage need the same element."""
        used = load.loops
        return iterations(loop for loop in self.loops if loop not in used)

    def rewritten(self, change: Callable[[Scalar], Scalar]) -> Stage:
        values = scalars.rewrite([store.value for store in self.stores], change)
        return Stage(
            self.loops, tuple(Store(store.target, value) for store, value in zip(self.stores, values, strict=True))
        )

    def with_loads(self, replacements: Mapping[Load, Scalar]) -> Stage:
        return self.rewritten(lambda node: replacements.get(node, node) if isinstance(node, Load) else node)

    def at(self, values: Mapping[Loop, Expr]) -> Stage:
        stores = self.rewritten(lambda node: node.at(values)).stores
        return Stage(
            loops_at(self.loops, values), tuple(Store(store.target.at(values), store.value) for store in stores)
        )


@dataclass(frozen=True)
class Kernel:
    """For each iteration of the `shared` loops, runs the stages in order. The last one stores the results."""

    stages: tuple[Stage, ...]
    shared: tuple[Loop, ...] = ()
    block: int = 1
    """How many iterations of the last shared loop the stages take at a time."""

    def rewritten(self, change: Callable[[Scalar], Scalar]) -> Kernel:
        return replace(self, stages=tuple(stage.rewritten(change) for stage in self.stages))
