"""Arithmetic, logic, the elementary functions and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from math import inf, log, nan

import ml_dtypes
import numpy as np

from iree_fusion_ext.frontends.onnx.operands import array_of, dtype_of, one_of
from iree_fusion_ext.frontends.onnx.registry import computes, keeps_types, this_node, widened
from iree_fusion_ext.frontends.tensors import views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, FLOAT64, INT64, is_float, is_signed
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.tensor import Tensor, elementwise, full

_MATH = ("Acos", "Asin", "Atan", "Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sin", "Sqrt", "Tan")
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: operator.methodcaller("math", name.lower()) for name in (*_MATH, "Tanh")},
    "Abs": abs,
    "Neg": operator.neg,
    "Not": operator.invert,
    "BitwiseNot": operator.invert,
    "IsNaN": Tensor.is_nan,
    "Reciprocal": lambda x: 1 / x,
    "Round": lambda x: x.math("roundeven"),
    "Sign": lambda x: x.is_nan().where(x, (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)),
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul")},
    **{
        prefix + name: getattr(operator, f"__{name.lower()}__")
        for name in ("And", "Or", "Xor")
        for prefix in ("", "Bitwise")
    },
    "Div": operator.truediv,
    "Equal": Tensor.equals,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}
_VARIADIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Max": Tensor.maximum,
    "Min": Tensor.minimum,
    "Sum": operator.add,
}
# Past this, the square of a number hides a one that is added to it.
_LARGE = 2.0**27
_MAX_MULTIPLIED_POWER = 8


@computes(*_UNARY)
def unary(x: Tensor) -> Tensor:
    if this_node().op_type == "Erf" and not is_float(x.dtype):
        return x.cast(FLOAT32).math("erf").cast(x.dtype)
    return _UNARY[this_node().op_type](x)


@computes(*_BINARY)
def binary(a: Tensor, b: Tensor) -> Tensor:
    return _BINARY[this_node().op_type](a, b)


@computes(*_VARIADIC)
def variadic(*operands: Tensor) -> Tensor:
    return reduce(_VARIADIC[this_node().op_type], operands)


@computes("Mean")
def mean(*operands: Tensor) -> Tensor:
    return reduce(operator.add, operands) / len(operands)


@keeps_types("Where")
def where(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return condition.where(then, otherwise)


@computes("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.equals(inf) & bool(detect_positive)) | (x.equals(-inf) & bool(detect_negative))


def _with_sign_of(x: Tensor, magnitude: Tensor) -> Tensor:
    return x.apply("copysign", magnitude, x)


def _half_exp(x: Tensor) -> Tensor:
    """`exp(x) / 2`, which is finite a little further than `exp(x)`."""
    root = (x * 0.5).math("exp")
    return root * 0.5 * root


@computes("Sinh")
def sinh(x: Tensor) -> Tensor:
    grown = abs(x).math("expm1")
    return _with_sign_of(x, (abs(x) < 20).where((grown + grown / (grown + 1)) * 0.5, _half_exp(abs(x))))


@computes("Cosh")
def cosh(x: Tensor) -> Tensor:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@computes("Asinh")
def asinh(x: Tensor) -> Tensor:
    near = (abs(x) + x * x / ((x * x + 1).math("sqrt") + 1)).math("log1p")
    return _with_sign_of(x, (abs(x) < _LARGE).where(near, abs(x).math("log") + log(2)))


@computes("Acosh")
def acosh(x: Tensor) -> Tensor:
    near = (x - 1 + ((x - 1) * (x + 1)).math("sqrt")).math("log1p")
    return (x < 1).where(nan, (x < _LARGE).where(near, x.math("log") + log(2)))


@computes("Atanh")
def atanh(x: Tensor) -> Tensor:
    return (x.math("log1p") - (-x).math("log1p")) * 0.5


@computes("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.apply("rem", a, b) if fmod else a % b


@keeps_types("BitShift")
def shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    """A count that is negative, or as large as the width, shifts every bit out."""
    last = 8 * x.dtype.itemsize - 1
    is_outside = (count < 0) | (count > last)
    if one_of(direction, "direction", "LEFT", "RIGHT") == "RIGHT" and is_signed(x.dtype):
        return x >> is_outside.where(last, count)
    return is_outside.where(0, x << (count & last) if direction == "LEFT" else x >> (count & last))


@computes("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    exponent = array_of(y)
    if exponent is not None and exponent.size == 1 and (known := _to_constant_power(x, exponent.item())) is not None:
        return views.reshape(known, [*[1] * (y.rank - x.rank), *x.shape])
    if is_float(x.dtype):
        return elementwise(_float_power, x, y.cast(x.dtype))
    if is_float(y.dtype):
        return elementwise(_rounded_power, x.cast(FLOAT64), y.cast(FLOAT64)).cast(x.dtype)
    return elementwise(_integer_power, x, y.cast(INT64))


def _to_constant_power(x: Tensor, exponent: float) -> Tensor | None:
    if is_float(x.dtype) and abs(exponent) == 0.5:
        return x.math("sqrt") if exponent > 0 else 1 / x.math("sqrt")
    if not (
        abs(exponent) <= _MAX_MULTIPLIED_POWER and exponent == int(exponent) and (exponent >= 0 or is_float(x.dtype))
    ):
        return None
    product = reduce(operator.mul, [x] * abs(int(exponent))) if exponent else full(x.shape, 1, x.dtype)
    return product if exponent >= 0 else 1 / product


def _float_power(x: Element, y: Element) -> Element:
    """Back ends compute a power through the logarithm, so the sign and the ends of the range are settled here."""
    magnitude = (y.equals(0) | abs(x).equals(1)).where(1, x.apply("powf", abs(x), y))
    is_whole = y.math("floor").equals(y)
    is_odd = is_whole & ~(y * 0.5).math("floor").equals(y * 0.5)
    signed = is_odd.where(x.apply("copysign", magnitude, x), magnitude)
    return ((x < 0) & (x > -inf) & ~is_whole).where(nan, signed)


def _rounded_power(x: Element, y: Element) -> Element:
    """A power of an integer that is a whole number must not be truncated to the one below."""
    result = _float_power(x, y)
    nearest = result.math("roundeven")
    return (abs(result - nearest) <= abs(result) * 1e-13).where(nearest, result)


def _integer_power(x: Element, y: Element) -> Element:
    """By squaring. An exponent past 63 overflows unless the base is 0, 1 or -1, and then only its parity counts."""
    count, result, square = abs(y).minimum((y & 1) + 62), Element.of(1, x.dtype), x
    for bit in range(6):
        result, square = (count & 1 << bit).equals(0).where(result, result * square), square * square
    return ((y < 0) & ~abs(x).equals(1)).where(0, result)


@keeps_types("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, dtype_of(to), saturate)


@keeps_types("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype, saturate)


def converted(x: Tensor, dtype: np.dtype, saturate: int = 1) -> Tensor:
    """`saturate` concerns only floats of eight bits, and `round_mode` only the one that has no mantissa."""
    expect(dtype != ml_dtypes.float8_e8m0fnu or x.dtype == dtype, f"it rounds to {dtype}")
    if saturate and is_float(dtype) and dtype.itemsize == 1 and x.dtype != dtype:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = x.cast(FLOAT32).clamp(-largest, largest)
    return x.cast(dtype) if is_float(dtype) else widened(x).cast(dtype)


@keeps_types("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    return elementwise(lambda element: element.bitcast(dtype_of(to)), x)
