"""Sines, cosines and tangents of any angle, and their inverses."""

from __future__ import annotations

import math

from iree_fusion_ext.workarounds.doubles.constants import PI
from iree_fusion_ext.workarounds.doubles.values import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    Double,
    Word,
    polynomial,
    where,
    word_where,
)

_SINE_FROM_CUBE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(9)]
_ARCTANGENT_FROM_CUBE = [(-1) ** k / (2 * k + 1) for k in range(1, 21)]

_LARGEST_BIASED_EXPONENT = 2 * EXPONENT_BIAS
# Quarter turns are counted modulo 4 in three words, so all but two of their bits follow the point.
_WINDOW_WORDS = 3
_TWO_OVER_PI = int(2 / PI * 2 ** (EXPONENT_BIAS - FRACTION_BITS + 64 * _WINDOW_WORDS - 2))
_WINDOW_STARTS = (EXPONENT_BIAS + 1) // 64 + 1


def _window_of_two_over_pi(biased_exponent: Word) -> list[Word]:
    """The bits of 2 / pi that matter at this exponent, lowest word first. Higher ones only add whole turns."""
    shift = Word.of(_LARGEST_BIASED_EXPONENT) - biased_exponent
    start, offset = shift >> 6, shift & 63
    words = [Word.of(0)] * (_WINDOW_WORDS + 1)
    for candidate in range(_WINDOW_STARTS):
        is_start = start.equals(candidate)
        words = [word_where(is_start, _TWO_OVER_PI >> 64 * (candidate + at), word) for at, word in enumerate(words)]
    # A shift by all 64 bits at once is undefined.
    return [words[at] >> offset | words[at + 1] << 1 << Word.of(63) - offset for at in range(_WINDOW_WORDS)]


def _high_product(mantissa: Word, word: Word) -> Word:
    """The upper word of the product. The mantissa is short enough for no partial sum to overflow."""
    mask = 2**32 - 1
    crossed = (mantissa & mask) * (word >> 32)
    middle = (mantissa >> 32) * (word & mask) + ((mantissa & mask) * (word & mask) >> 32) + (crossed & mask)
    return (mantissa >> 32) * (word >> 32) + (crossed >> 32) + (middle >> 32)


def _reduced(x: Double) -> tuple[Word, Double]:
    """A positive angle as quarter turns and a rest within pi / 4 of zero, by the method of Payne and Hanek."""
    mantissa = x.bits() & 2**FRACTION_BITS - 1 | 2**FRACTION_BITS
    lowest, middle, highest = _window_of_two_over_pi(x.bits() >> FRACTION_BITS)
    carried = _high_product(mantissa, lowest)
    low = mantissa * middle + carried
    high = mantissa * highest + _high_product(mantissa, middle) + word_where(low.is_below(carried), 1, 0)
    quarters = high + 2**61 >> 62
    # The low word is read with a sign, so that a rest just under zero does not cancel.
    fraction = (high - (quarters << 62) + (low >> 63)).to_double() + low.to_double() * 2.0**-64
    rest = where(x < math.inf, fraction * float(PI / 2**63), math.nan)
    is_small = x < math.pi / 4
    return word_where(is_small, 0, quarters), where(is_small, x, rest)


def _sine(quarters: Word, rest: Double) -> Double:
    square = rest * rest
    small_sine = rest + rest * square * polynomial(_SINE_FROM_CUBE, square)
    value = where(quarters.has_bit(0), polynomial(_COSINE, square), small_sine)
    return where(quarters.has_bit(1), -value, value)


def _odd(x: Double, at_magnitude: Double) -> Double:
    return where(x.has_sign(), -at_magnitude, at_magnitude)


def sin(x: Double) -> Double:
    return _odd(x, _sine(*_reduced(abs(x))))


def cos(x: Double) -> Double:
    quarters, rest = _reduced(abs(x))
    return _sine(quarters + 1, rest)


def tan(x: Double) -> Double:
    quarters, rest = _reduced(abs(x))
    return _odd(x, _sine(quarters, rest) / _sine(quarters + 1, rest))


def _arctangent_up_to_one(slope: Double) -> Double:
    is_steep = slope > math.tan(math.pi / 8)
    small = where(is_steep, (slope - 1) / (slope + 1), slope)
    square = small * small
    return where(is_steep, math.pi / 4, 0) + (small + small * square * polynomial(_ARCTANGENT_FROM_CUBE, square))


def atan2(y: Double, x: Double) -> Double:
    is_steep = abs(y) > abs(x)
    short, long = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    # Two zeros, or two infinities, have no quotient.
    angle = _arctangent_up_to_one(where(short.equals(long), where(long > 0, 1, 0), short / long))
    angle = where(is_steep, math.pi / 2 - angle, angle)
    return where(x.has_sign(), math.pi - angle, angle).with_sign_of(y)


def atan(x: Double) -> Double:
    return atan2(x, Double.of(1))


def _other_leg(x: Double) -> Double:
    return ((1 - x) * (1 + x)).sqrt()


def asin(x: Double) -> Double:
    return atan2(x, _other_leg(x))


def acos(x: Double) -> Double:
    return atan2(_other_leg(x), x)
