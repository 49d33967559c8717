"""Rotary position embeddings."""

from __future__ import annotations

from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import expands
from iree_fusion_ext.importers.ops import MICROSOFT, Ops, Value, expect, rank, static_size


def in_heads(op: Ops, x: Value, heads: int) -> Value:
    """`[batch, length, features]` as `[batch, heads, length, depth]`, unless it is that already."""
    if rank(x) == 4:
        return x
    depth = static_size(x, 2, "number of features") // heads
    return op.Transpose(op.reshape(x, [*op.sizes(x)[:2], heads, depth]), perm=[0, 2, 1, 3])


def joined_heads(op: Ops, x: Value) -> Value:
    batch, heads, length, depth = op.sizes(x)
    return op.reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [batch, length, op.times(heads, depth)])


def rotated(op: Ops, x: Value, cos: Value, sin: Value, is_interleaved: int) -> Value:
    """`x` is in heads. The angles are `[batch or 1, length, pairs]`, and features past the pairs stay."""
    *outer, depth = op.sizes(x)
    pairs = static_size(cos, 2, "number of rotated features")
    turned = x if depth == 2 * pairs else op.slice(x, 3, 0, 2 * pairs)
    axis = 4 if is_interleaved else 3
    first, second = op.split(
        op.reshape(turned, [*outer, *((pairs, 2) if is_interleaved else (2, pairs))]), axis, [1, 1]
    )
    cos, sin = (op.Unsqueeze(each, [1, axis]) for each in (cos, sin))
    halves = op.Sub(op.Mul(first, cos), op.Mul(second, sin)), op.Add(op.Mul(second, cos), op.Mul(first, sin))
    result = op.reshape(op.Concat(*halves, axis=axis), [*outer, 2 * pairs])
    return result if turned is x else op.Concat(result, op.slice(x, 3, 2 * pairs), axis=3)


@expands("RotaryEmbedding")
def rotary_embedding(
    op: Ops,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    if positions is not None:
        cos, sin = op.Gather(cos, positions), op.Gather(sin, positions)
    if rotary_embedding_dim:
        cos, sin = (op.slice(each, 2, 0, rotary_embedding_dim // 2) for each in (cos, sin))
    if rank(x) == 4:
        return rotated(op, x, cos, sin, interleaved)
    heads = num_heads or static_size(x, 2, "number of features") // (2 * static_size(cos, 2, "number of angles"))
    return joined_heads(op, rotated(op, in_heads(op, x, heads), cos, sin, interleaved))


@expands("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_by_position(
    op: Ops,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    scale: float = 1.0,
    is_packed_batching: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    expect(scale == 1 and not is_packed_batching, "it is scaled, or its batch is packed")
    if rank(positions) < 2:  # That of the first token.
        positions = op.Unsqueeze(op.Add(op.cast(positions, DataType.INT64), op.positions(op.size(x, -2))), [0])
    attributes = {"interleaved": interleaved, "num_heads": num_heads, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(op, x, cos, sin, positions, **attributes)
