import numpy as np

from tests.samples import sample

GEMM_RULES = ("conv-to-gemm", "decompose-broadcasts", "propagate-reshapes", "fuse-elementwise")


@sample(
    "conv-to-gemm",
    channels_last=["conv_2d_nhwc_hwcf", (2, 11, 13, 3), (2, 4, 3, 5), (2, 1), (1, 2)],
    channels_first=["conv_2d_nchw_fchw", (2, 3, 14, 17), (7, 3, 3, 2), (1, 3), (2, 1)],
    features_first=["conv_2d_nhwc_fhwc", (1, 9, 8, 3), (5, 2, 4, 3), None, None],
    one_dimensional=["conv_1d_nwc_wcf", (3, 23, 2), (4, 2, 5), (3,), (2,)],
    one_dimensional_channels_first=["conv_1d_ncw_fcw", (2, 3, 19), (5, 3, 4), None, None],
    grouped=["conv_2d_ngchw_gfchw", (2, 3, 4, 9, 11), (3, 5, 4, 2, 3), (1, 2), None],
)
def convolution(p, name, image, filter, strides, dilations):
    return p.conv(name, p.input(*image), p.input(*filter), strides, dilations)


@sample("conv-to-gemm")
def convolution_of_bytes(p):
    return p.conv(
        "conv_2d_nhwc_hwcf", p.input(2, 7, 9, 3, dtype=np.int8), p.weight(2, 4, 3, 5, dtype=np.int8), dtype=np.int32
    )


@sample(*GEMM_RULES, static=[()], dynamic_batch=[(0,)])
def convolution_with_row_bias(p, dynamic):
    conv = p.conv("conv_2d_nhwc_hwcf", p.input(2, 8, 12, 3, dynamic=dynamic), p.weight(2, 4, 3, 5), bias=p.weight(5))
    return p.relu(p.map("arith.addf", conv, p.input(7), spec="nhwf,h->nhwf"))


@sample("decompose-broadcasts")
def implicit_broadcast_and_transpose(p):
    return p.map("arith.subf", p.input(3, 7, 5), p.input(5, 1, 3), spec="ijk,k0i->kij")


@sample("propagate-reshapes", static=[()], dynamic=[(0,)])
def index_below_an_expand(p, dynamic):
    wide = p.expand(p.input(15, 7, dynamic=dynamic), [3, 5], [7])
    return p.add_index(p.add_index(p.map("arith.mulf", wide, p.input(7)), 0), 1)


@sample("propagate-reshapes", static=[()], dynamic=[(1,)])
def index_below_a_collapse(p, dynamic):
    flat = p.collapse(p.input(3, 5, 7, dynamic=dynamic), [0, 1], [2])
    return p.add_index(p.map("arith.subf", flat, p.input(15, dynamic=[0] if dynamic else ()), spec="ij,i->ij"), 0)


def linear(p, x, features, bias=True):
    """As IREE's Torch importer writes it."""
    batch, _, depth = x.shape
    weights = p.broadcast(
        p.weight(depth, features), (batch, depth, features), [0], sizes=[p.size(x, 0), depth, features]
    )
    product = p.matmul(x, weights)
    return p.map("arith.addf", product, p.weight(features)) if bias else product


@sample("propagate-reshapes", static=[()], dynamic=[(0, 1)])
def imported_linear_layers(p, dynamic):
    return linear(p, p.relu(linear(p, p.input(2, 5, 7, dynamic=dynamic), 9)), 3)
