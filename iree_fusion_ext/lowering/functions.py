"""`exp` and `erf` for f32 in about half the instructions of IREE's expansions, within a few units in the last place.

The coefficients are least-squares fits of the relative error, reweighted towards the minimax solution.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.scalars import Apply, Scalar, apply, compare_floats, number
from iree_fusion_ext.target.instructions import SCALE

# erf(x) = x * P(x^2) / Q(x^2). Past the limit it rounds to 1.
_ERF_LIMIT = 4.0
_ERF_P = (1.12837915, 0.190783315, 0.052790214, 0.00377958675, 0.000284808042, 2.0419736e-06)
_ERF_Q = (1.0, 0.50241003, 0.114257306, 0.0149973915, 0.00116520722, 3.80040757e-05)

# exp(x) = 2^n * P(r), where x = n * log(2) + r. Past the limits it rounds to 0 and to infinity.
_EXP_LIMITS = (-104.0, 89.0)
_EXP_P = (1.0, 1.0, 0.499999886, 0.166665182, 0.0416695375, 0.00836894493, 0.00137513142)
_LOG2_E = 1.4426950408889634
# The first part has few enough bits for its product with n to be exact.
_LOG_2_PARTS = (0.693359375, -2.12194440e-4)
# Adding this rounds to an integer, and leaves it in the low bits.
_ROUNDER = 1.5 * 2**23


def expanded(node: Scalar, can_scale: bool) -> Scalar:
    if isinstance(node, Apply) and node.name in ("math.exp", "math.erf") and str(node.type) == "f32":
        return _exp(node.arguments[0], can_scale) if node.name == "math.exp" else _erf(node.arguments[0])
    return node


def _fma(a: Scalar, b: Scalar | float, c: Scalar | float) -> Scalar:
    b, c = (term if isinstance(term, Scalar) else number(term, a.type) for term in (b, c))
    # Fused on a CPU that can, and then everywhere, so that each copy of a value rounds alike.
    return apply("fma", a, b, c)


def _polynomial(coefficients: Sequence[float], x: Scalar) -> Scalar:
    leading: Scalar = number(coefficients[-1], x.type)
    return reduce(lambda held, coefficient: _fma(held, x, coefficient), reversed(coefficients[:-1]), leading)


def _where(x: Scalar, predicate: str, limit: float, then: float, otherwise: Scalar) -> Scalar:
    """NaN fails every test, and so passes through."""
    test = compare_floats(predicate, x, number(limit, x.type))
    return apply("arith.select", test, number(then, x.type), otherwise)


def _clamped(x: Scalar, low: float, high: float) -> Scalar:
    above = _where(x, "olt", low, low, x)
    return _where(above, "ogt", high, high, above)


def _erf(x: Scalar) -> Scalar:
    square = apply("arith.mulf", x, x)
    ratio = apply("arith.divf", apply("arith.mulf", x, _polynomial(_ERF_P, square)), _polynomial(_ERF_Q, square))
    near = _clamped(ratio, -1, 1)
    return _where(x, "oge", _ERF_LIMIT, 1, _where(x, "ole", -_ERF_LIMIT, -1, near))


def _exp(x: Scalar, can_scale: bool) -> Scalar:
    word = mlir.IntegerType.get_signless(32)
    near = _clamped(x, *_EXP_LIMITS)
    rounded = _fma(near, _LOG2_E, _ROUNDER)
    n = apply("arith.subf", rounded, number(_ROUNDER, x.type))
    rest = reduce(lambda held, part: _fma(n, -part, held), _LOG_2_PARTS, near)
    if can_scale:
        return apply(SCALE.name, _polynomial(_EXP_P, rest), n)
    # 2^n comes in two factors, since at either end of the range it is no normal number itself.
    bits = Apply("arith.bitcast", (rounded,), word)
    half = apply("arith.shrsi", bits, number(1, word))

    def times_power(value: Scalar, exponent: Scalar) -> Scalar:
        power = apply("arith.addi", apply("arith.shli", exponent, number(23, word)), number(127 << 23, word))
        return apply("arith.mulf", value, Apply("arith.bitcast", (power,), x.type))

    return times_power(times_power(_polynomial(_EXP_P, rest), half), apply("arith.subi", bits, half))
