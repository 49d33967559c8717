"""`GroupQueryAttention`, which keeps a cache whose sequences may each have their own length."""

from __future__ import annotations

from typing import Any

from iree_fusion_ext.frontends.onnx import caches
from iree_fusion_ext.frontends.onnx.operators.attention import attend, bias_unless, distances
from iree_fusion_ext.frontends.onnx.operators.rotary import angles_at, in_heads, joined_heads, rotated
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, Results, computes
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import INT64
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.reductions import require_all
from iree_fusion_ext.frontends.tensors.tensor import Tensor, arange, tabulate
from iree_fusion_ext.ir.expr import Expr

_DEFAULTS = {"smooth_softmax": (0, -1), "qk_output": (0,), "causal": (1,), "sliding_window_cache": (0,)}


@computes("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    score_bias: Tensor | None = None,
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
    for name, setting in others.items():
        expect(setting in _DEFAULTS.get(name, ()), f"it has the attribute {name}")
    if key is None or value is None:
        depth = sizes.floordiv(query.shape[2], num_heads + 2 * kv_num_heads)
        query, key, value = views.split(query, 2, [num_heads * depth, kv_num_heads * depth, kv_num_heads * depth])
    q, k, v = in_heads(query, num_heads), in_heads(key, kv_num_heads), in_heads(value, kv_num_heads)
    batch, _, length, _ = q.shape
    ends, total = views.reshape(last_positions.cast(INT64) + 1, [batch, 1]), views.reshape(total_length.cast(INT64), [])
    # A first prompt is padded at its end. Later tokens come last in their own sequence.
    is_first = total.equals(length)
    starts = is_first.where(0, ends - length).settled()
    if do_rotary:
        expect(cos and sin, "it lacks its angles")
        places = starts.maximum(0) + arange(length)
        if positions is not None:  # In a first prompt, ONNX Runtime counts up from the very first.
            given = views.narrow(positions, 1, 0, length)
            places = is_first.where(views.window(given, [0, 0], [1, 1]) + arange(length), given)
        cosines, sines = angles_at(places.settled(), *filter(None, [cos, sin]))
        q, k = (rotated(x, cosines, sines, rotary_interleaved) for x in (q, k))
    if caches.rows_in(past_key):
        k, v = caches.joined(past_key, k, 2), caches.joined(past_value, v, 2)
        require_all(ends.equals(k.shape[2]), "with the cache in place, every sequence must be as long as the cache")
    elif past_key is not None and past_value is not None:
        room = sizes.require_natural(sizes.maximum(total.item().size, past_key.shape[2]))
        k, v = _appended(past_key, k, starts, room), _appended(past_value, v, starts, room)
    behind = distances(length, k.shape[2], views.unsqueeze(starts, [2, 3]))
    is_seen = (behind >= 0) & (behind < local_window_size) if local_window_size > 0 else behind >= 0
    biases = [bias_unless(is_seen, q), score_bias and _fitted(score_bias, 3, k.shape[2])]
    return joined_heads(attend(q, k, v, biases, scale, softcap)[0]), k, v


def _fitted(x: Tensor, axis: int, length: Expr) -> Tensor:
    """`x` with zeros after it, up to `length`."""
    return views.pad(x, [], [sizes.require_natural(length - x.shape[axis]), *[0] * (3 - axis)])


def _appended(past: Tensor, new: Tensor, starts: Tensor, room: Expr) -> Tensor:
    """Each sequence's past up to its start, then its new rows, then zeros. A past with room to spare keeps its size."""
    for axis in (0, 1, 3):
        sizes.require_equal(past.shape[axis], new.shape[axis])
    offsets, last, rows = views.unsqueeze(arange(room) - starts, [1, 3]), new.shape[2] - 1, new.stored()
    moved = tabulate(
        views.replaced(new.shape, 2, room),
        lambda batch, head, row, feature: rows[batch, head, offsets[batch, 0, row, 0].clamp(0, last), feature],
    )
    return (offsets < 0).where(_fitted(past, 2, room), (offsets > last).where(0, moved))
