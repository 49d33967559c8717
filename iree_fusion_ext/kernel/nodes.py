"""The values that a kernel has beyond those of a linalg body: guarded loads and whole reductions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, nan
from typing import TypeAlias

from iree_fusion_ext.ir import constants, scalars
from iree_fusion_ext.ir.bindings import Type, Value, mlir
from iree_fusion_ext.ir.contraction import split_step
from iree_fusion_ext.ir.expr import (
    Expr,
    Index,
    Loop,
    RunTimeSize,
    Variable,
    estimate,
    loops_in,
    stride,
    substitute,
    variables,
)
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.ir.scalars import Apply, Constant, Position, Scalar
from iree_fusion_ext.ir.tensors import bit_width
from iree_fusion_ext.kernel import nibbles
from iree_fusion_ext.target.instructions import DOTS, ROWS_OF_DOTS

Guard: TypeAlias = tuple[tuple[Expr, Expr], ...]
"""Pairs of a position and a size. It holds where every position is in `[0, size)`."""

_DOTS = {dot.name for dot in (*DOTS, *ROWS_OF_DOTS)}
_PRODUCTS = {"arith.addf": {"arith.mulf", *_DOTS}, "arith.addi": {"arith.muli", *_DOTS}}

# Partial results of these may be combined in any order.
_IDENTITIES = {"arith.addf": -0.0, "arith.maximumf": -inf, "arith.minimumf": inf, "arith.maxnumf": nan}
_IDENTITIES |= {"arith.minnumf": nan, "arith.addi": 0, "arith.maxui": 0, "arith.minui": -1}
COMBINERS = frozenset([*_IDENTITIES, "arith.maxsi", "arith.minsi"])


@dataclass(frozen=True, eq=False)
class Temporary:
    """A tensor that exists only inside a kernel."""

    name: str
    element: Type


@dataclass(frozen=True)
class Buffer:
    """Flat memory: a tensor of the model, a packed copy of one, or scratch space."""

    name: str
    element: Type
    size: Expr
    is_scratch: bool = False
    is_constant: bool = False
    is_literal: bool = False
    """Its contents can be had while compiling."""
    has_small_pairs: bool = False
    """Its bytes cannot saturate a dot product."""
    is_interleaved: bool = False
    """It holds nibbles in whole vectors, each as `nibbles.interleaved` orders it."""

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True, eq=False)
class Size(RunTimeSize):
    """A size that the kernel is called with."""

    name: str
    typical: int

    @property
    def usual(self) -> int:
        return self.typical


@dataclass(frozen=True)
class Parameter(Scalar):
    """A scalar that the kernel is called with."""

    name: str
    element: Type

    @property
    def type(self) -> Type:
        return self.element


@dataclass(frozen=True)
class Gathered(Variable):
    """A coordinate that is computed, as a token id is."""

    position: Scalar


@dataclass(frozen=True)
class Load(Scalar):
    """An element of a tensor, or of a buffer once flattened. It is zero where the guard fails."""

    source: Value | Temporary | Buffer
    index: Index
    guard: Guard = ()

    @property
    def type(self) -> Type:
        return nibbles.word() if nibbles.is_nibble(self.element) else self.element

    @property
    def element(self) -> Type:
        """As it is stored."""
        return self.source.element if isinstance(self.source, Buffer | Temporary) else self.source.type.element_type

    @property
    def bytes(self) -> float:
        return max(bit_width(self.element), 4 if nibbles.is_nibble(self.element) else 8) / 8

    @property
    def buffer(self) -> Buffer:
        assert isinstance(self.source, Buffer)
        return self.source

    @property
    def address(self) -> Expr:
        [address] = self.index
        return address

    @lazy
    def gathered(self) -> list[Gathered]:
        return [variable for variable in variables(*self.index) if isinstance(variable, Gathered)]

    @lazy
    def operands(self) -> tuple[Scalar, ...]:
        return tuple(coordinate.position for coordinate in self.gathered)

    @lazy
    def loops(self) -> list[Loop]:
        own = loops_in(*self.index, *(position for position, _ in self.guard))
        return list(dict.fromkeys([*own, *loops_behind(self.operands)])) if self.operands else own

    @property
    def slides(self) -> bool:
        return any(map(_overlaps, self.index))

    def with_operands(self, operands: tuple[Scalar, ...]) -> Load:
        values: dict[Gathered, Expr] = dict(zip(self.gathered, map(Gathered, operands), strict=True))
        return replace(self, index=tuple(substitute(expr, values) for expr in self.index))

    def at(self, values: Mapping[Loop, Expr]) -> Load:
        return Load(self.source, tuple(substitute(expr, values) for expr in self.index), _guard_at(self.guard, values))


@dataclass(frozen=True)
class InBounds(Scalar):
    """Whether a guard holds."""

    guard: Guard

    @property
    def type(self) -> Type:
        return mlir.IntegerType.get_signless(1)

    def at(self, values: Mapping[Loop, Expr]) -> InBounds:
        return InBounds(_guard_at(self.guard, values))


@dataclass(frozen=True, eq=False)
class Reduce(Scalar):
    """Carries a tuple from `inits` through `updates`, which read it as accumulators. Its value is the first of them."""

    loops: tuple[Loop, ...]
    inits: tuple[Scalar, ...]
    updates: tuple[Scalar, ...]

    @staticmethod
    def of(combiner: str, loops: Sequence[Loop], init: Scalar, term: Scalar) -> Reduce:
        update = scalars.apply(combiner, scalars.Accumulator(0, init.type), term)
        return Reduce.carrying(tuple(loops), (init,), (update,))

    @staticmethod
    def carrying(loops: tuple[Loop, ...], inits: tuple[Scalar, ...], updates: tuple[Scalar, ...]) -> Reduce:
        """This is the one place that recognizes a sum of products."""
        plain = Reduce(loops, inits, updates)
        multiplies = isinstance(plain.term, Apply) and plain.term.name in _PRODUCTS.get(plain.combiner or "", ())
        return SumOfProducts(loops, inits, updates) if multiplies else plain

    @property
    def type(self) -> Type:
        return self.inits[0].type

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return *self.inits, *self.updates

    def with_operands(self, operands: tuple[Scalar, ...]) -> Reduce:
        return Reduce.carrying(self.loops, operands[: len(self.inits)], operands[len(self.inits) :])

    def at(self, values: Mapping[Loop, Expr]) -> Reduce:
        return replace(self, loops=loops_at(self.loops, values))

    @lazy
    def _parts(self) -> tuple[str, Scalar] | None:
        return split_step(self.updates[0], opaque=Reduce) if len(self.updates) == 1 else None

    @property
    def combiner(self) -> str | None:
        """The op that joins two partial results, if the iterations may be shared out."""
        return self._parts[0] if self._parts and self._parts[0] in COMBINERS else None

    @property
    def term(self) -> Scalar | None:
        """What each iteration contributes."""
        return self._parts and self._parts[1]

    @property
    def identity(self) -> Constant:
        assert self.combiner is not None
        return identity_of(self.combiner, self.type)

    @lazy
    def loads(self) -> list[Load]:
        return scalars.find(Load, self.updates)

    @lazy
    def slides(self) -> bool:
        """As a convolution or a pooling does."""
        return any(load.slides for load in self.loads)

    @property
    def factors(self) -> list[Load]:
        """The matrices or vectors that it multiplies, if it is a contraction or a convolution."""
        return []

    def from_identity(self) -> Scalar:
        """The same value, with the initial one combined last. Lanes or threads can then each take a part."""
        assert self.combiner is not None
        return scalars.apply(self.combiner, self.inits[0], self.with_operands((self.identity, *self.updates)))


class SumOfProducts(Reduce):
    """Every contraction and convolution is one, and so is a sum of squares."""

    @property
    def multiplied(self) -> tuple[Scalar, ...]:
        """The two values, with all the arithmetic that makes each."""
        assert self.term is not None
        return self.term.operands

    @lazy
    def factors(self) -> list[Load]:
        streams = [load for load in self.loads if set(load.loops) & set(self.loops)]
        return streams if len({frozenset(load.loops) for load in streams}) > 1 else []


def _overlaps(position: Expr) -> bool:
    """Whether it is a window that slides: a kept loop and a reduced one each step within the other's reach."""
    steps = {loop: estimate(stride(position, loop)) for loop in loops_in(position)}

    def is_within(loop: Loop, other: Loop) -> bool:
        return steps[loop] < steps[other] * estimate(other.size)

    return any(is_within(a, b) and is_within(b, a) for a in steps for b in steps if a.reduction and not b.reduction)


