"""Operators in which IREE's importer takes unsigned integers for signed ones, and is silently wrong."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.ops import Ops, Value

_SIGNED = {DataType.UINT8: DataType.INT32, DataType.UINT16: DataType.INT32, DataType.UINT32: DataType.INT64}
_UNSIGNED = (*_SIGNED, DataType.UINT64)


@expands("Div", "Mod")
def divide(op: Ops, a: Value, b: Value, *, fmod: int = 0) -> Results:
    if (wide := _SIGNED.get(a.dtype)) is None:
        return None
    return op.cast(op.make(op.node.op_type, [op.cast(a, wide), op.cast(b, wide)], {})[0], a.dtype)


@expands("Abs")
def absolute(op: Ops, x: Value) -> Results:
    return x if x.dtype in _UNSIGNED else None


@expands("Clip")
def clip(op: Ops, x: Value, low: Value | None = None, high: Value | None = None, **others: Any) -> Results:
    if x.dtype not in _UNSIGNED:
        return None
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)


@expands("TopK")
def top_k(op: Ops, x: Value, k: Value | None = None, **attributes: Any) -> Results:
    if (wide := _SIGNED.get(x.dtype)) is None:
        return None
    shape = op.node.outputs[0].shape
    results = [op.value(each, shape) for each in (wide, DataType.INT64)]
    values, places = op.make("TopK", [op.cast(x, wide), k], attributes, results)
    return op.cast(values, x.dtype), places
