"""`GroupQueryAttention`, which keeps a cache whose sequences may each have their own length."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType

from iree_fusion_ext.importers.cache import IN_PLACE
from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.expansions.attention import attend, bias_unless, distances
from iree_fusion_ext.importers.expansions.rotary import in_heads, joined_heads, rotated
from iree_fusion_ext.importers.ops import MICROSOFT, Ops, Size, Value, expect, static_size

_DEFAULTS = {"smooth_softmax": (0, -1), "qk_output": (0,), "causal": (1,), "sliding_window_cache": (0,)}


@expands("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    op: Ops,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    score_bias: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float | None = None,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    **others: Any,
) -> Results:
    for name, given in others.items():
        expect(given in _DEFAULTS.get(name, ()), f"it has the attribute {name}")
    if key is None or value is None:
        depth = static_size(query, 2, "number of features") // (num_heads + 2 * kv_num_heads)
        query, key, value = op.split(query, 2, [num_heads * depth, kv_num_heads * depth, kv_num_heads * depth])
    q, k, v = in_heads(op, query, num_heads), in_heads(op, key, kv_num_heads), in_heads(op, value, kv_num_heads)
    batch, _, length, _ = op.sizes(q)
    ends = op.Add(op.reshape(op.cast(last_positions, DataType.INT64), [batch, 1]), 1)
    total = op.reshape(op.cast(total_length, DataType.INT64), [1])
    # A first prompt is padded at its end. Later tokens come last in their own sequence.
    starts = op.Where(op.Equal(total, op.vector([length])), 0, op.Sub(ends, op.vector([length])))
    if do_rotary:
        places = op.Add(op.Max(starts, 0), op.positions(length)) if positions is None else positions
        q, k = (
            rotated(op, each, op.Gather(cos, places), op.Gather(sin, places), rotary_interleaved) for each in (q, k)
        )
    if past_key is not None and past_value is not None:
        k, v = _appended(op, past_key, k, starts, total), _appended(op, past_value, v, starts, total)
    keys = op.size(k, 2)
    if IN_PLACE in op.model.meta:  # The sizes of the bias then fit only if every sequence is as long as the cache.
        keys = op.reduce("ReduceMin", op.Squeeze(ends, [1]), [0])
    behind = distances(op, length, keys, op.Unsqueeze(starts, [2, 3]))
    is_seen = op.GreaterOrEqual(behind, 0)
    if local_window_size > 0:
        is_seen = op.And(is_seen, op.Less(behind, local_window_size))
    biases = [bias_unless(op, is_seen, q), score_bias and _fitted(op, score_bias, 3, keys)]
    return joined_heads(op, attend(op, q, k, v, biases, scale, softcap)[0]), k, v


def _fitted(op: Ops, x: Value, axis: int, length: Size) -> Value:
    """With zeros after it, up to `length`."""
    pads: list[Size] = [0] * 8
    pads[4 + axis] = op.minus(length, op.size(x, axis))
    return op.shaped(op.Pad(x, op.vector(pads)), [*x.shape[:axis], length, *x.shape[axis + 1 :]])


def _appended(op: Ops, past: Value, new: Value, starts: Value, total: Value) -> Value:
    """Each sequence's past up to its start, then its new rows, then zeros. A past with room to spare keeps its size."""
    batch, heads, length, depth = op.sizes(new)
    if past.is_graph_input():  # Exporters leave the depth open.
        past.shape = type(past.shape)([past.shape[0], heads, past.shape[2], depth])
    if IN_PLACE in op.model.meta:
        return op.Concat(past, new, axis=2)
    room = op.Max(total, op.vector([op.size(past, 2)]))
    offsets = op.Sub(op.positions(room), starts)
    last = op.vector([op.minus(length, 1)])
    rows = op.Add(op.Min(op.Max(offsets, 0), last), op.Unsqueeze(op.Mul(op.positions(batch), op.vector([length])), [1]))
    flat = op.reshape(op.Transpose(new, perm=[0, 2, 1, 3]), [op.times(batch, length), heads, depth])
    moved, offsets = op.Transpose(op.Gather(flat, rows), perm=[0, 2, 1, 3]), op.Unsqueeze(offsets, [1, 3])
    later = op.Where(op.Greater(offsets, last), 0.0, moved)
    return op.shaped(op.Where(op.Less(offsets, 0), _fitted(op, past, 2, room), later), [batch, heads, room, depth])
