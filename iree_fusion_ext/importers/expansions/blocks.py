"""Weights that are quantized in blocks, each with a scale of its own. They stay narrow, and a kernel widens them."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.ops import MICROSOFT, Ops, Value, array_of, expect, rank, static_size, weights_of

_NIBBLES = (DataType.INT4, DataType.UINT4)


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """Each byte of the last axis holds several integers, the first in its low bits."""
    parts = [(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], -1)


def _widened(op: Ops, integers: Value, zero: Value | float | None, scale: Value) -> Value:
    wide = op.cast(integers, scale.dtype)
    return op.Mul(wide if zero is None else op.Sub(wide, zero), scale)


@expands("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    op: Ops,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """`accuracy_level` allows a narrower type for `x`, and we keep its own."""
    expect(bits in (2, 4, 8), f"its weights have {bits} bits")
    expect(groups is None, "it has a g_idx")
    blocks = -(-K // block_size)
    integers = _unpacked(weights_of(packed, "weights").reshape(N, -1), bits)
    tables = [weights_of(scales, "scales").reshape(N, blocks)]
    if zeros is not None:
        given = weights_of(zeros, "zero points").reshape(N, -1)
        tables.append(
            (_unpacked(given, bits) if given.dtype == np.uint8 else given)[:, :blocks].astype(tables[0].dtype)
        )
    if spare := blocks * block_size - K:
        x = op.Pad(x, [*[0] * (2 * rank(x) - 1), spare])
    scale, *zero = (op.constant(each.T[:, None]) for each in tables)
    integers = integers.T.reshape(blocks, block_size, N)
    if zero:
        weights = _widened(op, op.constant(integers.view(ml_dtypes.uint4 if bits <= 4 else np.uint8)), zero[0], scale)
    else:  # As signed integers they need no subtraction.
        signed = (integers - np.uint8(1 << bits - 1)).view(np.int8)
        weights = _widened(op, op.constant(signed.astype(ml_dtypes.int4) if bits <= 4 else signed), None, scale)
    return op.added(op.MatMul(x, op.reshape(weights, [blocks * block_size, N])), bias)


def _in_blocks(op: Ops, x: Value, axis: int, block_size: int) -> tuple[Value, int]:
    """With the axis as two, and its own length. The last block is filled up with zeros."""
    length = static_size(x, axis, "quantized axis")
    if spare := -length % block_size:
        pads = np.array([[0, spare if each == axis else 0] for each in range(rank(x))])
        array = array_of(x)
        x = op.Pad(x, pads.T.ravel()) if array is None else op.constant(np.pad(array, pads))
    sizes = op.sizes(x)
    return op.reshape(x, [*sizes[:axis], (length + spare) // block_size, block_size, *sizes[axis + 1 :]]), length


def _out_of_blocks(op: Ops, x: Value, axis: int, length: int) -> Value:
    sizes = op.sizes(x)
    whole = op.reshape(x, [*sizes[:axis], op.times(sizes[axis], sizes[axis + 1]), *sizes[axis + 2 :]])
    return whole if whole.shape[axis] == length else op.slice(whole, axis, 0, length)


def _along(op: Ops, table: Value, x: Value, axis: int, dtype: DataType) -> Value:
    """A scale or a zero point, ready to broadcast against `x`."""
    array = array_of(table)
    table = op.cast(table, dtype) if array is None else op.constant(array.astype(dtype.numpy()))
    sizes = op.sizes(table)
    if len(sizes) == rank(x) - 1 and op.node.attributes.get_int("block_size"):
        return op.reshape(table, [*sizes[: axis + 1], 1, *sizes[axis + 1 :]])
    return op.reshape(table, [] if sizes in ([], [1]) else [*sizes, *[1] * (rank(x) - axis - 1)])


@expands("DequantizeLinear")
def dequantize(
    op: Ops, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, **others: Any
) -> Results:
    if not block_size and x.dtype not in (*_NIBBLES, DataType.INT16, DataType.UINT16):
        return None
    expect(x.dtype not in _NIBBLES or array_of(x) is not None, "its four-bit integers must be constant")
    axis, result = axis % max(1, rank(x)), op.node.outputs[0].dtype
    x, length = _in_blocks(op, x, axis, block_size) if block_size else (x, 0)
    dtype = result if x.dtype.bitwidth <= 8 else DataType.FLOAT
    values = _widened(op, x, zero and _along(op, zero, x, axis, dtype), _along(op, scale, x, axis, dtype))
    return op.cast(_out_of_blocks(op, values, axis, length) if block_size else values, result)


@expands("QuantizeLinear")
def quantize(
    op: Ops, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, **others: Any
) -> Results:
    result = op.node.outputs[0].dtype
    if not (block_size or result in (DataType.INT16, DataType.UINT16)):
        return None
    expect(result.is_integer() and result.bitwidth >= 8, f"it makes {result}")
    axis, limits = axis % max(1, rank(x)), np.iinfo(result.numpy())
    x, length = _in_blocks(op, x, axis, block_size) if block_size else (x, 0)
    steps = op.cast(op.Round(op.Div(x, _along(op, scale, x, axis, x.dtype))), DataType.FLOAT)
    shifted = op.added(steps, zero and _along(op, zero, x, axis, DataType.FLOAT))
    values = op.cast(op.Clip(shifted, float(limits.min), float(limits.max)), result)
    return _out_of_blocks(op, values, axis, length) if block_size else values


@expands("GatherBlockQuantized", domain=MICROSOFT)
def gather_blocks(
    op: Ops,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """The table stays packed in bytes, and only the rows that are looked up are widened."""
    axis, packed, zero = quantize_axis % rank(table), weights_of(table, "table"), zeros and weights_of(zeros, "zeros")
    expect(gather_axis % rank(table) == 0 < axis, "it looks up along another axis than the first, or along its blocks")
    length = table.shape[-1] * 8 // bits
    if table.dtype == DataType.UINT8:
        zero = np.full(scales.shape, 1 << bits - 1) if zero is None else _unpacked(zero, bits)[..., : scales.shape[-1]]
    else:
        least, length = int(table.dtype.min), table.shape[-1]
        nibbles = np.pad(packed.astype(np.int8) - least, [(0, 0)] * (packed.ndim - 1) + [(0, length % 2)]).view(
            np.uint8
        )
        packed = nibbles[..., ::2] | nibbles[..., 1::2] << 4
        zero = (np.zeros(scales.shape, np.int8) if zero is None else zero.astype(np.int8)) - least
    rows = op.Unsqueeze(op.cast(op.Gather(op.constant(packed), indices), scales.dtype), [-1])
    shifted = op.Floor(op.Mul(rows, 0.5 ** np.arange(0, 8, bits, dtype=scales.dtype.numpy())))
    integers = op.Sub(shifted, op.Mul(op.Floor(op.Mul(shifted, 0.5**bits)), 2.0**bits))
    own = axis + rank(indices) - 1
    blocked, length = _in_blocks(op, _out_of_blocks(op, integers, rank(integers) - 2, length), own, block_size)

    def of_rows(each: Value) -> Value:
        return op.Unsqueeze(op.Gather(each, indices), [own + 1])

    shift = float(zero.flat[0]) if zero.min() == zero.max() else of_rows(op.constant(zero.astype(scales.dtype.numpy())))
    return _out_of_blocks(op, _widened(op, blocked, shift, of_rows(scales)), own, length)
