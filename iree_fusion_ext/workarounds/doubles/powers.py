"""Powers and the cube root, with the special cases of C's library."""

from __future__ import annotations

import math
from functools import reduce

from iree_fusion_ext.ir.scalars import Constant
from iree_fusion_ext.workarounds.doubles.exponentials import LIMIT, exp
from iree_fusion_ext.workarounds.doubles.logarithms import log, long_log
from iree_fusion_ext.workarounds.doubles.values import Double, Truth, Word, where

# An even number, at which the power of any base but 1 and -1 is out of range.
_HUGE_EXPONENT = 2.0**70
_MULTIPLIED_OUT = (1, 2, 3, 4)


def _power(x: Double, y: Double, is_odd: Truth) -> Double:
    """The exponent is finite. A negative base counts as its magnitude, unless the exponent is odd."""
    head, tail = long_log(abs(x))
    product = y.head() * head
    correction = where(abs(product) < LIMIT, (y - y.head()) * head + y * tail, 0)
    at_the_edges = where(x.equals(0) ^ (y < 0), 0, math.inf)
    magnitude = where((abs(x) > 0) & (abs(x) < math.inf), exp(product, correction), at_the_edges)
    signed = where(x.is_nan() | y.is_nan(), math.nan, where(is_odd, magnitude.with_sign_of(x), magnitude))
    return where(y.equals(0) | x.equals(1), 1, signed)


def _multiplied_out(x: Double, exponent: Double | Word) -> Double | None:
    if not isinstance(exponent.node, Constant) or exponent.node.attribute.value not in _MULTIPLIED_OUT:
        return None
    return reduce(Double.__mul__, [x] * int(exponent.node.attribute.value))


def powf(x: Double, y: Double) -> Double:
    finite = y.clamped(-_HUGE_EXPONENT, _HUGE_EXPONENT)
    power = _power(x, finite, (finite - 2 * (finite * 0.5).floor()).equals(1))
    return _multiplied_out(x, y) or where((x < 0) & (x > -math.inf) & (y.floor() < y), math.nan, power)


def fpowi(x: Double, n: Word) -> Double:
    return _multiplied_out(x, n) or _power(x, n.to_double(), n.has_bit(0))


def cbrt(x: Double) -> Double:
    near = exp(log(abs(x)) * (1 / 3))
    root = near + (abs(x) / (near * near) - near) * (1 / 3)
    return where((abs(x) > 0) & (abs(x) < math.inf), root.with_sign_of(x), x)
