"""Keeps a language model's keys and values in the caller's buffers, so that a step reads them and appends.

A cache is an input that is joined with new rows and returned. It becomes a buffer with room to spare, of which a new
input gives the rows in use. The result is dropped.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.errors import Unsupported
from iree_fusion_ext.frontends.tensors.tensor import Stored, Tensor, Widened
from iree_fusion_ext.ir.expr import Expr

LENGTH = "past_sequence_length"
CAPACITY = "cache_capacity"
NO_ROOM = f"the cache has no room after {LENGTH}"
# The input with the past keys. The past values follow, and the outputs 1 and 2 have both with the new rows.
_PAST_KEYS = {("", "Attention"): 4, (MICROSOFT, "MultiHeadAttention"): 6, (MICROSOFT, "GroupQueryAttention"): 3}


@dataclass(frozen=True)
class Cache:
    past: ir.Value
    present: ir.Value
    axis: int
    dtype: ir.DataType | None = None
    """Of its buffer, if that is not the model's."""


def caches_of(graph: ir.Graph, in_f16: bool) -> list[Cache]:
    found = list(filter(None, map(_cache_behind, graph.outputs)))
    if not found:
        raise UsageError(
            "--cache-in-place needs an input that is joined with new rows and returned; the model has none"
        )
    if any(value.name == LENGTH for value in graph.inputs):
        raise UsageError(f"--cache-in-place adds an input {LENGTH}, which the model has already")
    halves = (
        replace(cache, dtype=ir.DataType.FLOAT16) if cache.past.dtype == ir.DataType.FLOAT else cache for cache in found
    )
    return list(halves) if in_f16 else found


def _cache_behind(output: ir.Value) -> Cache | None:
    joined = output
    while (node := joined.producer()) is not None and node.op_type == "Identity":
        joined = node.inputs[0]
    if node is None:
        return None
    if node.op_type == "Concat" and len(node.inputs) == 2:
        past, axis = node.inputs[0], node.attributes["axis"].value
    elif (first := _PAST_KEYS.get((node.domain, node.op_type))) and joined.index() in (1, 2):
        past, axis = next(iter(node.inputs[first + joined.index() - 1 :]), None), 2
    else:
        return None
    if past is None or not past.is_graph_input() or past.is_graph_output() or not past.shape:
        return None
    is_joined_once = sum(user.op_type == node.op_type for user, _ in past.uses()) == 1
    is_open = not isinstance(past.shape[axis], int)
    return Cache(past, output, axis % len(past.shape)) if is_joined_once and is_open else None


class Rows(Stored):
    """The rows of a cache's buffer that are in use."""

    def __init__(self, buffer: Tensor, axis: int, count: Expr) -> None:
        sizes.require_natural(buffer.shape[axis] - count, NO_ROOM)
        rows = views.narrow(buffer, axis, 0, count)
        super().__init__(rows.value, rows.shape, rows.dtype)
        self.buffer, self.axis = buffer, axis


def rows_in(x: Tensor | None) -> Rows | None:
    x = x.narrow if isinstance(x, Widened) else x
    return x if isinstance(x, Rows) else None


def buffer_of(x: Tensor) -> Tensor:
    if (rows := rows_in(x)) is None:
        raise Unsupported("with the cache in place, the keys and the values must both be caches")
    return rows.buffer


def joined(past: Tensor | None, new: Tensor, axis: int) -> Tensor:
    """`new` after `past`. If that is a cache, they are stored into its buffer."""
    if past is None or (rows := rows_in(past)) is None or rows.axis != views.axis_in(axis, new.rank):
        return new if past is None else views.concat([past, new], axis)
    for a, b in zip(views.replaced(rows.shape, rows.axis), views.replaced(new.shape, rows.axis), strict=True):
        sizes.require_equal(a, b)
    start, count = rows.shape[rows.axis], new.shape[rows.axis]
    sizes.require_natural(rows.buffer.shape[rows.axis] - start - count, NO_ROOM)
    buffer = views.updated(rows.buffer, rows.axis, start, new.cast(rows.dtype))
    return Rows(buffer, rows.axis, start + count).cast(past.dtype)
