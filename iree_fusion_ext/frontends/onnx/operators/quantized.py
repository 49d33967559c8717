"""Operators on quantized tensors, as float ones between a dequantization and a quantization.

`narrow-products` takes that form back to integers, so both of ONNX Runtime's formats get the same kernels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from iree_fusion_ext.frontends.onnx.operands import added
from iree_fusion_ext.frontends.onnx.operators import activations, convolutions, pooling, products
from iree_fusion_ext.frontends.onnx.operators.quantization import (
    dequantized,
    matmul_integers,
    quantize,
    quantize_dynamically,
)
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, computes, this_node
from iree_fusion_ext.frontends.tensors import reductions, views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32
from iree_fusion_ext.frontends.tensors.tensor import Tensor, full

_UNARY: dict[str, Callable[..., Tensor]] = {
    "QLinearSigmoid": activations.sigmoid,
    "QLinearLeakyRelu": activations.leaky_relu,
    "QLinearAveragePool": pooling.average_of_whole_windows,
    "QLinearGlobalAveragePool": pooling.global_average_pool,
}


def _requantized(x: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return quantize(x, scale, zero or full([], 0, like.dtype))


def _bias(sums: Tensor | None, x_scale: Tensor, w_scale: Tensor) -> Tensor | None:
    return sums and sums.cast(FLOAT32) * (x_scale * w_scale)


@computes("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
) -> Tensor:
    left, right = dequantized(a, a_scale, a_zero).settled(), dequantized(b, b_scale, b_zero).settled()
    return _requantized(left + right if this_node().op_type == "QLinearAdd" else left * right, scale, zero, a)


@computes(*_UNARY, domain=MICROSOFT)
def unary(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Tensor:
    data = dequantized(x, x_scale, x_zero)
    result = _UNARY[this_node().op_type](views.move_axis(data, -1, 1) if channels_last else data, **attributes)
    return _requantized(views.move_axis(result, 1, -1) if channels_last else result, scale, zero, x)


@computes("QLinearSoftmax", domain=MICROSOFT)
def softmax(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor, *, opset: int, axis: int = -1
) -> Tensor:
    axes = [axis] if opset >= 13 else range(views.axis_in(axis, x.rank), x.rank)
    return _requantized(reductions.softmax(dequantized(x, x_scale, x_zero), axes), scale, zero, x)


@computes("QLinearConcat", domain=MICROSOFT)
def concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = list(map(dequantized, triples[::3], triples[1::3], triples[2::3]))
    return quantize(views.concat(parts, axis), scale, zero)


@computes("QLinearWhere", domain=MICROSOFT)
def where(condition: Tensor, *inputs: Tensor) -> Tensor:
    then, otherwise = map(dequantized, inputs[:6:3], inputs[1:6:3], inputs[2:6:3])
    return quantize(condition.where(then, otherwise), *inputs[6:])


@computes("QLinearConv")
def convolve(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    sums: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    operands = dequantized(x, x_scale, x_zero), dequantized(w, w_scale, w_zero, axis=0)
    return quantize(convolutions.convolve(*operands, _bias(sums, x_scale, w_scale), **attributes), scale, zero)


@computes("QLinearMatMul")
def matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    product = reductions.matmul(dequantized(a, a_scale, a_zero, axis=-2), dequantized(b, b_scale, b_zero, axis=-1))
    return quantize(product, scale, zero, axis=-2)


@computes("QGemm", domain=MICROSOFT)
def gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    sums: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    operands = dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero, axis=1 - transB)
    bias = _bias(sums, a_scale, b_scale)
    result = products.gemm(*operands, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return result if scale is None else _requantized(result, scale, zero, a)


@computes("MatMulIntegerToFloat", domain=MICROSOFT)
def scaled_product(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    return added(matmul_integers(a, b, a_zero, b_zero).cast(a_scale.dtype) * (a_scale * b_scale), bias)


@computes("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_product(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    data, scale, zero = quantize_dynamically(a)
    return scaled_product(data.stored(), b, scale, b_scale, zero, b_zero, bias)
