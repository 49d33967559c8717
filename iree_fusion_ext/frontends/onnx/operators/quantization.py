"""Conversions between floats and quantized numbers, and the products of integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from iree_fusion_ext.frontends.onnx.operands import dtype_of, given
from iree_fusion_ext.frontends.onnx.operators.convolutions import convolve
from iree_fusion_ext.frontends.onnx.operators.elementwise import converted
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, computes, keeps_types, widened
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import (
    FLOAT32,
    INT32,
    NIBBLES,
    UINT8,
    is_float,
    is_signed,
    limits_of,
    type_of,
)
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.reductions import matmul, reduced
from iree_fusion_ext.frontends.tensors.tensor import Constant, Stored, Tensor, count_of, full
from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr, Loop
from iree_fusion_ext.ir.maps import write_map


def in_blocks(x: Tensor, axis: int, block_size: int) -> Tensor:
    """`x` with the axis as two. The last block is filled up with zeros."""
    count = sizes.ceildiv(x.shape[axis], block_size)
    spare = sizes.require_natural(count * block_size - x.shape[axis])
    padded = views.pad(x, [], [spare, *[0] * (x.rank - axis - 1)])
    return views.reshape(padded, views.replaced(x.shape, axis, count, block_size))


def out_of_blocks(x: Tensor, axis: int, length: Expr) -> Tensor:
    whole = views.reshape(x, [*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]])
    return views.narrow(whole, axis, 0, length)


def _along(table: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, ready to broadcast against `x`, which is in blocks if there are any."""
    if count_of(table.shape) == 1:
        return views.reshape(table, [])
    if block_size:
        return views.unsqueeze(table, [axis + 1])
    return views.along(table, views.axis_in(axis, x.rank), x.rank) if table.rank == 1 else table


def less_zero(x: Tensor, zero: Tensor | None) -> Tensor:
    """The steps from the zero point, in a type that holds them all."""
    wide = FLOAT32 if is_float(x.dtype) or x.dtype in NIBBLES else INT32
    if zero is None or (isinstance(zero, Constant) and not zero.array.astype(FLOAT32).any()):
        return x.cast(wide)
    return x.cast(wide) - zero.cast(wide)


@keeps_types("DequantizeLinear")
@keeps_types("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    result = dtype_of(output_dtype) if output_dtype else scale.dtype
    return dequantized(x, scale, zero, axis, block_size).cast(result)


def dequantized(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block_size: int = 0) -> Tensor:
    """In f32."""
    expect(x.dtype not in NIBBLES or isinstance(x, Constant), "its four-bit integers must be constant")
    axis = views.axis_in(axis, x.rank) if block_size else axis
    steps = in_blocks(x, axis, block_size) if block_size else x
    shift = zero and given(zero) and _along(zero, steps, axis, block_size)
    values = less_zero(steps, shift).cast(FLOAT32) * _along(scale, steps, axis, block_size).cast(FLOAT32)
    return out_of_blocks(values, axis, x.shape[axis]) if block_size else values


@keeps_types("QuantizeLinear")
@keeps_types("QuantizeLinear", domain=MICROSOFT)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else UINT8
    axis, division = views.axis_in(axis, x.rank) if block_size else axis, dtype_of(precision) if precision else FLOAT32
    data = (in_blocks(x, axis, block_size) if block_size else x).cast(FLOAT32)
    scale, zero = (_along(table, data, axis, block_size) for table in (scale, zero or full([], 0, dtype)))
    scale = scale.cast(FLOAT32)
    is_plain = dtype in (np.int8, np.uint8) and division == FLOAT32 and scale.rank == zero.rank == 0
    if is_plain and not isinstance(data, Constant) and 0 not in data.shape:
        result = _quantized_by_one_op(data, scale, zero)
    else:
        steps = (widened(data.cast(division)) / widened(scale.cast(division))).cast(division).cast(FLOAT32)
        result = converted(steps + zero.cast(FLOAT32), dtype, saturate) if is_float(dtype) else _rounded(steps, zero)
    return out_of_blocks(result, axis, x.shape[axis]) if block_size else result


def _rounded(steps: Tensor, zero: Tensor) -> Tensor:
    """NaN gives the lowest integer, as in ONNX Runtime."""
    least, most = limits_of(zero.dtype)
    shifted = steps.math("roundeven") + zero.cast(FLOAT32)
    above = (shifted > least).where(shifted, least)
    return (above < most).where(above, most).cast(zero.dtype)


def _quantized_by_one_op(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """IREE's own op, by which `narrow-products` knows a quantization."""
    loops, (least, most) = tuple(map(Loop, x.shape)), limits_of(zero.dtype)
    unsigned = [] if is_signed(zero.dtype) else ["storage_unsigned", "zp_unsigned"]
    result = build.empty(x.shape, type_of(zero.dtype))
    op = build.create(
        "iree_linalg_ext.quantize_affine",
        [x.value, scale.value, zero.value, result],
        [result.type],
        0,
        indexing_maps=mlir.ArrayAttr.get([write_map(index, loops) for index in (loops, (), (), loops)]),
        quant_min=build.integer(int(least)),
        quant_max=build.integer(int(most)),
        **dict.fromkeys(unsigned, mlir.UnitAttr.get()),
    )
    return Stored(op.result, x.shape, zero.dtype)


@computes("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A tensor of zeros gets the scale 1."""
    x, axes = x.stored(), range(x.rank)
    least, most = reduced("min", x, axes, keepdims=False).minimum(0), reduced("max", x, axes, keepdims=False).maximum(0)
    scale = most.equals(least).where(1, (most - least) / 255).settled()
    zero = _rounded(-least / scale, full([], 0, UINT8)).settled()
    return _rounded(x / scale, zero), scale, zero


@keeps_types("MatMulInteger")
def matmul_integers(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return matmul(less_zero(a, a_zero and _along(a_zero, a, -2)), less_zero(b, b_zero and _along(b_zero, b, -1)))


@keeps_types("ConvInteger")
def convolve_integers(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    image, filters = less_zero(x, x_zero and _along(x_zero, x, 1)), less_zero(w, w_zero and _along(w_zero, w, 0))
    return convolve(image, filters, **attributes)
