"""Convolutions and pooling in one or two dimensions, with channels first or last."""

import numpy as np

from runtime_tests.generator.contractions import dequantized
from runtime_tests.generator.elementwise import quantized
from tests.programs import Program

_NO_DATA = (-9999, -32768, 1e8, 1e20, -3.4e38, np.nan, np.inf)


def _window(w, spatial):
    """Taps, strides and dilations."""
    if w.chance(0.4):
        return [[each] * len(spatial) for each in (3, 1, 1)]
    return [[w.random.randint(1, top) for _ in spatial] for top in (3, 2, 2)]


def _dynamic_axes(w, axes):
    return [at for at, axis in enumerate(axes) if axis != "c" and w.chance(0.3)]


def _dynamic_positions(w, image):
    """The result of a dynamic image may well be static."""
    return image.dynamic - {0} if w.chance(0.5) else ()


def convolve(w, x):
    spatial = "w" if len(x.shape) == 3 else "hw"
    first = w.chance(0.6)
    image = f"nc{spatial}" if first else f"n{spatial}c"
    if len(x.shape) != len(image) or image.index("c") in x.dynamic or 0 in x.shape[1:]:
        x = w.fresh([w.random.randint(1, 2), *(w.size() for _ in image[1:])], _dynamic_axes(w, image))
    taps, strides, dilations = _window(w, spatial)
    sizes = dict(zip(image, x.shape, strict=True))
    low = {
        axis: max(w.random.randint(0, 1), (t - 1) * d + 1 - sizes[axis])
        for axis, t, d in zip(spatial, taps, dilations, strict=True)
    }
    high = [w.random.randint(0, 1) * (axis in spatial) for axis in image]
    is_quantized = not w.extreme and w.chance(0.3)
    x = dequantized(w, quantized(w, x), []) if is_quantized else x
    kind = w.one_of("conv", "conv", "depthwise", *(["max", "sum"] if first else []))
    fill = -np.inf if kind == "max" and w.chance(0.5) else w.one_of(0.0, 0.0, 1.0)
    x = w.p.pad(x, [low.get(axis, 0) for axis in image], high, fill)
    if kind in ("max", "sum"):
        return w.p.pool(kind, x, taps, strides)
    sizes |= dict(zip(spatial, taps, strict=True), f=w.size())
    if kind == "depthwise":
        name, axes = "depthwise_conv", f"c{spatial}" if first else f"{spatial}c"
    else:
        name, axes = "conv", f"fc{spatial}" if first else f"{spatial}cf"
    bias = w.fresh([sizes["f" if "f" in axes else "c"]]) if w.chance(0.5) else None
    weights = w.fresh([sizes[axis] for axis in axes], dtype=np.int8 if is_quantized else np.float32)
    if is_quantized:
        weights = dequantized(w, weights, [axes.index("f" if "f" in axes else "c")])
    name = f"{name}_{len(spatial)}d_{image}_{axes}"
    return _exact(w, w.p.conv(name, x, weights, strides, dilations, bias, dynamic=_dynamic_positions(w, x)))


def _exact(w, sums):
    """Extreme steps compare their values, so Winograd's error is rounded away for them."""
    return w.p.map("math.roundeven", sums) if w.extreme else sums


def convolve_many_channels(w, x):
    """Large enough for Winograd's transforms to pay. The result is a new branch, as `x` is too small."""
    sizes = {"n": 1, "h": w.one_of(15, 16, 18, 31), "w": w.one_of(16, 17, 19, 33)}
    sizes |= {axis: w.one_of(32, 40, 48, 56) for axis in "cf"}
    axes, filter_axes = w.one_of(("nchw", "fchw"), ("nhwc", "hwcf"))
    pixels = w.data([sizes[axis] for axis in axes])
    has_outliers = w.chance(0.5)
    if has_outliers:
        # Whole pixels, or single channels of them.
        places = [1 if axis == "c" and w.chance(0.5) else sizes[axis] for axis in axes]
        is_outlier = w.numbers().random(places) < w.one_of(1, 5, 40) / np.prod(places)
        pixels = np.where(is_outlier, np.float32(w.one_of(*_NO_DATA)), pixels)
    image = w.p.input(array=pixels, dynamic=_dynamic_axes(w, axes))
    if w.chance(0.5):
        image = w.p.pad(image, *[[int(axis in "hw") for axis in axes]] * 2)
    weights = w.p.weight(array=w.data([3 if axis in "hw" else sizes[axis] for axis in filter_axes]).clip(-1, 1))
    bias = w.fresh([sizes["f"]]) if w.chance(0.5) else None
    name, dynamic = f"conv_2d_{axes}_{filter_axes}", _dynamic_positions(w, image)
    sums = w.p.conv(name, image, weights, bias=bias, dynamic=dynamic)
    if not has_outliers:
        return _exact(w, sums)
    # A result that reads an outlier depends on the order of its sum. The others must not notice it.
    scratch = Program()
    outliers = scratch.input(array=(~(np.abs(image.array) <= 2)).astype(np.float32))
    reads = scratch.conv(name, outliers, scratch.input(array=np.ones_like(weights.array))).array
    return _exact(w, w.p.select(w.p.input(array=reads == 0, dynamic=sums.dynamic), sums, w.p.fill(0.0, [])))


STEPS = {convolve: 4, convolve_many_channels: 1.2}
