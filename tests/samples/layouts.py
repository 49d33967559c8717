import numpy as np

from tests.samples import sample


@sample(
    "hoist-layouts",
    plain=["conv_2d_nchw_fchw", (2, 3, 11, 13), (5, 3, 2, 4), None, None],
    strided_dilated=["conv_2d_nchw_fchw", (2, 3, 14, 17), (19, 3, 3, 2), (2, 1), (1, 3)],
    one_dimensional=["conv_1d_ncw_fcw", (2, 3, 23), (5, 3, 4), (3,), (2,)],
    depthwise=["depthwise_conv_2d_nchw_chw", (2, 19, 11, 13), (19, 3, 5), (2, 1), (1, 2)],
    depthwise_1d=["depthwise_conv_1d_ncw_cw", (2, 5, 17), (5, 3), (2,), None],
    grouped=["conv_2d_ngchw_gfchw", (2, 3, 4, 9, 11), (3, 5, 4, 2, 3), (1, 2), None],
    grouped_features_first=["conv_2d_ngchw_fgchw", (2, 3, 4, 9, 11), (5, 3, 4, 2, 3), None, None],
    pointwise=["conv_2d_nchw_fchw", (2, 7, 5, 9), (11, 7, 1, 1), None, None],
    strided_pointwise=["conv_2d_nchw_fchw", (2, 7, 6, 9), (11, 7, 1, 1), (2, 3), None],
)
def channels_first(p, name, image, filter, strides, dilations):
    return p.relu(p.conv(name, p.input(*image), p.weight(*filter), strides, dilations))


@sample("hoist-layouts")
def integer_convolution(p):
    return p.conv(
        "conv_2d_nchw_fchw", p.input(1, 3, 7, 9, dtype=np.int8), p.input(5, 3, 2, 4, dtype=np.int8), dtype=np.int32
    )


@sample("hoist-layouts", max=["max", (2, 3), (2, 1)], sum=["sum", (3, 2), (1, 2)], max_1d=["max", (3,), (2,)])
def pooling(p, kind, window, strides):
    image = p.input(2, 11, *(9, 13)[: len(window)])
    ones = [0, 0, *[1] * len(window)]
    return p.pool(kind, p.pad(image, ones, ones, -np.inf if kind == "max" else 0), window, strides)


def _conv(p, x, features, size=3):
    padding = [0, 0, size // 2, size // 2]
    padded = p.pad(x, padding, padding) if size > 1 else x
    return p.conv("conv_2d_nchw_fchw", padded, p.weight(features, x.shape[1], size, size), bias=p.weight(features))


@sample("hoist-layouts", static=[()], dynamic_batch=[(0,)])
def residual_block(p, dynamic):
    x = p.relu(_conv(p, p.input(2, 3, 6, 7, dynamic=dynamic), 5))
    joined = p.map("arith.addf", _conv(p, p.relu(_conv(p, x, 4, size=1)), 5), x)
    return p.reduce("arith.maximumf", p.map("arith.subf", joined, p.input(5), spec="nchw,c->nchw"), "nchw->nc", -np.inf)


@sample("hoist-layouts")
def slices_and_concats(p):
    x = _conv(p, p.input(1, 3, 5, 7), 6)
    halves = [p.slice(x, None, (start, 3, 2), None, None) for start in (1, 0)]
    return _conv(p, p.concat(1, *halves, p.weight(1, 2, 5, 7)), 4)


@sample("hoist-layouts")
def concat_by_insertion(p):
    x = p.input(1, 3, 5, 7)
    whole = p.insert(_conv(p, x, 2), p.fill(0, (1, 6, 5, 7)), [0, 0, 0, 0])
    return _conv(p, p.insert(_conv(p, x, 4), whole, [0, 2, 0, 0]), 9)


@sample("hoist-layouts")
def groups_between_reshapes(p):
    grouped = p.expand(_conv(p, p.input(1, 3, 8, 9), 6), [1], [2, 3], [8], [9])
    return _conv(
        p, p.collapse(p.conv("conv_2d_ngchw_gfchw", grouped, p.weight(2, 5, 3, 2, 3)), [0], [1, 2], [3], [4]), 4
    )


@sample("hoist-layouts")
def squeeze_and_excite(p):
    x = _conv(p, p.input(2, 3, 5, 7), 4)
    gate = _conv(p, p.reduce("arith.maximumf", x, "nchw->nc00", -np.inf), 4, size=1)
    return p.map("arith.addf", x, gate, spec="nchw,nc00->nchw")


@sample("hoist-layouts")
def flattened_features(p):
    return p.collapse(_conv(p, p.input(2, 3, 5, 7), 4), [0], [1, 2, 3])


@sample("hoist-layouts")
def convolution_broadcast_in_the_middle(p):
    conv = p.conv("conv_2d_nchw_fchw", p.input(2, 3, 19, 6), p.input(12, 3, 3, 3))
    return p.map("arith.addf", conv, p.input(2, 12, 5, 17, 4), spec="nchw,ncdhw->ncdhw")


@sample("hoist-layouts")
def one_window_leaves_a_row_unread(p):
    return p.pool("sum", p.input(5, 6, 3, 5), (2, 3), (2, 2))
