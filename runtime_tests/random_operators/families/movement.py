"""These operators move elements to places that are known when compiling."""

import math

import numpy as np

from runtime_tests.random_operators.draw import drawing, int64


def _data(draw, shape, static=()):
    return draw.data(draw.values(shape, draw.dtype()), static)


@drawing("Transpose")
def transpose(draw):
    shape = draw.shape(0, 5)
    if shape:
        draw.maybe(perm=draw.distinct(len(shape), 0, len(shape) - 1))
    return [_data(draw, shape)]


@drawing("Concat")
def concat(draw):
    dtype, shape = draw.dtype(), draw.shape(1)
    axis = draw.axis(len(shape))
    draw.set(axis=axis)
    parts = []
    for size in draw.distinct(draw.integer(1, 4), 0 if draw.chance(0.2) else 1, 5):
        shape[axis] = size
        parts.append(draw.data(draw.values(shape, dtype)))
    return parts


@drawing("Split")
def split(draw):
    shape, sizes = draw.shape(1), draw.distinct(draw.integer(1, 4), 1, 5)
    axis = draw.option("axis", draw.axis(len(shape)), 0)
    draw.outputs = [True] * len(sizes)
    if draw.chance():
        shape[axis] = sum(sizes)
        return [_data(draw, shape), draw.moved("split", sizes)]
    draw.set(num_outputs=len(sizes))
    shortfall = draw.integer(0, min(sizes[0], len(sizes)) - 1) if draw.has("num_outputs") else 0
    shape[axis] = sizes[0] * len(sizes) - shortfall
    return [_data(draw, shape)]


@drawing("Slice")
def slice_(draw):
    shape = draw.shape(1)
    has_axes, has_steps = draw.chance(0.8), draw.opset >= 10 and draw.chance(0.7)
    axes = draw.axes(len(shape)) if has_axes else list(range(len(shape)))
    dtype = draw.dtype(1) if draw.opset >= 10 else np.int64
    far = int(np.iinfo(dtype).max)
    starts, ends, steps = [], [], [draw.pick(1, 1, 2, 3, -1, -2) if has_steps else 1 for _ in axes]
    for axis, step in zip(axes, steps, strict=True):
        size = shape[axis]
        low, high = sorted(draw.distinct(2, 0, size), reverse=draw.chance(0.05))
        low = draw.pick(low, low, low - size, -size - 2, -far)
        high = draw.pick(high, high, high - size or size, size + 2, far)
        starts.append(low if step > 0 else high)
        ends.append(high if step > 0 else low)
    bounds = [draw.moved("starts", starts, dtype), draw.moved("ends", ends, dtype)]
    rest = [draw.moved("axes", axes, dtype) if has_axes else None, np.array(steps, dtype) if has_steps else None]
    return [_data(draw, shape), *bounds, *rest]


@drawing("Pad")
def pad(draw):
    dtype, shape = draw.dtype(), draw.shape(1)
    mode = draw.option("mode", draw.pick("constant", "reflect", "edge", *["wrap"] * (draw.opset >= 19)), "constant")
    axes = draw.optional(draw.axes, len(shape)) if draw.takes("axes") else None
    sizes = [shape[axis] for axis in axes or range(len(shape))] * 2
    crops = mode == "constant" and draw.chance(0.3)
    pads = [draw.integer(-((size - 1) // 2) * crops, min(size - 1, 4) if mode == "reflect" else 4) for size in sizes]
    draw.maybe(value=draw.real(-3, 3))
    fill = draw.optional(draw.weight, draw.values([], dtype)) if draw.takes("constant_value") else None
    return [draw.data(draw.values(shape, dtype)), draw.moved("pads", pads), fill, axes and int64(axes)]


@drawing("CenterCropPad")
def center_crop_pad(draw):
    shape = draw.shape(1)
    axes = draw.option("axes", draw.axes(len(shape)), shape)
    return [_data(draw, shape), np.array(draw.sizes(len(axes)), draw.dtype(1))]


@drawing("Tile")
def tile(draw):
    shape = draw.shape(0, 3)
    return [_data(draw, shape), int64(draw.distinct(len(shape), 1, 4))]


@drawing("DepthToSpace SpaceToDepth")
def blocks(draw):
    block, *shape = draw.distinct(5, 1, 5)
    factors = [1, block * block, 1, 1] if draw.op == "DepthToSpace" else [1, 1, block, block]
    draw.set(blocksize=block)
    draw.maybe(mode=draw.pick("DCR", "CRD", "CRD"))
    return [_data(draw, [math.prod(pair) for pair in zip(shape, factors, strict=True)], static=[1])]


@drawing("Trilu")
def triangle(draw):
    draw.flags("upper")
    return [_data(draw, draw.shape(2)), draw.optional(draw.weight, int64(draw.integer(-5, 5)))]
