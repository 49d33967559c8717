"""Layer and RMS norms, with the sums and embeddings that ONNX Runtime fuses into them."""

from __future__ import annotations

from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.ops import MICROSOFT, Ops, Value, rank


@expands("RMSNormalization")
@expands("SimplifiedLayerNormalization", domain=MICROSOFT)
def rms_norm(op: Ops, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    wide = x if x.dtype == DataType.DOUBLE else op.cast(x, DataType.FLOAT)
    mean = op.reduce("ReduceMean", op.Mul(wide, wide), range(axis % rank(x), rank(x)))
    return op.Mul(op.cast(op.Mul(wide, op.Reciprocal(op.Sqrt(op.Add(mean, epsilon)))), scale.dtype), scale)


@expands("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    op: Ops,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = op.added(x, bias, skip)
    return op.LayerNormalization(total, scale, shift, epsilon=epsilon), None, None, total


@expands("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    op: Ops, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> Results:
    total = op.added(x, bias, skip)
    return rms_norm(op, total, scale, epsilon=epsilon), None, None, total


@expands("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    op: Ops,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Results:
    batch, length = op.sizes(ids)
    placed = op.slice(positions, 0, 0, length) if position_ids is None else op.Gather(positions, position_ids)
    total = op.added(op.Gather(words, ids), placed, segment_ids and op.Gather(segments, segment_ids))
    if mask is None:
        lengths = op.full([batch], 0, DataType.INT32)
    else:
        is_one = op.cast(op.Equal(op.cast(mask, DataType.INT64), 1), DataType.INT32)
        lengths = op.reduce("ReduceSum", is_one, [1], keepdims=0)
    return op.LayerNormalization(total, scale, shift, epsilon=epsilon), lengths, total
