"""Tensors that are made from attributes and sizes alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from iree_fusion_ext.frontends.onnx.operands import NO_STRINGS, dtype_of, shape_in
from iree_fusion_ext.frontends.onnx.registry import computes, keeps_types
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, INT64, is_float
from iree_fusion_ext.frontends.tensors.errors import Unsupported
from iree_fusion_ext.frontends.tensors.tensor import Constant, Tensor, arange, full, listed, tabulate
from iree_fusion_ext.ir.expr import product


@keeps_types("Constant")
def constant(
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Tensor:
    for numbers, dtype in ((value_float, FLOAT32), (value_floats, FLOAT32), (value_int, INT64), (value_ints, INT64)):
        if numbers is not None:
            return Constant(np.array(numbers, dtype))
    if value is None:
        raise Unsupported(NO_STRINGS if value_string is not None or value_strings else "it has no value")
    return value


@keeps_types("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return full(shape_in(shape), value.item("value") if value else 0, value.dtype if value else FLOAT32)


@keeps_types("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return listed(list(x.shape[start:end]))


@keeps_types("Size")
def size_of(x: Tensor) -> Tensor:
    return listed(product(x.shape))


@computes("Range")
def steps(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = (x.item("limit") for x in (start, limit, delta))
    if is_float(start.dtype):
        count = ((last - first) / step).math("ceil").size
    else:
        span, stride = last.size - first.size, step.size
        count = sizes.ceildiv(span, stride) if sizes.is_at_most(1, stride) else sizes.floordiv(span * -1, stride) * -1
    count = sizes.require_natural(sizes.maximum(count, 0))
    if all(element.constant is not None for element in (first, step)) and isinstance(count, int):
        return arange(count).cast(start.dtype) * views.reshape(delta, []) + views.reshape(start, [])
    is_plain = first.is_on_host and step.is_on_host
    return tabulate([count], lambda position: position.cast(start.dtype) * step + first, is_free_to_read=is_plain)


@keeps_types("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    result = dtype_of(dtype) if dtype else x.dtype
    return tabulate(x.shape, lambda row, column: column.equals(row + k).cast(result))


@keeps_types("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    shift = k.item("k") if k else 0
    is_kept = tabulate(x.shape[-2:], lambda row, column: column - row >= shift if upper else column - row <= shift)
    return is_kept.where(x, 0)


@keeps_types("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, axis = sizes.require_natural(depth.item("depth").size), views.axis_in(axis, indices.rank + 1)
    wanted = views.unsqueeze(indices.cast(INT64), [axis])
    is_hot = (wanted < 0).where(wanted + count, wanted).equals(views.along(arange(count), axis, wanted.rank))
    return is_hot.where(views.row(values, 0, 1), views.row(values, 0, 0))
