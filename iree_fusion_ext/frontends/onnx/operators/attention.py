"""The attention operators, each as two products around a softmax. The kernel generator finds attention in that."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import inf
from typing import Any

from iree_fusion_ext.frontends.onnx.caches import joined
from iree_fusion_ext.frontends.onnx.operands import added, one_of
from iree_fusion_ext.frontends.onnx.operators.quantized import scaled_product
from iree_fusion_ext.frontends.onnx.operators.rotary import in_heads, joined_heads
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, Results, computes, this_node
from iree_fusion_ext.frontends.tensors import proofs, sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import BOOL, FLOAT64, INT64
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.reductions import matmul, reduced, softmax
from iree_fusion_ext.frontends.tensors.tensor import Tensor, arange, full, listed, tabulate
from iree_fusion_ext.ir.expr import Expr


def attend(
    q: Tensor, k: Tensor, v: Tensor, biases: Sequence[Tensor | None], scale: float | None, softcap: float = 0.0
) -> tuple[Tensor, list[Tensor]]:
    """All are in heads. It also gives the scores after each stage: the product, the cap, the biases, the softmax."""
    sizes.require_equal(q.shape[0], k.shape[0])
    sizes.require_equal(q.shape[0], v.shape[0])
    k, v = (_repeated(x, q.shape[1]) for x in (k, v))
    depth = listed(q.shape[3], FLOAT64 if isinstance(q.shape[3], int) else q.dtype)
    product = matmul(q, views.transpose(k, [0, 1, 3, 2])) * (scale or depth.math("rsqrt").cast(q.dtype))
    capped = (product / softcap).math("tanh") * softcap if softcap else product
    given = [bias for bias in biases if bias is not None]
    biased = capped + views.broadcast_to(added(*given), product.shape) if given else capped
    weights = softmax(biased, [-1])
    return matmul(weights, v), [product, capped, biased, weights]


def _repeated(x: Tensor, heads: Expr) -> Tensor:
    batch, own, *rest = x.shape
    if proofs.is_equal(own, heads):
        return x
    spread = views.broadcast_to(views.unsqueeze(x, [2]), [batch, own, sizes.floordiv(heads, own), *rest])
    return views.reshape(spread, [batch, heads, *rest])


def bias_unless(is_seen: Tensor, like: Tensor, filler: float = -inf) -> Tensor:
    return is_seen.where(full([], 0, like.dtype), filler)


def distances(queries: Expr, keys: Expr, first: Tensor | Expr) -> Tensor:
    """How far each key is behind each query, the first of which is at `first`."""
    return tabulate([queries, keys], lambda query, key: query - key, is_free_to_read=True) + first


@computes("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Results:
    """The softmax has the type of the products, which is never narrower than f32."""
    q = in_heads(query, q_num_heads)
    k, v = (joined(past, in_heads(x, kv_num_heads), 2) for past, x in ((past_key, key), (past_value, value)))
    queries, keys = q.shape[2], k.shape[2]
    if mask is not None:
        mask = bias_unless(mask, q) if mask.dtype == BOOL else mask.cast(q.dtype)
        if mask.rank and mask.shape[-1] != 1:
            mask = views.pad(mask, [], [sizes.require_natural(keys - mask.shape[-1], sizes.MISMATCH)], -inf)
    ends = lengths and views.along(lengths, 0, 4)
    behind = distances(queries, keys, past_key.shape[2] if past_key else ends - queries if ends else 0)
    tests = [
        *([behind >= 0] if is_causal else []),
        *([behind <= left_window_size] if left_window_size >= 0 else []),
        *([behind >= -right_window_size] if right_window_size >= 0 else []),
        *([arange(keys) < ends] if ends else []),
    ]
    biases = [*filter(None, [mask]), *([bias_unless(reduce(Tensor.__and__, tests), q)] if tests else [])]
    bias = added(*biases).settled() if biases else None
    result, stages = attend(q, k, v.cast(q.dtype), [bias], scale, softcap)
    if bias is not None and (mask or ends or left_window_size >= 0):  # A query that sees no key gives zeros.
        is_blind = reduced("max", bias, [-1] * min(bias.rank, 1)).equals(-inf)
        result, stages[3] = (is_blind.where(0, x) for x in (result, stages[3]))
    scores = stages[one_of(qk_matmul_output_mode, "qk_matmul_output_mode", 0, 1, 2, 3)]
    return result if query.rank == 4 else joined_heads(result), k, v, scores


def _seen_by_mask(mask: Tensor, batch: Expr, keys: Expr) -> Tensor:
    """ONNX Runtime's masks: a length for each sequence, with or without a start, or a flag for each key or score."""
    expect(mask.rank < 4, "its mask has four axes")
    if mask.rank > 1:
        return views.unsqueeze(mask > 0, [1] if mask.rank == 3 else [1, 2])
    count = 2 if proofs.is_equal(mask.shape[0], 2 * batch) else 1
    ends, *starts = (views.along(part, 0, 4) for part in views.split(mask.cast(INT64), 0, [batch] * count))
    return reduce(Tensor.__and__, (arange(keys) >= start for start in starts), arange(keys) < ends)


@computes("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    scale: float | None = None,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = list(filter(None, [query, key, value]))
    expect(len(inputs) == 3, "its keys and values are packed")
    if bias is not None:
        parts = views.split(bias, 0, [query.shape[2], query.shape[2], bias.shape[0] - 2 * query.shape[2]])
        inputs = [x if x.rank == 4 else x + part for x, part in zip(inputs, parts, strict=True)]
    q, k, v = (in_heads(x, num_heads) for x in inputs)
    k, v = joined(past_key, k, 2), joined(past_value, v, 2)
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    biases = [score_bias, mask and bias_unless(_seen_by_mask(mask, batch, keys), q, mask_filter_value)]
    if unidirectional:  # With one query, ONNX Runtime shows it every key.
        is_seen = distances(queries, keys, past_key.shape[2] if past_key else 0) >= 0
        biases.append(bias_unless(is_seen | listed(queries).equals(1), q))
    return joined_heads(attend(q, k, v, biases, scale)[0]), k, v


def _of_projections(
    qkv: Sequence[Tensor],
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    *,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> Results:
    """The keys and values of the past are stacked in one tensor."""
    expect(not do_rotary, "it rotates its keys")
    expect(not past_present_share_buffer, "its past and present share a buffer")
    (q, k, v), (past_key, past_value) = qkv, (past and views.row(past, 0, number) for number in range(2))
    result, *present = multi_head_attention(q, k, v, None, mask, score_bias, past_key, past_value, **attributes)
    return result, views.stack(present, 0) if this_node().uses(1) else None


@computes("Attention", domain=MICROSOFT)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    **attributes: Any,
) -> Results:
    lengths: Sequence[Expr] = qkv_hidden_sizes or (sizes.floordiv(weights.shape[1], 3),) * 3
    qkv = views.split(added(matmul(x, weights), bias), 2, lengths)
    return _of_projections(qkv, mask, past, score_bias, **attributes)


@computes("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> Results:
    projected = scaled_product(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    qkv = views.split(projected, 2, [sizes.floordiv(weights.shape[1], 3)] * 3)
    return _of_projections(qkv, mask, past, None, **attributes)
