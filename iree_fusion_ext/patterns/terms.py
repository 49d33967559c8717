"""What the two sides of a pattern are written in."""

from __future__ import annotations

from dataclasses import dataclass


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

    def mentions(self, operand: Term) -> bool:
        parts = (part for field in vars(self).values() for part in (field if isinstance(field, tuple) else [field]))
        return self == operand or any(isinstance(part, Term) and part.mentions(operand) for part in parts)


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


def each(name: str, *operands: Term | float) -> Term:
    """The scalar op `name`, such as `math.tanh`, on every element. Its result has the type of its last operand."""
    return Arithmetic(name, tuple(map(_term, operands)))


def softmax(scores: Term) -> Term:
    """Along any one axis. It matches `linalg.softmax` and its parts, with or without the maximum."""
    return Normalized(scores)


def _term(value: Term | float) -> Term:
    return value if isinstance(value, Term) else Number(value)
