"""Normalizations, with the sums and embeddings that ONNX Runtime fuses into them."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.frontends.onnx.operands import added, dtype_of, one_of
from iree_fusion_ext.frontends.onnx.operators.gathers import gather
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, Results, computes, keeps_types, this_node, widened
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import INT32
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.reductions import accumulate, mean, reduced
from iree_fusion_ext.frontends.tensors.tensor import Tensor, full


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """`x` less its mean, the mean, and the variance."""
    centre = mean(x := x.settled(), axes)
    centred = (x - centre).settled()
    return centred, centre, mean(centred * centred, axes)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centred, _, variance = _moments(x, axes)
    return centred * (variance + epsilon).math("rsqrt")


def _affine(x: Tensor, scale: Tensor, shift: Tensor | None = None) -> Tensor:
    factor, term = (y and views.broadcast_to(y.cast(x.dtype), x.shape) for y in (scale, shift))
    return added(x * factor, term)


def _per_channel(x: Tensor, *tables: Tensor) -> list[Tensor]:
    for table in tables:
        sizes.require_equal(table.shape[0], x.shape[1] if x.rank > 1 else 1)
    return [views.along(table.cast(x.dtype), 1, x.rank) for table in tables]


@keeps_types("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Results:
    centred, centre, variance = _moments(widened(x), range(views.axis_in(axis, x.rank), x.rank))
    inverse, stash = (variance + epsilon).math("rsqrt").settled(), dtype_of(stash_type)
    return _affine(centred * inverse, scale, shift).cast(x.dtype), centre.cast(stash), inverse.cast(stash)


@keeps_types("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Results:
    wide = widened(x).settled()
    inverse = (mean(wide * wide, range(views.axis_in(axis, x.rank), x.rank)) + epsilon).math("rsqrt").settled()
    return _affine(wide * inverse, scale).cast(scale.dtype), inverse.cast(dtype_of(stash_type))


@computes("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, shift: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _affine(_standardized(x, range(2, x.rank), epsilon), *_per_channel(x, scale, shift))


@computes("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, shift: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    grouped = views.reshape(x, [x.shape[0], num_groups, sizes.floordiv(x.shape[1], num_groups), *x.shape[2:]])
    own = grouped.shape[1 : 2 if this_node().opset < 21 else 3]  # At first there was one scale for a group.
    tables = (views.along(views.reshape(table, own), 1, grouped.rank) for table in (scale, shift))
    return views.reshape(_affine(_standardized(grouped, range(2, grouped.rank), epsilon), *tables), x.shape)


@keeps_types("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Results:
    expect(spatial, "it has statistics for each position")
    wide = widened(x)
    scale, shift, centre, variance = _per_channel(wide, scale, shift, running_mean, running_variance)
    if not training_mode:
        factor = (scale * (variance + epsilon).math("rsqrt")).settled()
        return ((wide * factor + (shift - centre * factor)).cast(x.dtype),)
    centred, *own = _moments(wide, [0, *range(2, x.rank)])
    result = centred * (scale * (own[1] + epsilon).math("rsqrt")) + shift
    updated = (old * momentum + new * (1 - momentum) for old, new in zip((centre, variance), own, strict=True))
    return result.cast(x.dtype), *(views.reshape(y, [-1]).cast(running_mean.dtype) for y in updated)


@computes("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    centred, _, variance = _moments(x, axes)
    return centred / (variance.math("sqrt") + epsilon)


@computes("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """A vector of zeros gives zeros."""
    is_euclidean = one_of(p, "p", 1, 2) == 2
    length = reduced("add", x * x, [axis]).math("sqrt") if is_euclidean else reduced("add", abs(x), [axis])
    return x / length.equals(0).where(1, length)


@computes("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    zeros = [0] * (x.rank - 2)
    squares = views.pad(x * x, [(size - 1) // 2, *zeros], [size // 2, *zeros]).stored()
    sums = accumulate("add", x.shape, [size], lambda place, step: squares[views.replaced(place, 1, place[1] + step[0])])
    base = sums * (alpha / size) + bias
    return x * base.apply("powf", base, -beta)


@computes("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = added(x, bias, skip).settled()
    return _affine(_standardized(total, [-1], epsilon), scale, shift), None, None, total


@computes("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> Results:
    total = added(x, bias, skip).settled()
    return rms_norm(total, scale, epsilon=epsilon)[0], None, None, total


@computes("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Results:
    batch, length = ids.shape
    placed = gather(positions, position_ids) if position_ids else views.narrow(positions, 0, 0, length)
    total = added(gather(words, ids), placed, segments and segment_ids and gather(segments, segment_ids)).settled()
    lengths = reduced("add", mask.equals(1).cast(INT32), [1], keepdims=False) if mask else full([batch], 0, INT32)
    return _affine(_standardized(total, [-1], epsilon), scale, shift), lengths, total
