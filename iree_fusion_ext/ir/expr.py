"""Index and size expressions: integer polynomials over loops and run-time sizes.

Arithmetic returns the simplest form, so `isinstance(e, int)` means static and `isinstance(e, Loop)` means a plain loop.
An indexing map is a tuple of expressions; composing two maps is `substitute`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias, TypeVar

from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.memo import lazy

TYPICAL_DYNAMIC_SIZE = 64
USUAL = "fusion.usual"
"""On an op that gives a run-time size, the value to weigh costs at."""


class _Arithmetic:
    def __add__(self, other: Expr) -> Expr:
        if not isinstance(other, _EXPRESSIONS):
            return NotImplemented
        return self if other == 0 else _normalized([*terms(self), *terms(other)])

    def __mul__(self, other: Expr) -> Expr:
        if not isinstance(other, _EXPRESSIONS):
            return NotImplemented
        if isinstance(other, int) and other == 1:
            return self
        return _normalized([(a + b, x * y) for a, x in terms(self) for b, y in terms(other)])

    def __sub__(self, other: Expr) -> Expr:
        return self + other * -1

    def __rsub__(self, other: Expr) -> Expr:
        return self * -1 + other

    __radd__ = __add__
    __rmul__ = __mul__


_EXPRESSIONS = (int, _Arithmetic)


class Variable(_Arithmetic):
    """An unknown in an expression."""

    @property
    def usual(self) -> int:
        return TYPICAL_DYNAMIC_SIZE


@dataclass(frozen=True, eq=False)
class Loop(Variable):
    """One loop of an op. Loops are told apart by identity, so ops combine without renumbering."""

    size: Expr
    reduction: bool = False


class RunTimeSize(Variable):
    """A size that is known only when the model is called."""


@dataclass(frozen=True)
class Dynamic(RunTimeSize):
    """An axis of a tensor, or an index value when `axis` is None."""

    value: Value
    axis: int | None = None

    @lazy
    def usual(self) -> int:
        attributes = getattr(self.value.owner, "attributes", ()) if self.axis is None else ()
        return attributes[USUAL].value if USUAL in attributes else TYPICAL_DYNAMIC_SIZE  # type: ignore[call-overload]


Term: TypeAlias = tuple[tuple[Variable, ...], int]


class Polynomial(_Arithmetic):
    def __init__(self, by_key: dict[tuple[Variable, ...], Term]) -> None:
        # Terms keep the order they were written in, since hash order would make the output differ between runs.
        self.terms, self._by_key = tuple(by_key.values()), by_key

    @lazy
    def _key(self) -> Hashable:
        return frozenset([(key, term[1]) for key, term in self._by_key.items()])

    @lazy
    def variables(self) -> dict[Variable, None]:
        return {variable: None for factors, _ in self.terms for variable in factors}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


Expr: TypeAlias = int | _Arithmetic
Index: TypeAlias = tuple[Expr, ...]
V = TypeVar("V", bound=Variable)


def terms(expr: Expr) -> Sequence[Term]:
    if isinstance(expr, Polynomial):
        return expr.terms
    if isinstance(expr, int):
        return (((), expr),) if expr else ()
    assert isinstance(expr, Variable)
    return (((expr,), 1),)


def _normalized(summands: Iterable[Term]) -> Expr:
    merged: dict[tuple[Variable, ...], Term] = {}
    has_zeros = False
    for term in summands:
        factors = term[0]
        key = factors if len(factors) < 2 else tuple(sorted(factors, key=hash))
        merged[key] = term = (factors, term[1] + merged[key][1]) if key in merged else term
        has_zeros = has_zeros or not term[1]
    if has_zeros:
        merged = {key: term for key, term in merged.items() if term[1]}
    if not merged:
        return 0
    if len(merged) == 1:
        [(factors, coefficient)] = merged.values()
        if not factors:
            return coefficient
        if len(factors) == 1 and coefficient == 1:
            return factors[0]
    return Polynomial(merged)


def total(summands: Iterable[Expr]) -> Expr:
    return _normalized(term for summand in summands for term in terms(summand))


def product(factors: Iterable[Expr]) -> Expr:
    result: Expr = 1
    for factor in factors:
        result = result * factor
    return result


def substitute(expr: Expr, values: Mapping[V, Expr]) -> Expr:
    if isinstance(expr, int):
        return expr
    lookup: Mapping[Variable, Expr] = values  # type: ignore[assignment]
    if isinstance(expr, Variable):
        return lookup.get(expr, expr)
    if isinstance(expr, Polynomial) and lookup.keys().isdisjoint(expr.variables):
        return expr
    summands: list[Term] = []
    for factors, coefficient in terms(expr):
        expanded: list[Term] = [((), coefficient)]
        for factor in factors:
            parts = terms(lookup[factor]) if factor in lookup else (((factor,), 1),)
            expanded = [(a + b, x * y) for a, x in expanded for b, y in parts]
        summands += expanded
    return _normalized(summands)


def variables(*exprs: Expr) -> list[Variable]:
    found: dict[Variable, None] = {}
    for expr in exprs:
        if isinstance(expr, Polynomial):
            found |= expr.variables
        elif isinstance(expr, Variable):
            found[expr] = None
    return list(found)


def loops_in(*exprs: Expr) -> list[Loop]:
    return [v for v in variables(*exprs) if isinstance(v, Loop)]


def stride(expr: Expr, variable: Variable) -> Expr:
    """How far `expr` moves when `variable` grows by one."""
    found = [(tuple([v for v in factors if v != variable]), c) for factors, c in terms(expr) if variable in factors]
    return _normalized(found) if found else 0


def divided(dividend: Expr, divisor: Expr) -> Expr | None:
    """The quotient, if nothing remains."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and dividend % divisor == 0 else None
    order = variables(dividend, divisor)

    def leading(expr: Expr) -> tuple[list[int], int]:
        return max(
            ([factors.count(variable) for variable in order], coefficient) for factors, coefficient in terms(expr)
        )

    quotient: Expr = 0
    while dividend != 0 and divisor != 0:
        (above, numerator), (below, denominator) = leading(dividend), leading(divisor)
        if numerator % denominator or any(a < b for a, b in zip(above, below, strict=True)):
            return None
        powers = (variable for variable, a, b in zip(order, above, below, strict=True) for _ in range(a - b))
        step = product([numerator // denominator, *powers])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient if divisor != 0 else None


def offset(expr: Expr) -> int:
    return sum(coefficient for factors, coefficient in terms(expr) if not factors)


def linearize(index: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """The row-major position of `index`."""
    position: Expr = 0
    for coordinate, size in zip(index, shape, strict=True):
        position = position * size + coordinate
    return position


def bounds(expr: Expr) -> tuple[int, int] | None:
    """The least and greatest value over all iterations, where they are static."""
    low = high = offset(expr)
    for variable in variables(expr):
        step = stride(expr, variable)
        if not (isinstance(variable, Loop) and isinstance(variable.size, int) and isinstance(step, int)):
            return None
        low += min(0, step * (variable.size - 1))
        high += max(0, step * (variable.size - 1))
    return low, high


def estimate(expr: Expr) -> int:
    """A size as a number, for weighing costs only. It must never decide what is legal."""
    if isinstance(expr, int):
        return expr
    return max(1, sum(c * prod(factor.usual for factor in factors) for factors, c in terms(expr)))


def is_usually_one(expr: Expr) -> bool:
    """Of a run-time value, such as the stride of an axis that may broadcast. It is for choosing a fast path."""
    return isinstance(expr, RunTimeSize) and expr.usual == 1


def is_open(expr: Expr) -> bool:
    """Whether it depends on the sizes that the model is called with, and so can be anything."""
    return any(isinstance(variable, RunTimeSize) for variable in variables(expr))


def static(expr: Expr) -> int:
    """A size that the caller knows to be a number."""
    assert isinstance(expr, int)
    return expr


def iterations(loops: Iterable[Loop]) -> int:
    return estimate(product(loop.size for loop in loops))


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


T = TypeVar("T")


def permuted(items: Sequence[T], permutation: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in permutation)
