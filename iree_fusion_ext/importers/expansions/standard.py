"""Forms of common operators that IREE's importer fails on."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.ops import Ops, Value, array_of, rank
from iree_fusion_ext.importers.own_operators import retyped

_UNKNOWN_TO_CAST = (DataType.INT16, DataType.UINT16, DataType.UINT32, DataType.UINT64)


@expands("Cast")
def cast(op: Ops, x: Value, *, to: int, **others: Any) -> Results:
    return retyped(op, x, DataType(to)) if to in _UNKNOWN_TO_CAST else None


def _static_size(value: Value) -> np.ndarray | None:
    """A constant, or the size of a static axis that an exporter asks for at run time."""
    node = value.producer()
    if (array := array_of(value)) is not None or node is None:
        return array
    if node.op_type == "Cast" and node.inputs[0].dtype == value.dtype:
        return _static_size(node.inputs[0])
    shape = node.inputs[0].producer() if node.op_type == "Gather" else None
    if shape is None or shape.op_type != "Shape" or shape.attributes or (axis := array_of(node.inputs[1])) is None:
        return None
    size = shape.inputs[0].shape[axis.item()] if axis.size == 1 and shape.inputs[0].shape is not None else None
    return np.array(size) if isinstance(size, int) else None


@expands("Range")
def positions(op: Ops, *limits: Value, **others: Any) -> Results:
    """Of one element, as over a batch of one. It is broadcast only if that is known."""
    start, stop, step = map(_static_size, limits)
    is_one = start is not None and stop is not None and step is not None and 0 < stop - start <= step
    return op.constant(np.array(start, limits[0].dtype.numpy()).reshape(1)) if is_one else None


@expands("MatMul")
def matmul(op: Ops, a: Value, b: Value) -> Results:
    """It takes no vector beside a batch, nor a batch whose size only the two operands together give."""
    if 1 in (rank(a), rank(b)) and rank(a) + rank(b) > 3:
        if rank(a) == 1:
            return op.Squeeze(op.MatMul(op.Unsqueeze(a, [0]), b), [-2])
        return op.Squeeze(op.MatMul(a, op.Unsqueeze(b, [1])), [-1])
    if rank(a) != rank(b) or rank(a) < 4 or a.shape[:-2] == b.shape[:-2]:
        return None
    known = [[size for size in pair if isinstance(size, int)] for pair in zip(a.shape[:-2], b.shape[:-2], strict=True)]
    if all(len(each) == 2 for each in known) or not all(len(each) == 2 or max(each, default=1) > 1 for each in known):
        return None

    def with_batch(x: Value) -> Value:
        batch = [size if isinstance(size, int) else each[0] for size, each in zip(x.shape, known, strict=False)]
        return op.reshape(x, [*batch, op.size(x, -2), op.size(x, -1)])

    return op.MatMul(with_batch(a), with_batch(b))
