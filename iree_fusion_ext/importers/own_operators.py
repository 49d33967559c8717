"""Operators of our own, for what IREE's importer has no plain way to say. `torch_ops` lowers them."""

from __future__ import annotations

from onnx_ir import DataType

from iree_fusion_ext.importers.ops import OURS, Operand, Ops, Size, Value

WINDOW, UPDATED, RETYPED = "FusionWindow", "FusionUpdated", "FusionRetyped"


def window(op: Ops, whole: Value, axis: int, start: Operand, length: Size) -> Value:
    """A part of a tensor, which must lie inside it. A `Slice` would wrap and clamp."""
    shape = list(whole.shape)
    shape[axis] = length if isinstance(length, int) else None
    return op.make(WINDOW, [whole, start, op.scalar(length)], {"axis": axis}, [op.value(whole.dtype, shape)], OURS)[0]


def updated(op: Ops, whole: Value, axis: int, start: Operand, part: Value, overflow: str | None = None) -> Value:
    """`overflow` is the message for a part that does not fit."""
    attributes = {"axis": axis, "overflow": overflow}
    return op.make(UPDATED, [whole, start, part], attributes, [op.value(whole.dtype, whole.shape)], OURS)[0]


def retyped(op: Ops, x: Value, dtype: DataType) -> Value:
    """A cast to an integer type that Torch lacks, through int64."""
    return op.make(RETYPED, [op.cast(x, DataType.INT64)], {}, [op.value(dtype, x.shape)], OURS)[0]
