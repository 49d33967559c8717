"""Exponentials and the hyperbolic functions."""

from __future__ import annotations

import math

from iree_fusion_ext.workarounds.doubles.constants import LOG_2, LOG_2_HEAD, LOG_2_TAIL
from iree_fusion_ext.workarounds.doubles.values import Double, polynomial, power_of_two, where

LIMIT = 750.0
"""Past this, an exponential is 0 or infinite, and so is half of it."""
# Past this, exp(-x) is lost in a sum with 1.
_NEGLIGIBLE = 40.0
_SERIES_FROM_SQUARE = [1 / math.factorial(k) for k in range(2, 15)]


def _small_expm1(head: Double, tail: Double | float) -> Double:
    """The sum of the two must be within log(2) / 2 of zero."""
    x = head + tail
    return head + (x * x * polynomial(_SERIES_FROM_SQUARE, x) + tail)


def _reduced(x: Double, tail: Double | float = 0.0) -> tuple[Double, Double]:
    """The `n` and `p` for which exp(x + tail) is 2^n * (1 + p)."""
    n = (x * float(1 / LOG_2) + 0.5).floor()
    return n, _small_expm1(x - n * LOG_2_HEAD, tail - n * LOG_2_TAIL)


def exp(x: Double, tail: Double | float = 0.0) -> Double:
    """The exponential of `x + tail`, where the tail is a small correction."""
    n, p = _reduced(x.clamped(-LIMIT, LIMIT), tail)
    return (1 + p).scaled(n)


def exp2(x: Double) -> Double:
    near = x.clamped(-2 * LIMIT, 2 * LIMIT)
    n = (near + 0.5).floor()
    return (1 + _small_expm1((near - n) * float(LOG_2), 0.0)).scaled(n)


def expm1(x: Double) -> Double:
    n, p = _reduced(x.clamped(-_NEGLIGIBLE, LIMIT))
    return where(x.equals(0), x, (p + (1 - power_of_two(-n.at_most(64)))).scaled(n))


def _half_exp(x: Double) -> Double:
    """It stays finite a little further than the exponential does."""
    n, p = _reduced(x.at_most(LIMIT))
    return (1 + p).scaled(n - 1)


def sinh(x: Double) -> Double:
    grown = expm1(abs(x))
    return where(abs(x) > _NEGLIGIBLE, _half_exp(abs(x)), 0.5 * (grown + grown / (grown + 1))).with_sign_of(x)


def cosh(x: Double) -> Double:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def tanh(x: Double) -> Double:
    grown = expm1((2 * abs(x)).at_most(_NEGLIGIBLE))
    return (grown / (grown + 2)).with_sign_of(x)
