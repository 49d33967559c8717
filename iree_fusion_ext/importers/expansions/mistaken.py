"""Operators that IREE's importer takes, and then gets wrong for some values or attributes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands, same_node_on
from iree_fusion_ext.importers.ops import Ops, Value, expect, rank

_MAX_ORDER_BY_COFACTORS = 4
_OPSET_WITH_HAMMING_COEFFICIENTS = 29


@expands("LpNormalization")
def normalize(op: Ops, x: Value, *, axis: int = -1, p: int = 2) -> Results:
    """A vector of zeros gives zeros, and not NaN."""
    wide = op.cast(x, DataType.FLOAT) if x.dtype.bitwidth < 32 else x
    total = op.reduce("ReduceSum", op.Abs(wide) if p == 1 else op.Mul(wide, wide), [axis % rank(x)])
    length = total if p == 1 else op.Sqrt(total)
    return op.cast(op.Div(wide, op.Where(op.Equal(length, 0.0), 1.0, length)), x.dtype)


@expands("LRN")
def normalize_locally(op: Ops, x: Value, **others: Any) -> Results:
    """The squares of halves overflow."""
    return op.cast(same_node_on(op, op.cast(x, DataType.FLOAT)), x.dtype) if x.dtype.bitwidth < 32 else None


@expands("Det")
def determinant(op: Ops, x: Value) -> Results:
    """IREE eliminates without choosing pivots, and so divides by a zero on the diagonal."""
    order = x.shape[-1]
    if not isinstance(order, int) or not 0 < order <= _MAX_ORDER_BY_COFACTORS:
        return None

    def minor(row: int, columns: Sequence[int]) -> Value:
        entries = [op.slice(op.slice(x, -2, row, row + 1), -1, each, each + 1) for each in columns]
        if len(columns) == 1:
            return entries[0]
        others = ([other for other in columns if other != each] for each in columns)
        terms = [op.Mul(entry, minor(row + 1, rest)) for entry, rest in zip(entries, others, strict=True)]
        return reduce(lambda later, term: op.Sub(term, later), reversed(terms))

    return op.Squeeze(minor(0, range(order)), [rank(x) - 2, rank(x) - 1])


@expands("SpaceToDepth")
def space_to_depth(op: Ops, x: Value, *, blocksize: int, mode: str = "DCR") -> Results:
    if mode == "DCR":
        return None
    batch, channels, *space = op.sizes(x)
    rows, columns = (each // blocksize if isinstance(each, int) else op.Div(each, [blocksize]) for each in space)
    blocks = op.transpose(op.reshape(x, [batch, channels, rows, blocksize, columns, blocksize]), 0, 1, 3, 5, 2, 4)
    return op.reshape(blocks, [batch, op.times(channels, blocksize**2), rows, columns])


@expands("BitShift")
def shift_bits(op: Ops, x: Value, count: Value, *, direction: str) -> Results:
    """Signed integers lose all their bits to a count that is negative or as large as their width."""
    if not x.dtype.is_signed():
        return None
    zero, most = (np.array(each, x.dtype.numpy()) for each in (0, x.dtype.bitwidth - 1))
    is_outside = op.Or(op.Less(count, zero), op.Greater(count, most))
    shifted = same_node_on(op, x, op.Where(is_outside, most, count))
    return op.Where(is_outside, zero, shifted) if direction == "LEFT" else shifted


@expands("HammingWindow")
def hamming_window(op: Ops, size: Value, **others: Any) -> None:
    expect(op.opset < _OPSET_WITH_HAMMING_COEFFICIENTS, "IREE has the coefficients of earlier operator sets")


@expands("SoftmaxCrossEntropyLoss")
def cross_entropy(
    op: Ops, scores: Value, labels: Value, weights: Value | None = None, *, reduction: str = "mean", **others: Any
) -> None:
    expect(weights is None or reduction != "mean", "it takes a weighted mean")


@expands("ScatterElements")
def scatter_elements(op: Ops, x: Value, *operands: Value, reduction: str = "none", **others: Any) -> None:
    expect(reduction != "mean" or not x.dtype.is_integer(), "it takes a mean of integers")
