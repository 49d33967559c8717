"""Operations that have one right answer: remainders, and rounding to whole numbers and to 16 bits."""

from __future__ import annotations

import math

from iree_fusion_ext.ir.bindings import Type, mlir
from iree_fusion_ext.ir.scalars import Apply, Scalar, apply, number
from iree_fusion_ext.workarounds.doubles.values import EXPONENT_BIAS, FRACTION_BITS, Double, Word, where, word_where

_EXPONENT_BITS = 11
# A quotient of up to 2^54 that is computed in doubles is off by less than this.
_QUOTIENT_ERROR = 32


def ceil(x: Double) -> Double:
    return -(-x).floor()


def trunc(x: Double) -> Double:
    # LLVM would turn the floor of the magnitude, with the sign put back, into the call that does not link.
    return where(x.has_sign(), ceil(x), x.floor())


def _decomposed(x: Double) -> tuple[Word, Word]:
    """The mantissa as a whole number, and the biased exponent."""
    bits = abs(x).bits()
    exponent = word_where((bits >> FRACTION_BITS).equals(0), 1, bits >> FRACTION_BITS)
    return bits - (exponent - 1 << FRACTION_BITS), exponent


def _product_modulo(a: Word, b: Word, modulus: Word) -> Word:
    """The product overflows, but its difference from a nearby multiple of the modulus does not."""
    quotient = (a.to_double() * b.to_double() / modulus.to_double()).to_word() - _QUOTIENT_ERROR
    return (a * b - quotient * modulus) % modulus


def remainder(x: Double, y: Double) -> Double:
    """C's `fmod`. The power of two between the exponents is taken modulo the divisor, by repeated squaring."""
    (dividend, high_exponent), (divisor, low_exponent) = _decomposed(x), _decomposed(y)
    modulus = word_where(divisor.equals(0), 1, divisor)
    distance, power = high_exponent - low_exponent, Word.of(1)
    for position in reversed(range(_EXPONENT_BITS)):
        power = _product_modulo(power, power << (distance >> position & 1), modulus)
    rest = _product_modulo(dividend, power, modulus).to_double()
    rest = rest.scaled(low_exponent.to_double() - (EXPONENT_BIAS + FRACTION_BITS)).with_sign_of(x)
    return where((abs(x) < math.inf) & (abs(y) > 0), where(abs(x) < abs(y), x, rest), math.nan)


def to_half(x: Double, half: Type) -> Scalar:
    """Goes through an f32 whose last bit is set if it is inexact, so that only the second step rounds."""
    single, word = mlir.F32Type.get(), mlir.IntegerType.get_signless(32)
    nearest = Apply("arith.truncf", (x.node,), single)
    rounded = abs(Double(Apply("arith.extf", (nearest,), x.node.type)))
    bits, one = Apply("arith.bitcast", (nearest,), word), number(1, word)
    toward_zero = apply("arith.select", (rounded > abs(x)).node, apply("arith.subi", bits, one), bits)
    is_inexact = (rounded > abs(x)) | (rounded < abs(x))
    odd = apply("arith.select", is_inexact.node, apply("arith.ori", toward_zero, one), bits)
    return Apply("arith.truncf", (Apply("arith.bitcast", (odd,), single),), half)
