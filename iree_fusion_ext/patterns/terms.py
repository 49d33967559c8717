"""What the two sides of a pattern are written in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.ir.expr import Loop, iterations

AXES_OF: ContextVar[Callable[[Term], list[Loop]]] = ContextVar("axes")
"""Of the match that a pattern is looking at."""
_SIGNS = {"arith.addf": "+", "arith.subf": "-", "arith.mulf": "*", "arith.divf": "/"}


class Term:
    """A tensor of any rank and layout. Combine terms and numbers with `+`, `-`, `*`, `/` and `@`."""

    def __add__(self, other: Term | float) -> Term:
        return Arithmetic("arith.addf", (self, _term(other)))

    def __sub__(self, other: Term | float) -> Term:
        return Arithmetic("arith.subf", (self, _term(other)))

    def __mul__(self, other: Term | float) -> Term:
        return Arithmetic("arith.mulf", (self, _term(other)))

    def __truediv__(self, other: Term | float) -> Term:
        return Arithmetic("arith.divf", (self, _term(other)))

    def __radd__(self, other: float) -> Term:
        return Number(other) + self

    def __rsub__(self, other: float) -> Term:
        return Number(other) - self

    def __rmul__(self, other: float) -> Term:
        return Number(other) * self

    def __rtruediv__(self, other: float) -> Term:
        return Number(other) / self

    def __neg__(self) -> Term:
        return Arithmetic("arith.negf", (self,))

    def __matmul__(self, other: Term) -> Term:
        return Product(self, other)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """Its sizes in the match, less those that are 1. A dynamic size is None."""
        return tuple(loop.size if isinstance(loop.size, int) else None for loop in self._axes)

    @property
    def size(self) -> int:
        """Its number of elements in the match, with each dynamic size at its usual value."""
        return iterations(self._axes)

    @property
    def _axes(self) -> list[Loop]:
        if (axes_of := AXES_OF.get(None)) is None:
            raise UsageError(f"the size of `{self}` is known only in a match; ask for it after yielding the first term")
        return axes_of(self)

    @property
    def parts(self) -> list[Term]:
        fields = (part for field in vars(self).values() for part in (field if isinstance(field, tuple) else [field]))
        return [part for part in fields if isinstance(part, Term)]

    def walk(self) -> Iterator[Term]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def __str__(self) -> str:
        """As its author wrote it."""
        parts = [f"({part})" if _is_infix(part) and _is_infix(self) else str(part) for part in self.parts]
        match self:
            case Operand(name):
                return name
            case Number(value):
                return str(value)
            case Arithmetic(name):
                return f" {_SIGNS[name]} ".join(parts) if name in _SIGNS else f'each("{name}", {", ".join(parts)})'
            case Product():
                return " @ ".join(parts)
        return f"{'total' if isinstance(self, Total) else 'softmax'}({parts[0]})"


@dataclass(frozen=True)
class Operand(Term):
    """Stands for any tensor or number."""

    name: str


class Weights(Operand):
    """As the annotation of a pattern's parameter: only constants and parameters match it."""


@dataclass(frozen=True)
class Number(Term):
    value: float


@dataclass(frozen=True)
class Arithmetic(Term):
    name: str
    operands: tuple[Term, ...]


@dataclass(frozen=True)
class Product(Term):
    left: Term
    right: Term


@dataclass(frozen=True)
class Normalized(Term):
    scores: Term


@dataclass(frozen=True)
class Total(Term):
    summand: Term


def each(name: str, *operands: Term | float) -> Term:
    """The scalar op `name`, such as `math.tanh`, on every element. Its result has the type of its last operand."""
    return Arithmetic(name, tuple(map(_term, operands)))


def softmax(scores: Term) -> Term:
    """Along any one axis. It matches `linalg.softmax` and its parts, with or without the maximum."""
    return Normalized(scores)


def total(summand: Term) -> Term:
    """The sum along any one axis."""
    return Total(summand)


def _is_infix(term: Term) -> bool:
    return isinstance(term, Product) or (isinstance(term, Arithmetic) and term.name in _SIGNS)


def _term(value: Term | float) -> Term:
    return value if isinstance(value, Term) else Number(value)
