"""`erf` and `erfc`: a series near zero, and further out exp(-x^2) times a polynomial that is fitted here."""

from __future__ import annotations

import math
from decimal import Context, Decimal, localcontext
from functools import cache

from iree_fusion_ext.workarounds.doubles.constants import PI
from iree_fusion_ext.workarounds.doubles.exponentials import exp
from iree_fusion_ext.workarounds.doubles.values import Double, polynomial, where

_SERIES = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)]
_SERIES_LIMIT = 0.5
# Past this, erfc rounds to zero.
_LIMIT = 28.0
# The fit is in t = (x - centre) / (x + centre), which treats the two limits about alike.
_CENTRE = 3.75
_FITTED_TERMS = 22
_CONTINUED_FRACTION_DEPTH = 1500


def _fitted_function(t: Decimal) -> Decimal:
    """The value of (x + 1/2) * exp(x^2) * erfc(x), which varies little, by Laplace's continued fraction."""
    denominator = x = Decimal(_CENTRE) * (1 + t) / (1 - t)
    for k in range(_CONTINUED_FRACTION_DEPTH, 0, -1):
        denominator = x + Decimal(k) / 2 / denominator
    return (x + Decimal("0.5")) / denominator / (Decimal(PI.numerator) / PI.denominator).sqrt()


@cache
def _fit() -> list[float]:
    """Interpolates at Chebyshev's nodes, by Newton's divided differences."""
    reach = max(abs(x - _CENTRE) / (x + _CENTRE) for x in (_SERIES_LIMIT, _LIMIT))
    with localcontext(Context(prec=40)):
        nodes = [Decimal(reach * math.cos(math.pi * (k + 0.5) / _FITTED_TERMS)) for k in range(_FITTED_TERMS)]
        differences = list(map(_fitted_function, nodes))
        for order in range(1, _FITTED_TERMS):
            for k in reversed(range(order, _FITTED_TERMS)):
                differences[k] = (differences[k] - differences[k - 1]) / (nodes[k] - nodes[k - order])
        coefficients: list[Decimal] = []
        for node, difference in zip(reversed(nodes), reversed(differences), strict=True):
            pairs = zip([difference, *coefficients], [*coefficients, Decimal(0)], strict=True)
            coefficients = [lower - node * same for lower, same in pairs]
    return list(map(float, coefficients))


def _near_erf(x: Double) -> Double:
    return x * polynomial(_SERIES, x * x)


def _far_erfc(magnitude: Double) -> Double:
    x = magnitude.at_most(_LIMIT)
    # Rounding the square would cost hundreds of units in the last place of its exponential.
    bell = exp(-(x.head() * x.head()), (x.head() - x) * (x.head() + x))
    return bell * (polynomial(_fit(), (x - _CENTRE) / (x + _CENTRE)) / (x + 0.5))


def erf(x: Double) -> Double:
    return where(abs(x) < _SERIES_LIMIT, _near_erf(x), (1 - _far_erfc(abs(x))).with_sign_of(x))


def erfc(x: Double) -> Double:
    far = _far_erfc(abs(x))
    return where(abs(x) < _SERIES_LIMIT, 1 - _near_erf(x), where(x < 0, 2 - far, far))
