"""Logarithms and the inverse hyperbolic functions."""

from __future__ import annotations

import math
from fractions import Fraction

from iree_fusion_ext.workarounds.doubles.constants import LOG_2, LOG_2_HEAD, LOG_2_TAIL, LOG_10, split
from iree_fusion_ext.workarounds.doubles.values import EXPONENT_BIAS, FRACTION_BITS, Double, polynomial, where

_ROOT_2 = math.sqrt(2)
_ATANH_FROM_FIFTH_POWER = [1 / k for k in range(5, 27, 2)]
# The cube of a number of this many bits is exact.
_THIRD_PRECISION = 17
# Past this, adding 1 changes nothing.
_HUGE = 2.0**60


def _decomposed(x: Double) -> tuple[Double, Double]:
    """The `n` and `f` for which a positive `x` is 2^n * (1 + f), with 1 + f within a factor of sqrt(2) of 1."""
    is_tiny = x < 1 / _HUGE  # A subnormal number has no leading one until it is scaled.
    bits = where(is_tiny, x * _HUGE, x).bits()
    exponent = (bits >> FRACTION_BITS).to_double() - where(is_tiny, EXPONENT_BIAS + math.log2(_HUGE), EXPONENT_BIAS)
    mantissa = (bits & 2**FRACTION_BITS - 1 | EXPONENT_BIAS << FRACTION_BITS).as_double()
    is_high = mantissa > _ROOT_2
    return where(is_high, exponent + 1, exponent), where(is_high, mantissa * 0.5, mantissa) - 1


def _log_of_decomposed(n: Double, f: Double) -> tuple[Double, Double]:
    """Uses log(1 + f) = 2 * atanh(s), where s = f / (2 + f). The large terms are exact for a short head of `s`."""
    s = f / (2 + f)
    short = s.head(_THIRD_PRECISION)
    residual = ((f - 2 * short) - short * f.head()) - short * (f - f.head())
    # atanh(s) = atanh(short) + atanh(step)
    step = residual / ((2 + f) * (1 - s * short))
    square = short * short
    cube = square * short
    third = (cube * (1 / 3)).head()
    series = cube * square * polynomial(_ATANH_FROM_FIFTH_POWER, square)
    small = 2 * (series + step + ((cube - 3 * third) + step * step * step) * (1 / 3)) + n * LOG_2_TAIL
    head = (n * LOG_2_HEAD + 2 * (short + third) + small).head()
    return head, (((n * LOG_2_HEAD - head) + 2 * short) + 2 * third) + small


def long_log(x: Double) -> tuple[Double, Double]:
    """The logarithm of a positive, finite number to about 63 bits, as a head of half precision and a tail."""
    return _log_of_decomposed(*_decomposed(x))


def _at_the_edges(x: Double, logarithm: Double) -> Double:
    return where(x > 0, where(x < math.inf, logarithm, x), where(x.equals(0), -math.inf, math.nan))


def log(x: Double) -> Double:
    head, tail = long_log(x)
    return _at_the_edges(x, head + tail)


def _log_times(x: Double, factor: Fraction) -> Double:
    """It rounds once, so that a power of the base gives a whole number."""
    head, tail = long_log(x)
    factor_head, factor_tail = split(factor, 24)
    return _at_the_edges(x, head * factor_head + (tail * factor_head + (head + tail) * factor_tail))


def log2(x: Double) -> Double:
    return _log_times(x, 1 / LOG_2)


def log10(x: Double) -> Double:
    return _log_times(x, 1 / LOG_10)


def log1p(x: Double) -> Double:
    n, f = _decomposed(1 + x)
    head, tail = _log_of_decomposed(n, where(n.equals(0), x, f))
    return where(abs(x) < 1 / _HUGE, x, _at_the_edges(1 + x, head + tail))


def _log1p_or_log_of_twice(argument: Double, x: Double) -> Double:
    """For a huge `x` the argument is twice that, but may have overflowed."""
    return log1p(where(x > _HUGE, x, argument)) + where(x > _HUGE, float(LOG_2), 0)


def asinh(x: Double) -> Double:
    return _log1p_or_log_of_twice(abs(x) + x * x / (1 + (1 + x * x).sqrt()), abs(x)).with_sign_of(x)


def acosh(x: Double) -> Double:
    return where(x < 1, math.nan, _log1p_or_log_of_twice((x - 1) + ((x - 1) * (x + 1)).sqrt(), x))


def atanh(x: Double) -> Double:
    return (0.5 * log1p(2 * abs(x) / (1 - abs(x)))).with_sign_of(x)
