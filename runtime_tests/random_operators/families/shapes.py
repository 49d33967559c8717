"""These operators change or read a shape, or make a tensor from one."""

import math

import numpy as np
from onnx import numpy_helper

from runtime_tests.random_operators.draw import code_of, drawing, int64


def _data(draw, shape):
    return draw.data(draw.values(shape, draw.dtype()))


@drawing("Shape Size")
def measure(draw):
    draw.maybe(start=draw.integer(-5, 3), end=draw.integer(-3, 5))
    return [_data(draw, draw.shape())]


@drawing("Reshape")
def reshape(draw):
    shape = draw.shape()
    factors = draw.random.sample(shape, len(shape)) if draw.chance() else shape
    cuts = sorted(draw.integer(0, len(shape)) for _ in range(draw.integer(0, 3)))
    target = [math.prod(factors[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    if not draw.flag("allowzero"):
        target = [0 if shape[axis : axis + 1] == [size] and draw.chance() else size for axis, size in enumerate(target)]
    if draw.chance():
        target[draw.axis(len(target))] = -1
    return [_data(draw, shape), int64([] if math.prod(shape) == 1 and draw.chance() else target)]


@drawing("Flatten")
def flatten(draw):
    shape = draw.shape()
    draw.maybe(axis=draw.integer(-len(shape) * (draw.opset >= 11), len(shape)))
    return [_data(draw, shape)]


@drawing("Squeeze")
def squeeze(draw):
    shape = draw.shape(1, 5)
    axes = draw.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    if draw.chance(0.8):
        return [_data(draw, shape), draw.moved("axes", axes)]
    # Without axes, the rank of the result would depend on the dynamic sizes.
    return [draw.data(draw.values(shape, draw.dtype()), static=range(len(shape)))]


@drawing("Unsqueeze")
def unsqueeze(draw):
    rank = draw.integer(1, 5)
    axes = draw.axes(rank)
    return [_data(draw, draw.sizes(rank - len(axes))), draw.moved("axes", axes)]


@drawing("Expand")
def expand(draw):
    shape = draw.shape()
    return [_data(draw, draw.broadcastable(shape)), int64(draw.broadcastable(shape))]


@drawing("Constant")
def constant(draw):
    forms = {"value_int": draw.integer(-9, 9), "value_ints": draw.shape(1), "value_float": draw.real(-9, 9)}
    forms["value_floats"] = [draw.real(-9, 9) for _ in draw.shape(1)]
    if draw.opset >= 12 and draw.chance():
        draw.set(**dict([draw.pick(*forms.items())]))
    else:
        draw.set(value=numpy_helper.from_array(draw.spiced(draw.values(draw.shape(), draw.dtype(None)))))
    return []


@drawing("ConstantOfShape")
def constant_of_shape(draw):
    draw.maybe(value=numpy_helper.from_array(draw.spiced(draw.values([1], draw.dtype(None)))))
    return [int64(draw.shape())]


@drawing("EyeLike")
def eye(draw):
    draw.maybe(k=draw.integer(-4, 4), dtype=code_of(draw.dtype(None)))
    return [_data(draw, draw.sizes(2))]


@drawing("Range")
def sequence_of_numbers(draw):
    dtype, start, step = draw.dtype(), draw.integer(-20, 20), draw.pick(-5, -2, -1, 1, 1, 3, 7)
    limit = start + step * draw.integer(-1, 9) + draw.integer(0, 2)
    # Quarters are exact, so that the length does not hang on a rounding.
    unit = 0.25 if dtype.kind == "f" else 1
    return [draw.pick(draw.weight, draw.data)(np.array(number * unit, dtype)) for number in (start, limit, step)]
