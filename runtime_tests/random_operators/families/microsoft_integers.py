"""These are ONNX Runtime's own operators on quantized integers."""

import math

import numpy as np

from runtime_tests.random_operators.draw import drawing
from runtime_tests.random_operators.families.products import gemm_shapes
from runtime_tests.random_operators.families.quantization import byte_types, byte_weights, quantized, scale, zero_point
from runtime_tests.random_operators.families.windows import pooled_shape
from tests.onnx_models import MICROSOFT


def _result(draw, dtype, size=1):
    draw.steps = 1
    return [scale(draw, size=size), zero_point(draw, dtype)]


@drawing("QLinearAdd QLinearMul", MICROSOFT)
def arithmetic(draw):
    dtype, shape = draw.pick("u1", "i1"), draw.shape()
    left, right = (quantized(draw, draw.broadcastable(shape), dtype) for _ in range(2))
    return [*left, *right, *_result(draw, dtype, 2)]


@drawing("QLinearSigmoid QLinearLeakyRelu", MICROSOFT)
def activation(draw):
    dtype = draw.pick("u1", "i1")
    if draw.op == "QLinearLeakyRelu":
        draw.maybe(alpha=draw.real(0.1, 0.5))
    return [*quantized(draw, draw.shape(), dtype), *_result(draw, dtype, 0.5)]


@drawing("QLinearSoftmax", MICROSOFT)
def softmax(draw):
    dtype, shape, draw.steps = draw.pick("u1", "i1"), draw.shape(1), 1
    draw.set(opset=draw.pick(11, 13), axis=draw.axis(len(shape)))
    return [*quantized(draw, shape, dtype), np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)]


@drawing("QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT)
def pool(draw):
    dtype, shape = draw.pick("u1", "i1"), draw.shape(3, 5) if "Global" in draw.op else pooled_shape(draw)
    draw.attributes.pop("dilations", None)
    if draw.flag("channels_last"):
        shape.append(shape.pop(1))
    return [*quantized(draw, shape, dtype), *_result(draw, dtype)]


@drawing("QLinearConcat", MICROSOFT)
def concat(draw):
    dtype, shape = draw.pick("u1", "i1"), draw.shape(1)
    draw.set(axis=draw.axis(len(shape)))
    operands = _result(draw, dtype)
    for size in draw.shape(1, 3):
        shape[draw.attributes["axis"]] = size
        operands += quantized(draw, shape, dtype)
    return operands


@drawing("QLinearWhere", MICROSOFT)
def where(draw):
    dtype, shape = draw.pick("u1", "i1"), draw.shape(1)
    condition = draw.data(draw.small(shape, np.bool_))
    left, right = (draw.data(draw.wide(draw.broadcastable(shape), dtype)) for _ in range(2))
    # ONNX Runtime crashes if only some of the scales and zero points are constants.
    pairs = [(draw.between([], np.float32, 0.01, 0.04), draw.wide([], dtype)) for _ in range(3)]
    draw.steps = 1
    return [condition, left, *pairs[0], right, *pairs[1], *pairs[2]]


@drawing("QGemm", MICROSOFT)
def gemm(draw):
    (data_type, weight_type), (left, right, bias) = byte_types(draw), gemm_shapes(draw)
    draw.maybe(alpha=draw.real(0.5, 2))
    columns = draw.pick([], [right[0 if draw.attributes.get("transB") else 1]])
    data, weights = quantized(draw, left, data_type), draw.weight(byte_weights(draw, right, weight_type))
    weights = [weights, scale(draw, columns), zero_point(draw, weight_type, columns)]
    bias = draw.optional(draw.weight, draw.between(bias, np.int32, -5000, 5000))
    return [*data, *weights, bias, *(draw.optional(_result, draw, data_type, 6) or [])]


@drawing("MatMulIntegerToFloat DynamicQuantizeMatMul", MICROSOFT)
def matmul_to_floats(draw):
    (data_type, weight_type), (*shape, width) = byte_types(draw), draw.shape(3)
    is_dynamic, columns = draw.op == "DynamicQuantizeMatMul", draw.pick([], [width])
    data = draw.data(draw.small(shape, np.float32) if is_dynamic else draw.wide(shape, data_type), static=[-1])
    weights, scales = draw.weight(byte_weights(draw, [shape[-1], width], weight_type)), scale(draw, columns)
    zeros = draw.optional(zero_point, draw, weight_type, columns)
    bias = draw.optional(draw.weight, draw.small([width], np.float32))
    if is_dynamic:
        return [data, weights, scales, zeros, bias]
    return [data, weights, scale(draw), scales, draw.optional(zero_point, draw, data_type), zeros, bias]


@drawing("MatMulNBits", MICROSOFT)
def matmul_in_blocks(draw):
    dtype, bits, block, (*outer, columns) = draw.dtype(), draw.pick(2, 4, 4, 8), draw.pick(16, 32), draw.shape(2, 3)
    blocks = draw.integer(1, 3)
    inner = blocks * block - draw.pick(0, 0, 5)
    draw.set(K=inner, N=columns, bits=bits, block_size=block)
    return [
        draw.data(draw.small([*outer, inner], dtype), static=[-1]),
        draw.wide([columns, blocks, block * bits // 8], np.uint8),
        draw.between([columns, blocks], dtype, 0.01, 0.04),
        draw.optional(draw.wide, [columns, math.ceil(blocks * bits / 8)], np.uint8),
        None,
        draw.optional(draw.small, [columns], dtype),
    ]


@drawing("GatherBlockQuantized", MICROSOFT)
def gather_in_blocks(draw):
    bits, block, rows, blocks = draw.pick(4, 8), draw.pick(16, 32), draw.integer(5, 9), draw.integer(1, 4)
    draw.set(bits=bits, block_size=block, gather_axis=0, quantize_axis=1)
    return [
        draw.wide([rows, blocks * block * bits // 8], np.uint8),
        draw.data(draw.between(draw.shape(1, 2), draw.pick("i4", "i8"), 0, rows - 1)),
        draw.between([rows, blocks], draw.dtype(), 0.01, 0.04),
        draw.optional(draw.wide, [rows, math.ceil(blocks * bits / 8)], np.uint8),
    ]
