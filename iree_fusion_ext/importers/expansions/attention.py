"""The attention operators, each as two products around a softmax. The kernel generator finds attention in that."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np
from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.expansions.quantized import integer_product
from iree_fusion_ext.importers.expansions.rotary import in_heads, joined_heads
from iree_fusion_ext.importers.ops import MICROSOFT, Operand, Ops, Size, Value, expect, rank, static_size


def attend(
    op: Ops,
    q: Value,
    k: Value,
    v: Value,
    biases: Sequence[Value | None],
    scale: float | None,
    softcap: float = 0.0,
    stage: int | None = None,
) -> tuple[Value, Value]:
    """All are in heads. Also gives the scores after a stage: the product, the cap, the biases or the softmax."""
    k, v = (_repeated(op, each, static_size(q, 1, "number of heads")) for each in (k, v))
    product = op.Mul(op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2])), scale or static_size(q, 3, "depth") ** -0.5)
    capped = op.Mul(op.Tanh(op.Div(product, softcap)), softcap) if softcap else product
    given = [each for each in biases if each is not None]
    biased = op.Add(capped, op.added(*given)) if given else capped
    weights = op.Softmax(biased, axis=-1)
    return op.MatMul(weights, v), (product, capped, biased, weights)[stage or 0]


def _repeated(op: Ops, x: Value, heads: int) -> Value:
    batch, own, *rest = op.sizes(x)
    if own == heads:
        return x
    shape = [batch, own, heads // static_size(x, 1, "number of heads"), *rest]
    return op.reshape(op.shaped(op.Expand(op.Unsqueeze(x, [2]), op.vector(shape)), shape), [batch, heads, *rest])


def bias_unless(op: Ops, is_seen: Value, like: Value, filler: float = -inf) -> Value:
    return op.Where(is_seen, np.zeros((), like.dtype.numpy()), np.array(filler, like.dtype.numpy()))


def distances(op: Ops, queries: Size, keys: Size, first: Operand) -> Value:
    """How far each key is behind each query, the first of which is at `first`."""
    return op.Sub(op.Add(op.Unsqueeze(op.positions(queries), [1]), first), op.positions(keys))


def _after(op: Ops, past: Value | None, new: Value) -> Value:
    return new if past is None else op.Concat(past, new, axis=2)


def _causal(op: Ops, q: Value, k: Value, past: Value | None) -> Value:
    first = 0 if past is None else op.scalar(op.size(past, 2))
    return op.GreaterOrEqual(distances(op, op.size(q, 2), op.size(k, 2), first), 0)


@expands("Attention")
def attention(
    op: Ops,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
) -> Results:
    q = in_heads(op, query, q_num_heads)
    k, v = (_after(op, past, in_heads(op, x, kv_num_heads)) for past, x in ((past_key, key), (past_value, value)))
    if mask is not None:
        mask = bias_unless(op, mask, q) if mask.dtype == DataType.BOOL else op.cast(mask, q.dtype)
        if isinstance(short := mask.shape[-1], int) and isinstance(k.shape[2], int) and short < k.shape[2]:
            mask = op.Pad(mask, [*[0] * (2 * rank(mask) - 1), k.shape[2] - short], -inf)
    biases = [mask, bias_unless(op, _causal(op, q, k, past_key), q) if is_causal else None]
    result, scores = attend(op, q, k, v, biases, scale, softcap, qk_matmul_output_mode)
    if mask is not None:  # A query that sees no key gives zeros.
        is_blind = op.Equal(op.reduce("ReduceMax", op.added(mask, biases[1]), [-1]), -inf)
        result = op.Where(is_blind, 0.0, result)
        scores = op.Where(is_blind, 0.0, scores) if qk_matmul_output_mode == 3 else scores
    return result if rank(query) == 4 else joined_heads(op, result), k, v, scores


def _seen_by_mask(op: Ops, mask: Value, q: Value, k: Value) -> Value:
    """ONNX Runtime's masks: a length for each sequence, with or without a start, or a flag for each key or score."""
    mask = op.cast(mask, DataType.INT64)
    expect(rank(mask) < 4, "its mask has four axes")
    if rank(mask) > 1:
        return op.Unsqueeze(op.Greater(mask, 0), [1] if rank(mask) == 3 else [1, 2])
    batch, keys = op.size(q, 0), op.positions(op.size(k, 2))
    has_starts = isinstance(batch, int) and mask.shape[0] == 2 * batch
    ends = op.slice(mask, 0, 0, batch) if has_starts else op.reshape(mask, [batch])
    is_seen = op.Less(keys, op.Unsqueeze(ends, [1, 2, 3]))
    if not has_starts:
        return is_seen
    return op.And(is_seen, op.GreaterOrEqual(keys, op.Unsqueeze(op.slice(mask, 0, batch), [1, 2, 3])))


@expands("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    op: Ops,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    scale: float | None = None,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Results:
    expect(key is not None and value is not None, "its keys and values are packed")
    inputs = [query, key, value]
    if bias is not None:
        features = static_size(query, 2, "number of features")
        parts = op.split(bias, 0, [features, features, static_size(bias, 0, "bias") - 2 * features])
        inputs = [x if rank(x) == 4 else op.Add(x, part) for x, part in zip(inputs, parts, strict=True)]
    q, k, v = (in_heads(op, each, num_heads) for each in inputs)
    k, v = _after(op, past_key, k), _after(op, past_value, v)
    biases = [score_bias, mask and bias_unless(op, _seen_by_mask(op, mask, q, k), q, mask_filter_value)]
    if unidirectional:
        # With one query, ONNX Runtime shows it every key.
        is_single = op.Equal(op.scalar(op.size(q, 2)), 1)
        biases.append(bias_unless(op, op.Or(_causal(op, q, k, past_key), is_single), q))
    return joined_heads(op, attend(op, q, k, v, biases, scale)[0]), k, v


def _of_projections(
    op: Ops, qkv: Sequence[Value], mask: Value | None, past: Value | None, score_bias: Value | None, **attributes: Any
) -> Results:
    """The keys and values of the past are stacked in one tensor."""
    expect(not attributes.pop("do_rotary", 0), "it rotates its keys")
    expect(not attributes.pop("past_present_share_buffer", 0), "its past and present share a buffer")
    pasts = [past and op.Squeeze(op.slice(past, 0, each, each + 1), [0]) for each in (0, 1)]
    result, *present = multi_head_attention(op, *qkv, None, mask, score_bias, *pasts, **attributes)  # type: ignore[misc,arg-type]
    is_wanted = len(op.node.outputs) > 1
    return result, op.Concat(*(op.Unsqueeze(each, [0]) for each in present), axis=0) if is_wanted else None


@expands("Attention", domain=MICROSOFT)
def projected_attention(
    op: Ops,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    **attributes: Any,
) -> Results:
    sizes = qkv_hidden_sizes or [static_size(weights, 1, "number of features") // 3] * 3
    qkv = op.split(op.added(op.MatMul(x, weights), bias), 2, sizes)
    return _of_projections(op, qkv, mask, past, score_bias, **attributes)


@expands("QAttention", domain=MICROSOFT)
def quantized_attention(
    op: Ops,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> Results:
    projected = integer_product(op, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    qkv = op.split(projected, 2, [static_size(weights, 1, "number of features") // 3] * 3)
    return _of_projections(op, qkv, mask, past, None, **attributes)
