"""Rotary position embeddings."""

from __future__ import annotations

from iree_fusion_ext.frontends.onnx.operands import static
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, computes
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import INT64
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.tensor import Tensor, arange


def in_heads(x: Tensor, heads: int) -> Tensor:
    """`[batch, length, features]` as `[batch, heads, length, depth]`, unless it is that already."""
    if x.rank == 4:
        return x
    return views.transpose(views.reshape(x, [*x.shape[:2], heads, sizes.floordiv(x.shape[2], heads)]), [0, 2, 1, 3])


def joined_heads(x: Tensor) -> Tensor:
    batch, heads, length, depth = x.shape
    return views.reshape(views.transpose(x, [0, 2, 1, 3]), [batch, length, heads * depth])


def rotated(x: Tensor, cos: Tensor, sin: Tensor, is_interleaved: int) -> Tensor:
    """`x` is in heads. The angles are `[batch or 1, length, pairs]`, and features past the pairs stay."""
    outer, pairs, axis = x.shape[:3], cos.shape[2], 4 if is_interleaved else 3
    turned, rest = views.split(x, 3, [2 * pairs, sizes.require_natural(x.shape[3] - 2 * pairs)])
    paired = views.reshape(turned, [*outer, *((pairs, 2) if is_interleaved else (2, pairs))])
    first, second = views.split(paired, axis, [1, 1])
    cos, sin = (views.broadcast_to(views.unsqueeze(table, [1, axis]), first.shape) for table in (cos, sin))
    result = views.concat([first * cos - second * sin, second * cos + first * sin], axis)
    return views.concat([views.reshape(result, turned.shape), rest], 3)


def angles_at(positions: Tensor, *tables: Tensor) -> list[Tensor]:
    return [views.take(table, positions.cast(INT64), 0) for table in tables]


@computes("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    if positions is not None:
        cos, sin = angles_at(positions, cos, sin)
    if rotary_embedding_dim:
        cos, sin = (views.narrow(table, 2, 0, rotary_embedding_dim // 2) for table in (cos, sin))
    if x.rank == 4:
        return rotated(x, cos, sin, interleaved)
    heads = num_heads or static(sizes.floordiv(x.shape[2], 2 * cos.shape[2]), "number of heads")
    return joined_heads(rotated(in_heads(x, heads), cos, sin, interleaved))


@computes("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_by_position(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    scale: float = 1.0,
    is_packed_batching: int = 0,
    **attributes: int,
) -> Tensor:
    expect(scale == 1 and not is_packed_batching, "it is scaled, or its batch is packed")
    if positions.rank < 2:  # That of the first token.
        positions = views.unsqueeze(views.reshape(positions.cast(INT64), []) + arange(x.shape[-2]), [0])
    return rotary_embedding(x, cos, sin, positions, **attributes)