def is_weight(load: Load) -> bool:
    """For a kernel that is still in its model."""
    return not isinstance(load.source, Temporary) and constants.is_constant(load.source)


def identity_of(combiner: str, element: Type) -> Constant:
    """What the combiner leaves any value unchanged by."""
    least = -(1 << bit_width(element) - 1)
    return scalars.number({"arith.maxsi": least, "arith.minsi": ~least, **_IDENTITIES}[combiner], element)


def _guard_at(guard: Guard, values: Mapping[Loop, Expr]) -> Guard:
    return tuple((substitute(position, values), size) for position, size in guard)


def loops_at(loops: Sequence[Loop], values: Mapping[Loop, Expr]) -> tuple[Loop, ...]:
    return tuple(loops_in(*(values.get(loop, loop) for loop in loops)))


def positions_in(node: Scalar) -> Index:
    """The expressions in the node itself."""
    if isinstance(node, Position):
        return (node.expr,)
    guarded = [position for position, _ in node.guard] if isinstance(node, Load | InBounds) else []
    return *(node.index if isinstance(node, Load) else ()), *guarded


def loops_behind(roots: Sequence[Scalar]) -> list[Loop]:
    """The loops that the values depend on."""
    nodes = scalars.walk(roots)
    bound = {loop for node in nodes if isinstance(node, Reduce) for loop in node.loops}
    return [loop for loop in loops_in(*(expr for node in nodes for expr in positions_in(node))) if loop not in bound]
