"""These standard operators make, read or multiply quantized integers."""

import math

import numpy as np

from runtime_tests.random_operators.draw import code_of, drawing
from runtime_tests.random_operators.families.products import matmul_shapes
from runtime_tests.random_operators.families.windows import convolution_shapes


def byte_types(draw):
    """Gives the types of data and of weights, in a combination that ONNX Runtime has."""
    return draw.pick(("u1", "u1"), ("u1", "i1"), ("i1", "i1"))


def byte_weights(draw, shape, dtype):
    """Signed weights have seven bits, since ONNX Runtime's sums of two products saturate on some processors."""
    return draw.between(shape, dtype, -64, 63) if np.dtype(dtype).kind == "i" else draw.wide(shape, dtype)


def scale(draw, shape=(), size=1, dtype=np.float32):
    return draw.weight(draw.between(shape, dtype, 0.01 * size, 0.04 * size))


def zero_point(draw, dtype, shape=()):
    middle = 0 if np.dtype(dtype).kind == "i" else np.iinfo(dtype).max // 2
    return draw.weight(draw.between(shape, dtype, middle - 30, middle + 30))


def quantized(draw, shape, dtype, static=()):
    return [draw.data(draw.wide(shape, dtype), static), scale(draw), zero_point(draw, dtype)]


def _granularity(draw, shape):
    """Gives the shape of the scales: one for the tensor, one for each slice, or one for each block."""
    if not shape or not draw.has("axis") or draw.chance(0.3):
        return []
    axis = draw.option("axis", draw.axis(len(shape)), 1) % len(shape)
    if not draw.has("block_size") or draw.chance():
        return [shape[axis]]
    block = draw.integer(2, 4)
    draw.set(block_size=block)
    return [math.ceil(size / block) if position == axis else size for position, size in enumerate(shape)]


@drawing("QuantizeLinear")
def quantize(draw):
    source, target, shape = draw.dtype(kinds="f"), draw.dtype(None), draw.shape()
    scales, draw.steps = _granularity(draw, shape), 1
    data = draw.data(draw.small(shape, source, draw.pick(1, 5)), range(len(shape)) if len(scales) > 1 else ())
    if draw.chance(0.7):
        return [data, scale(draw, scales, dtype=source), zero_point(draw, target, scales)]
    draw.maybe(output_dtype=code_of(target))
    return [data, scale(draw, scales, dtype=source)]


@drawing("DequantizeLinear")
def dequantize(draw):
    source, shape = draw.dtype(), draw.shape()
    scales = _granularity(draw, shape)
    make = draw.small if source == np.int32 else draw.wide
    data = draw.data(make(shape, source), range(len(shape)) if len(scales) > 1 else ())
    zero = None if source == np.int32 else draw.optional(zero_point, draw, source, scales)
    return [data, scale(draw, scales, dtype=draw.dtype(1)), zero]


@drawing("DynamicQuantizeLinear")
def dynamic_quantize(draw):
    draw.outputs, draw.steps = [True] * 3, 1
    low, high = draw.pick((-30, 50), (10, 90), (-70, -10))
    return [draw.data(draw.between(draw.shape(), np.float32, low, high))]


@drawing("MatMulInteger")
def integer_matmul(draw):
    (data_type, weight_type), (left, right) = byte_types(draw), matmul_shapes(draw)
    operands = [draw.data(draw.wide(left, data_type)), draw.data(byte_weights(draw, right, weight_type))]
    columns = right[1:] if len(right) == 2 and draw.chance() else []
    return [
        *operands,
        draw.optional(zero_point, draw, data_type),
        draw.optional(zero_point, draw, weight_type, columns),
    ]


@drawing("ConvInteger")
def integer_convolution(draw):
    types, (_, image, filters) = byte_types(draw), convolution_shapes(draw)
    operands = [draw.data(draw.wide(image, types[0]), [1]), draw.weight(byte_weights(draw, filters, types[1]))]
    return [*operands, *(draw.optional(zero_point, draw, dtype) for dtype in types)]


@drawing("QLinearMatMul")
def quantized_matmul(draw):
    (data_type, weight_type), (left, right), draw.steps = byte_types(draw), matmul_shapes(draw), 1
    columns = right[1:] if len(right) == 2 and draw.chance() else []
    data, weights = quantized(draw, left, data_type), draw.weight(byte_weights(draw, right, weight_type))
    weights = [weights, scale(draw, columns), zero_point(draw, weight_type, columns)]
    return [*data, *weights, scale(draw, size=6), zero_point(draw, data_type)]


@drawing("QLinearConv")
def quantized_convolution(draw):
    (data_type, weight_type), (_, image, filters), draw.steps = byte_types(draw), convolution_shapes(draw), 1
    data, weights = quantized(draw, image, data_type, [1]), draw.weight(byte_weights(draw, filters, weight_type))
    weights = [weights, scale(draw, draw.pick([], filters[:1])), zero_point(draw, weight_type)]
    bias = draw.optional(draw.weight, draw.between(filters[:1], np.int32, -5000, 5000))
    return [*data, *weights, scale(draw, size=10), zero_point(draw, data_type), bias]
