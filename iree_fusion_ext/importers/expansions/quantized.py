"""Operators on quantized tensors, as float ones between a dequantization and a quantization.

`narrow-products` takes that form back to integers, so both of ONNX Runtime's formats get the same kernels.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import expands
from iree_fusion_ext.importers.ops import MICROSOFT, Ops, Value, array_of, expect, rank


def dequantized(op: Ops, x: Value, scale: Value, zero: Value | None, axis: int = 1) -> Value:
    return op.DequantizeLinear(x, scale, zero, axis=axis)


def _requantized(op: Ops, x: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return op.QuantizeLinear(x, scale, zero or np.zeros((), like.dtype.numpy()))


def _bias(op: Ops, sums: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
    arrays = [array_of(each) for each in (sums, x_scale, w_scale)]
    if all(each is not None for each in arrays):
        return op.constant(arrays[0].astype(np.float32) * (arrays[1] * arrays[2]))  # type: ignore[union-attr,operator]
    return sums and op.Mul(op.cast(sums, x_scale.dtype), op.Mul(x_scale, w_scale))


@expands("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
def standard_twin(op: Ops, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    result = op.make(op.node.op_type, [x, scale, zero], {"axis": axis})[0]
    expect(result.dtype is not None, f"its type needs a later operator set than {op.opset}")
    return result


@expands("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(op: Ops, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, *zero = inputs
    operands = [dequantized(op, a, a_scale, a_zero), dequantized(op, b, b_scale, b_zero)]
    result = op.make(op.node.op_type.removeprefix("QLinear"), operands, {})[0]
    return _requantized(op, result, scale, zero[0] if zero else None, a)


@expands("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def unary(
    op: Ops,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Value:
    data, last = dequantized(op, x, x_scale, x_zero), rank(x) - 1
    data = op.Transpose(data, perm=[0, last, *range(1, last)]) if channels_last else data
    result = op.make(op.node.op_type.removeprefix("QLinear"), [data], attributes)[0]
    result = op.Transpose(result, perm=[0, *range(2, last + 1), 1]) if channels_last else result
    return _requantized(op, result, scale, zero, x)


@expands("QLinearSoftmax", domain=MICROSOFT)
def softmax(
    op: Ops, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value, *, opset: int, axis: int = -1
) -> Value:
    data = dequantized(op, x, x_scale, x_zero)
    if opset >= 13:
        return _requantized(op, op.Softmax(data, axis=axis), scale, zero, x)
    return _requantized(op, op.reshape(op.Softmax(op.Flatten(data, axis=axis)), op.sizes(x)), scale, zero, x)


@expands("QLinearConcat", domain=MICROSOFT)
def concat(op: Ops, scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    parts = (dequantized(op, *triples[first : first + 3]) for first in range(0, len(triples), 3))
    return op.QuantizeLinear(op.Concat(*parts, axis=axis), scale, zero)


@expands("QLinearWhere", domain=MICROSOFT)
def where(op: Ops, test: Value, *inputs: Value) -> Value:
    return op.QuantizeLinear(op.Where(test, dequantized(op, *inputs[:3]), dequantized(op, *inputs[3:6])), *inputs[6:])


@expands("QLinearConv")
def conv(op: Ops, *inputs: Value, **attributes: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *sums = inputs
    operands = dequantized(op, x, x_scale, x_zero), dequantized(op, w, w_scale, w_zero, axis=0)
    bias = _bias(op, sums[0] if sums else None, x_scale, w_scale)
    return op.QuantizeLinear(op.Conv(*operands, bias, **attributes), scale, zero)


@expands("QLinearMatMul")
def matmul(op: Ops, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    expect(all(rank(each) < 2 for each in (a_scale, b_scale, scale)), "a scale has several axes")
    a_scale, b_scale, scale = (op.cast(each, DataType.FLOAT) for each in (a_scale, b_scale, scale))
    operands = (
        dequantized(op, a, a_scale, a_zero, max(0, rank(a) - 2)),
        dequantized(op, b, b_scale, b_zero, rank(b) - 1),
    )
    return op.QuantizeLinear(op.MatMul(*operands), scale, zero, axis=max(0, rank(a) - 2))


@expands("QGemm", domain=MICROSOFT)
def gemm(
    op: Ops,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    sums: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    operands = dequantized(op, a, a_scale, a_zero), dequantized(op, b, b_scale, b_zero, axis=1 - transB)
    bias = _bias(op, sums, a_scale, b_scale)
    result = op.Gemm(*operands, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return result if scale is None else _requantized(op, result, scale, zero, a)


@expands("MatMulIntegerToFloat", domain=MICROSOFT)
def integer_product(
    op: Ops,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = op.cast(op.MatMulInteger(a, b, a_zero, b_zero), a_scale.dtype)
    return op.added(op.Mul(sums, op.Mul(a_scale, b_scale)), bias)


@expands("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_product(
    op: Ops, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    outputs = [op.value(DataType.UINT8, a.shape), op.value(DataType.FLOAT, []), op.value(DataType.UINT8, [])]
    data, scale, zero = op.make("DynamicQuantizeLinear", [a], {}, outputs)
    return integer_product(op, data, b, scale, b_scale, zero, b_zero, bias)
