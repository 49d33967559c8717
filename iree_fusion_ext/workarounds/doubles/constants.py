"""Constants to more bits than a double has, from their series."""

from __future__ import annotations

import math
from fractions import Fraction

# Reducing the largest double by pi takes about 1,160.
_BITS = 1280


def _arctangent_of_inverse(n: int, *, hyperbolic: bool = False) -> Fraction:
    sign = 1 if hyperbolic else -1
    count = int(_BITS / (2 * math.log2(n))) + 1
    return Fraction(sum(sign**k * (2**_BITS // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(count)), 2**_BITS)


PI = 16 * _arctangent_of_inverse(5) - 4 * _arctangent_of_inverse(239)
LOG_2 = 2 * _arctangent_of_inverse(3, hyperbolic=True)
LOG_10 = 3 * LOG_2 + 2 * _arctangent_of_inverse(9, hyperbolic=True)


def split(constant: Fraction, fraction_bits: int) -> tuple[float, float]:
    """A head that has so many bits after the point, and the rest."""
    head = Fraction(round(constant * 2**fraction_bits), 2**fraction_bits)
    return float(head), float(constant - head)


LOG_2_HEAD, LOG_2_TAIL = split(LOG_2, 32)
"""The product of the head and any exponent is exact."""
