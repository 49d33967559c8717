"""These operators work on each element by itself."""

import numpy as np

from runtime_tests.random_operators.draw import code_of, drawing

_DOMAINS = {"Acos": (-1.1, 1.1), "Asin": (-1.1, 1.1), "Atanh": (-0.99, 0.99), "Acosh": (0.9, 9), "Tan": (-1.4, 1.4)}
_DOMAINS |= {"Log": (-0.5, 9), "Sqrt": (-0.5, 9)}


def _broadcasting(draw, count):
    shape = draw.shape()
    return draw.random.sample([draw.pick(shape, draw.broadcastable(shape)) for _ in range(count - 1)] + [shape], count)


def _pair(draw):
    shape = draw.shape()
    return draw.broadcastable(shape), draw.broadcastable(shape)


@drawing("Abs Neg Not BitwiseNot Identity IsNaN IsInf Relu Exp Sin Cos Sinh Cosh Atan Asinh Tanh Erf Reciprocal")
@drawing("Sigmoid Softplus Softsign HardSwish Mish")
def plain(draw):
    draw.flags("detect_negative detect_positive")
    return [draw.data(draw.spiced(draw.values(draw.shape(), draw.dtype())))]


@drawing("Sign")
def sign(draw):
    # ONNX Runtime's sign of NaN depends on the type.
    return [draw.data(draw.spiced(draw.values(draw.shape(), draw.dtype()), (np.inf, -np.inf, 0)))]


@drawing(" ".join(_DOMAINS))
def restricted(draw):
    return [draw.data(draw.spiced(draw.between(draw.shape(), draw.dtype(), *_DOMAINS[draw.op])))]


@drawing("Ceil Floor Round")
def rounding(draw):
    return [draw.data(draw.spiced(draw.small(draw.shape(), draw.dtype(), 3), (-2.5, -0.5, 0.5, 1.5, 2, np.nan, 1e4)))]


@drawing("Elu Celu Selu LeakyRelu ThresholdedRelu HardSigmoid Swish Gelu Shrink")
def activation(draw):
    draw.maybe(alpha=draw.real(0.1, 2), beta=draw.real(0.1, 0.9), gamma=draw.real(0.5, 2))
    draw.maybe(approximate=draw.pick("none", "tanh"), lambd=draw.real(1, 3), bias=draw.real(0, 1))
    if draw.attributes.get("approximate") == "tanh" or draw.op == "Shrink":
        draw.tolerance = 1e-7  # ONNX Runtime computes part of these in f32, even for f64.
    return [draw.data(draw.small(draw.shape(), draw.dtype(), draw.pick(1, 2, 30)))]


@drawing("Add Sub Mul")
def arithmetic(draw):
    dtype = draw.dtype()
    # Only unsigned integers are sure to wrap around.
    make = draw.values if dtype.kind == "u" else draw.small
    return [draw.data(draw.spiced(make(shape, dtype))) for shape in _pair(draw)]


@drawing("And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Less LessOrEqual Greater GreaterOrEqual")
def logic(draw):
    dtype = draw.dtype()
    return [draw.data(draw.spiced(draw.tied(shape, dtype))) for shape in _pair(draw)]


@drawing("Div Mod")
def division(draw):
    dtype, (left, right) = draw.dtype(), _pair(draw)
    if dtype.kind == "f" and draw.opset < 28:
        draw.set(fmod=1)
    else:
        draw.flags("fmod")
    # ONNX Runtime takes the C remainder in doubles, which loses the low bits of large integers.
    make = draw.small if dtype.itemsize == 8 and draw.attributes.get("fmod") else draw.values
    divisor = make(right, dtype)
    return [draw.data(make(left, dtype)), draw.data(np.where(divisor == 0, dtype.type(3), divisor))]


@drawing("Pow")
def power(draw):
    base_type, (left, right) = draw.dtype(), _pair(draw)
    exponent_type = draw.dtype(1) if draw.opset >= 12 and draw.chance() else base_type
    if base_type.kind == "f" and exponent_type.kind == "f" and draw.chance():
        exponent = draw.pick(draw.small(right, exponent_type), np.array(draw.pick(0.5, -0.5, 1.5), exponent_type))
        return [draw.data(draw.between(left, base_type, 0.1, 3)), draw.data(exponent)]
    lowest = -2 if base_type.kind == "f" and exponent_type.kind != "u" else 0
    exponent = draw.between(draw.pick(right, []), np.int8, lowest, 4).astype(exponent_type)
    return [draw.data(draw.small(left, base_type)), draw.data(exponent)]


@drawing("BitShift")
def bit_shift(draw):
    dtype, (left, right) = draw.dtype(), _pair(draw)
    draw.set(direction=draw.pick("LEFT", "RIGHT"))
    # Opset 28 is the first to define a shift by the width or more.
    beyond = 3 * (draw.opset >= 28)
    amounts = draw.between(right, dtype, -beyond, dtype.itemsize * 8 - 1 + beyond)
    return [draw.data(draw.values(left, dtype)), draw.data(amounts)]


@drawing("Max Min Sum Mean")
def variadic(draw):
    dtype = draw.dtype()
    return [draw.data(draw.spiced(draw.values(shape, dtype))) for shape in _broadcasting(draw, draw.integer(1, 4))]


@drawing("Where")
def where(draw):
    dtypes = [np.bool_, *[draw.dtype(1)] * 2]
    return [draw.data(draw.spiced(draw.values(*pair))) for pair in zip(_broadcasting(draw, 3), dtypes, strict=True)]


@drawing("PRelu")
def parametric_relu(draw):
    dtype, shape = draw.dtype(), draw.shape()
    return [draw.data(draw.small(shape, dtype)), draw.weight(draw.small(draw.broadcastable(shape), dtype))]


@drawing("Clip")
def clip(draw):
    dtype = draw.dtype()
    data, bounds = draw.data(draw.values(draw.shape(), dtype)), np.sort(draw.values([2], dtype))
    if draw.has("min"):
        draw.maybe(min=float(bounds[0]), max=float(bounds[1]))
        return [data]
    return [data, *(draw.optional(draw.weight, bound) for bound in (bounds[::-1] if draw.chance(0.1) else bounds))]


@drawing("Dropout")
def dropout(draw):
    data = draw.data(draw.small(draw.shape(), draw.dtype()))
    # Before opset 12 the mask is not defined outside training.
    draw.optional_outputs(int(draw.opset >= 12))
    ratio = draw.optional(draw.moved, "ratio", draw.real(0, 0.9), np.float32)
    return [data, ratio, draw.optional(np.array, False) if draw.opset >= 12 else None]


@drawing("Cast CastLike")
def cast(draw):
    source, target, shape = draw.dtype(), draw.dtype(None), draw.shape()
    if source.kind == "f" and target.kind in "iu":
        limits = np.iinfo(target)
        highest = min(limits.max, float(np.finfo(source).max), draw.pick(9, np.inf)) * 0.99
        values = draw.between(shape, source, -highest * (limits.min < 0), highest)
    else:
        values = draw.spiced(draw.values(shape, source))
    draw.set(to=code_of(target))
    return [draw.data(values), draw.data(draw.small(draw.shape(), target)) if draw.op == "CastLike" else None]


@drawing("BitCast")
def bit_cast(draw):
    source = draw.dtype(kinds="fiu")
    target = np.dtype(f"{draw.pick(*'iuf'[: 2 + (source.itemsize > 1)])}{source.itemsize}")
    draw.set(to=code_of(target))
    return [draw.data(draw.values(draw.shape(), source))]
