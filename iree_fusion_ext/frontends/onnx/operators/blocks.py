"""Weights that are quantized in blocks, each with a scale of its own. They stay narrow, and a kernel widens them."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from iree_fusion_ext.frontends.onnx.operands import added, one_of, weights
from iree_fusion_ext.frontends.onnx.operators.gathers import gather
from iree_fusion_ext.frontends.onnx.operators.quantization import in_blocks, out_of_blocks
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, computes
from iree_fusion_ext.frontends.tensors import views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, INT32, UINT8, limits_of
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.reductions import matmul
from iree_fusion_ext.frontends.tensors.tensor import Constant, Tensor, elementwise
from iree_fusion_ext.ir.contraction import DATA_MAY_BE_ROUNDED

_BYTES_ALLOWED = 4


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """Each byte of the last axis holds several integers, the first in its low bits."""
    parts = [(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], -1)


@computes("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """An `accuracy_level` of 4 allows `x` to be rounded to bytes. At the others it keeps its own type."""
    blocks, bits = -(-K // block_size), one_of(bits, "number of bits", 2, 4, 8)
    integers = _unpacked(weights(packed, "weights").reshape(N, -1), bits).reshape(N, blocks, block_size)
    if zeros is not None and zeros.dtype == UINT8:
        zeros = Constant(_unpacked(weights(zeros, "zero points").reshape(N, -1), bits).astype(x.dtype))
    # A dot product of bytes takes neighbours in a block, and vectors of floats take neighbouring columns.
    may_round = accuracy_level == _BYTES_ALLOWED and groups is None
    order = [0, 1, 2] if may_round else [1, 2, 0]

    def by_block(table: Tensor) -> Tensor:
        table = views.narrow(views.reshape(table, [N, -1]), 1, 0, blocks)
        if groups is None:
            return views.transpose(views.unsqueeze(table, [2]), order)
        of_rows = gather(views.transpose(table, [1, 0]), views.pad(groups, [], [blocks * block_size - K]))
        return views.reshape(of_rows, [blocks, block_size, N])

    middle = 1 << bits - 1
    if zeros is None and not may_round:  # As signed integers they need no subtraction.
        signed = (integers.transpose(order) - np.uint8(middle)).view(np.int8)
        steps = Constant(signed.astype(ml_dtypes.int4) if bits <= 4 else signed).cast(x.dtype)
    else:
        unsigned = Constant(integers.transpose(order).view(ml_dtypes.uint4 if bits <= 4 else np.uint8))
        steps = unsigned.cast(x.dtype) - (middle if zeros is None else by_block(zeros))
    if may_round:
        marked = elementwise(lambda step, scale: (step * scale).marked(DATA_MAY_BE_ROUNDED), steps, by_block(scales))
        values = views.transpose(views.reshape(marked, [N, blocks * block_size]).settled(), [1, 0])
    else:
        values = views.reshape(steps * by_block(scales), [blocks * block_size, N])
    return added(matmul(views.pad(x, [], [blocks * block_size - K]), values), bias)


@computes("GatherBlockQuantized", domain=MICROSOFT)
def gather_blocks(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """The table stays packed in bytes, and only the rows that are looked up are widened."""
    axis, packed = views.axis_in(quantize_axis, table.rank), weights(table, "table")
    zero, tables = weights(zeros, "zero points") if zeros else None, weights(scales, "scales").shape
    expect(gather_axis % table.rank == 0 < axis, "it looks up along another axis than the first, or along its blocks")
    if table.dtype == UINT8:
        length = packed.shape[-1] * 8 // bits
        zero = np.full(tables, 1 << bits - 1) if zero is None else _unpacked(zero, bits)[..., : tables[-1]]
    else:
        least, length = int(limits_of(table.dtype)[0]), packed.shape[-1]
        nibbles = np.pad(packed.astype(np.int8) - least, [(0, 0)] * (packed.ndim - 1) + [(0, length % 2)]).view(UINT8)
        packed = nibbles[..., ::2] | nibbles[..., 1::2] << 4
        zero = (np.zeros(tables, np.int8) if zero is None else zero.astype(np.int8)) - least
    rows = views.unsqueeze(gather(Constant(packed), indices).settled(), [-1]).cast(INT32)
    integers = (rows >> Constant(np.arange(0, 8, bits, dtype=np.int32)) & (1 << bits) - 1).cast(FLOAT32)
    steps, own = out_of_blocks(integers, integers.rank - 2, length), axis + indices.rank - 1

    def of_rows(x: Tensor) -> Tensor:
        return views.unsqueeze(gather(x, indices), [own + 1])

    shift = float(zero.flat[0]) if zero.min() == zero.max() else of_rows(Constant(zero.astype(FLOAT32)))
    return out_of_blocks((in_blocks(steps, own, block_size) - shift) * of_rows(scales), own, steps.shape[own])
