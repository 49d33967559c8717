"""Convolutions and pooling in one or two dimensions, with channels first or last."""


def _window(w, spatial):
    """Taps, strides and dilations."""
    if w.chance(0.4):
        return [[each] * len(spatial) for each in (3, 1, 1)]
    return [[w.random.randint(1, top) for _ in spatial] for top in (3, 2, 2)]


def convolve(w, x):
    if len(x.shape) not in (3, 4) or x.dynamic - {0}:
        x = w.fresh([w.random.randint(1, 2), w.size(), w.size(), w.size()], w.one_of((), (), (0,)))
    spatial = "hw"[4 - len(x.shape) :]
    first = w.chance(0.6)
    image = f"nc{spatial}" if first else f"n{spatial}c"
    taps, strides, dilations = _window(w, spatial)
    sizes = dict(zip(image, x.shape, strict=True))
    low = {
        axis: max(w.random.randint(0, 1), (t - 1) * d + 1 - sizes[axis])
        for axis, t, d in zip(spatial, taps, dilations, strict=True)
    }
    high = [w.random.randint(0, 1) * (axis in spatial) for axis in image]
    x = w.p.pad(x, [low.get(axis, 0) for axis in image], high, w.one_of(0.0, 0.0, 1.0))
    kind = w.one_of("conv", "conv", "depthwise", "pool")
    if kind == "pool" and first:
        return w.p.pool(w.one_of("max", "sum"), x, taps, strides)
    sizes |= dict(zip(spatial, taps, strict=True), f=w.size())
    if kind == "depthwise":
        name, axes = "depthwise_conv", f"c{spatial}" if first else f"{spatial}c"
    else:
        name, axes = "conv", f"fc{spatial}" if first else f"{spatial}cf"
    bias = w.fresh([sizes["f" if "f" in axes else "c"]]) if w.chance(0.5) else None
    weights = w.fresh([sizes[axis] for axis in axes])
    return w.p.conv(f"{name}_{len(spatial)}d_{image}_{axes}", x, weights, strides, dilations, bias)


def convolve_many_channels(w, x):
    """Large enough for Winograd's transforms to pay. The result is a new branch, as `x` is too small."""
    channels, features = (w.one_of(40, 48, 56) for _ in range(2))
    image = w.p.input(array=w.data([1, channels, w.one_of(15, 16, 18), w.one_of(16, 17, 19)]))
    padded = w.p.pad(image, [0, 0, 1, 1], [0, 0, 1, 1])
    weights = w.p.weight(array=w.data([features, channels, 3, 3]).clip(-1, 1))
    return w.p.conv("conv_2d_nchw_fchw", padded, weights, bias=w.fresh([features]) if w.chance(0.5) else None)


STEPS = {convolve: 4, convolve_many_channels: 0.3}
