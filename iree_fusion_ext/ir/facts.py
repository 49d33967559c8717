"""What is known about run-time sizes: their ranges, and which of them are equal."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf
from typing import TypeAlias

from iree_fusion_ext.ir.expr import Expr, Variable, divided, offset, substitute, terms, variables

Range: TypeAlias = tuple[float, float]
ANY: Range = (-inf, inf)
SIZE: Range = (0, 2**48)


@dataclass
class Facts:
    ranges: dict[Variable, Range] = field(default_factory=dict)
    aliases: dict[Variable, Expr] = field(default_factory=dict)
    """Variables that turned out to equal an expression of the others."""
    least: dict[Expr, int] = field(default_factory=dict)
    """Lower bounds of whole expressions, which have no constant term."""

    def copy(self) -> Facts:
        return Facts(dict(self.ranges), dict(self.aliases), dict(self.least))

    def normal(self, expr: Expr) -> Expr:
        while any(variable in self.aliases for variable in variables(expr)):
            expr = substitute(expr, self.aliases)
        return expr

    def range_of(self, expr: Expr) -> Range:
        expr = self.normal(expr)
        low: float = 0
        high: float = 0
        for factors, coefficient in terms(expr):
            term: Range = (coefficient, coefficient)
            for factor in factors:
                term = _times(term, self.ranges.get(factor, ANY))
            low, high = low + term[0], high + term[1]
        constant = offset(expr)
        return (
            max(low, constant + self.least.get(expr - constant, -inf)),
            min(high, constant - self.least.get(constant - expr, -inf)),
        )

    def is_natural(self, expr: Expr) -> bool:
        """Whether `expr >= 0` is certain."""
        return self.range_of(expr)[0] >= 0

    def is_bounded(self, expr: Expr) -> bool:
        """False for an integer that may have wrapped around, and so does not obey the rules of order."""
        return all(abs(end) < inf for variable in variables(self.normal(expr)) for end in self.range_of(variable))

    def learn_natural(self, expr: Expr) -> None:
        expr = self.normal(expr)
        varying = expr - offset(expr)
        self.least[varying] = max(-offset(expr), self.least.get(varying, -offset(expr)))
        if isinstance(varying, Variable):
            self.ranges[varying] = self.range_of(varying)
        elif isinstance(negated := varying * -1, Variable):
            self.ranges[negated] = self.range_of(negated)

    def learn_alias(self, variable: Variable, expr: Expr) -> None:
        if variable in variables(self.normal(expr)):  # As in n = n * n, which is no definition.
            self.learn_natural(variable - expr)
            return self.learn_natural(expr - variable)
        low, high = self.range_of(variable)
        self.aliases[variable] = expr
        if low > -inf:
            self.learn_natural(expr - int(low))
        if high < inf:
            self.learn_natural(int(high) - expr)

    def quotient(self, dividend: Expr, divisor: Expr) -> Expr | None:
        """`dividend // divisor`, if that is a polynomial however it is rounded."""
        if not self.is_bounded(dividend):
            return None
        rounds_down = isinstance(divisor, int) and divisor > 0 and self.is_natural(dividend)
        return divided(dividend - (offset(dividend) % divisor if rounds_down else 0), divisor)  # type: ignore[operator]


def _times(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)
