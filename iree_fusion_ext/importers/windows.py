"""Operators of our own, which read and update part of a tensor. ONNX's nearest ones clamp, wrap or scatter."""

from __future__ import annotations

from iree_fusion_ext.importers.ops import OURS, Operand, Ops, Size, Value

WINDOW, UPDATED = "FusionWindow", "FusionUpdated"


def window(op: Ops, whole: Value, axis: int, start: Operand, length: Size) -> Value:
    shape = list(whole.shape)
    shape[axis] = length if isinstance(length, int) else None
    return op.make(WINDOW, [whole, start, op.scalar(length)], {"axis": axis}, [op.value(whole.dtype, shape)], OURS)[0]


def updated(op: Ops, whole: Value, axis: int, start: Operand, part: Value) -> Value:
    return op.make(UPDATED, [whole, start, part], {"axis": axis}, [op.value(whole.dtype, whole.shape)], OURS)[0]
