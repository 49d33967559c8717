"""These operators move elements to places that depend on data."""

import math

import numpy as np

from runtime_tests.random_operators.draw import drawing


def _from_either_end(draw, indices, sizes):
    if draw.opset < 11 or draw.chance():
        return indices
    return np.asarray(indices - draw.between(indices.shape, np.int64, 0, 1) * sizes, indices.dtype)


def _indices(draw, shape, size):
    return _from_either_end(draw, draw.between(shape, draw.dtype(1), 0, size - 1), size)


def _reduction(draw):
    return draw.option("reduction", draw.pick("none", "add", "mul", *["max", "min"] * (draw.opset >= 18)), "none")


@drawing("Gather")
def gather(draw):
    shape = draw.shape(1)
    size = shape[draw.option("axis", draw.axis(len(shape)), 0)]
    return [draw.data(draw.values(shape, draw.dtype())), draw.data(_indices(draw, draw.shape(0, 2), size))]


@drawing("GatherElements")
def gather_elements(draw):
    shape = draw.shape(1)
    axis = draw.option("axis", draw.axis(len(shape)), 0)
    picked = [draw.pick(size, draw.integer(1, size)) for size in shape]
    picked[axis] = draw.integer(1, 8)
    return [draw.data(draw.values(shape, draw.dtype())), draw.data(_indices(draw, picked, shape[axis]))]


@drawing("GatherND")
def gather_nd(draw):
    shape = draw.shape(1)
    batch = draw.option("batch_dims", draw.integer(0, len(shape) - 1), 0)
    outer = shape[:batch] + draw.shape(0, 2)
    indices = np.stack([_indices(draw, outer, size) for size in shape[batch : draw.integer(batch + 1, len(shape))]], -1)
    return [draw.data(draw.values(shape, draw.dtype())), draw.data(indices, static=[-1])]


@drawing("Scatter ScatterElements")
def scatter_elements(draw):
    dtype, shape = draw.dtype(), draw.shape(1)
    axis, reduction = draw.option("axis", draw.axis(len(shape)), 0), _reduction(draw)
    picked = [draw.pick(size, draw.integer(1, size)) for size in shape]
    if reduction == "none":
        picked[axis], count = shape[axis], picked[axis]
        places = draw.numbers.random(picked).argsort(axis).take(range(count), axis).astype(draw.dtype(1))
        indices = _from_either_end(draw, places, shape[axis])
    else:
        indices = _indices(draw, picked, shape[axis])
    make = draw.small if reduction in ("add", "mul") else draw.values
    return [draw.data(make(shape, dtype)), draw.data(indices), draw.data(make(indices.shape, dtype))]


@drawing("ScatterND")
def scatter_nd(draw):
    dtype, shape, outer, reduction = draw.dtype(), draw.shape(1), draw.shape(0, 2), _reduction(draw)
    indexed = shape[: draw.integer(1, len(shape))]
    if math.prod(outer) > math.prod(indexed):
        outer = [math.prod(indexed)]
    places = draw.numbers.choice(math.prod(indexed), outer, replace=reduction != "none")
    indices = _from_either_end(draw, np.stack(np.unravel_index(places, indexed), -1), indexed)
    make = draw.small if reduction in ("add", "mul") else draw.values
    updates = make(outer + shape[len(indexed) :], dtype)
    return [draw.data(make(shape, dtype)), draw.data(indices, static=[-1]), draw.data(updates)]


@drawing("TensorScatter")
def tensor_scatter(draw):
    dtype, shape = draw.dtype(), draw.shape(3)
    axis = draw.option("axis", draw.signed(draw.integer(1, len(shape) - 1), len(shape)), -2)
    update = list(shape)
    update[axis] = draw.integer(1, shape[axis])
    is_circular = draw.option("mode", draw.pick("linear", "circular")) == "circular"
    starts = draw.between(shape[:1], np.int64, 0, 2 * shape[axis] if is_circular else shape[axis] - update[axis])
    cache = draw.data(draw.values(shape, dtype))
    return [cache, draw.data(draw.values(update, dtype)), draw.optional(draw.data, starts)]


@drawing("OneHot")
def one_hot(draw):
    shape, depth = draw.shape(0, 3), draw.integer(1, 8)
    # ONNX Runtime has only a few of the combinations that the schema allows.
    types = draw.pick("i8 i8 i8", "i8 i8 f4", "i8 i4 f4", "i4 i4 f4", "f4 f4 f4", "i8 f4 i4", "f4 i8 i8").split()
    draw.maybe(axis=draw.axis(len(shape) + 1))
    indices = draw.between(shape, np.int64, (-depth - 1) * (draw.opset >= 11), depth + 1).astype(types[0])
    return [draw.data(indices), np.full(draw.pick([], [1]), depth, types[1]), draw.weight(draw.values([2], types[2]))]


@drawing("ReverseSequence")
def reverse_sequence(draw):
    shape, time = draw.shape(2), draw.pick(0, 1)
    if time or draw.chance():
        draw.set(time_axis=time, batch_axis=1 - time)
    lengths = draw.between([shape[1 - time]], np.int64, 1, shape[time])
    return [draw.data(draw.values(shape, draw.dtype())), draw.data(lengths)]


@drawing("NonZero")
def non_zero(draw):
    return [draw.data(draw.spiced(draw.tied(draw.shape(1), draw.dtype())))]


@drawing("Compress")
def compress(draw):
    shape = draw.shape(1)
    axis = draw.option("axis", draw.axis(len(shape)))
    size = math.prod(shape) if axis is None else shape[axis]
    condition = draw.small([draw.pick(size, draw.integer(1, size))], np.bool_)
    return [draw.data(draw.values(shape, draw.dtype())), draw.data(condition)]


@drawing("Unique")
def unique(draw):
    shape = draw.shape(1, 3)
    axis = draw.option("axis", draw.axis(len(shape)), 0)
    draw.flags("sorted")
    draw.optional_outputs(3)
    repeated = draw.between([shape[axis]], np.int64, 0, shape[axis] - 1)
    return [draw.data(draw.tied(shape, draw.dtype()).take(repeated, axis))]


@drawing("TfIdfVectorizer")
def n_grams(draw):
    singles, pairs = draw.distinct(3, 0, 4), draw.distinct(4, 0, 4)
    shortest, longest = draw.pick((1, 1), (1, 2), (2, 2))
    draw.set(pool_int64s=singles + pairs, ngram_counts=[0, 3], ngram_indexes=draw.distinct(5, 0, 4))
    draw.set(min_gram_length=shortest, max_gram_length=longest, max_skip_count=draw.integer(0, 2))
    draw.set(mode=draw.pick("TF", "IDF", "TFIDF"))
    return [draw.data(draw.between(draw.shape(1, 2), draw.dtype(), 0, 4))]
