"""These operators normalize."""

import math

from runtime_tests.random_operators.draw import drawing


def _epsilon(draw):
    # It is large enough to show in the result.
    draw.maybe(epsilon=draw.real(0.01, 0.5))


def _spread(draw, shape, dtype):
    """Gives values of which no two are close, since a tiny variance magnifies every rounding."""
    count = math.prod(shape)
    return (draw.numbers.permutation(count).reshape(shape) * 4 / count - 1.5).astype(dtype)


@drawing("BatchNormalization")
def batch_norm(draw):
    dtype, shape = draw.dtype(), draw.shape(2, 5)
    _epsilon(draw)
    draw.maybe(momentum=draw.real(0, 1), training_mode=0)
    weights = [draw.small(shape[1:2], dtype) for _ in range(3)] + [draw.between(shape[1:2], dtype, 0.2, 2)]
    return [draw.data(draw.small(shape, dtype), static=[1]), *map(draw.weight, weights)]


@drawing("InstanceNormalization GroupNormalization")
def instance_norm(draw):
    dtype, (batch, channels, *image) = draw.dtype(), draw.distinct(draw.integer(3, 5), 2, 6)
    if draw.has("num_groups"):
        draw.set(num_groups=draw.pick(1, 2, 3))
        channels *= draw.attributes["num_groups"]
    draw.tolerance = 1e-5 * draw.has("stash_type")
    _epsilon(draw)
    data = draw.data(_spread(draw, [batch, channels, *image], dtype), static=[1])
    return [data, *(draw.weight(draw.small([channels], dtype)) for _ in range(2))]


@drawing("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(draw):
    dtype, shape = draw.dtype(), draw.shape(1)
    normalized = shape[draw.option("axis", draw.axis(len(shape)), -1) :]
    _epsilon(draw)
    # The statistics are kept in f32, even for doubles.
    draw.tolerance = 1e-5
    data = draw.data(_spread(draw, shape, dtype))
    scale = draw.weight(draw.small(draw.broadcastable(normalized) if draw.chance(0.2) else normalized, dtype))
    if draw.op != "LayerNormalization":
        return [data, scale]
    draw.optional_outputs(2)
    return [data, scale, draw.optional(draw.weight, draw.small(normalized, dtype))]


@drawing("MeanVarianceNormalization")
def mean_variance_norm(draw):
    shape = draw.distinct(4, 3, 7)
    draw.maybe(axes=draw.distinct(draw.integer(2, 4), 0, 3))
    return [draw.data(draw.small(shape, draw.dtype()))]


@drawing("LpNormalization")
def lp_norm(draw):
    shape = draw.shape(1)
    draw.maybe(axis=draw.axis(len(shape)), p=draw.pick(1, 2))
    return [draw.data(draw.spiced(draw.small(shape, draw.dtype()), [0]))]


@drawing("LRN")
def local_response_norm(draw):
    draw.set(size=draw.pick(1, 3, 5))
    draw.maybe(alpha=draw.real(0.1, 1), beta=draw.real(0.3, 1), bias=draw.real(1, 2))
    return [draw.data(draw.small(draw.sizes(4), draw.dtype()))]
