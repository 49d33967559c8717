"""Products of quantized tensors, as exporters write them."""

import numpy as np

from tests.samples import sample


def any_bytes(*shape, most=128):
    return np.random.default_rng(shape).integers(-most, most, shape).astype(np.int8)


def widened(p, q, element, unsigned=False):
    cast = ("arith.uitofp", "arith.sitofp") if element == "f32" else ("arith.extui", "arith.extsi")
    wide = p.convert(cast[not unsigned], q, element)
    return type(wide)(
        wide.name, (q.array.view(np.uint8) if unsigned else q.array).astype(wide.array.dtype), wide.dynamic
    )


def centred(p, q, zero, unsigned=False, spec=None):
    return p.map("arith.subi", widened(p, q, "i32", unsigned), widened(p, zero, "i32", unsigned), spec=spec)


def dequantized(p, q, scale, zero=None, unsigned=False, spec=None):
    if zero is None:
        return p.map("arith.mulf", widened(p, q, "f32", unsigned), scale, spec=spec)
    return p.map("arith.mulf", p.convert("arith.sitofp", centred(p, q, zero, unsigned, spec), "f32"), scale, spec=spec)


def powers_of_two(*shape):
    return (2.0 ** np.random.default_rng(shape).integers(-2, 2, shape)).astype(np.float32)


@sample(
    "narrow-products",
    ragged=[13, 38, 43, ()],
    one_row=[1, 64, 80, ()],
    few_columns=[9, 12, 3, ()],
    dynamic=[7, 20, 33, (0,)],
)
def matmul_integer(p, rows, depth, columns, dynamic):
    x = centred(p, p.input(array=any_bytes(rows, depth), dynamic=dynamic), p.input(array=np.array(-56, np.int8)), True)
    return p.matmul(x, widened(p, p.weight(array=any_bytes(depth, columns)), "i32"), dtype=np.int64)


@sample("narrow-products", of_weights=["weight"], of_inputs=["input"])
def zero_points_on_both_sides(p, kind):
    x = centred(p, p.input(array=any_bytes(2, 5, 22)), p.input(array=any_bytes(2, 5)), spec="bmk,bm->bmk")
    w = centred(p, getattr(p, kind)(array=any_bytes(2, 22, 19)), getattr(p, kind)(array=any_bytes(19)), True)
    return p.matmul(x, w, init=p.input(2, 5, 19, dtype=np.int32))


@sample("narrow-products", seven_bits=[64], eight_bits=[128])
def extreme_bytes(p, most):
    """A saturating product is exact for the first, and would not be for the second."""
    x = widened(p, p.input(array=np.full((7, 24), -1, np.int8)), "i32", unsigned=True)
    columns = np.int8([-most, most - 1, 0] * 11)
    return p.matmul(x, widened(p, p.weight(array=np.tile(columns, (24, 1))), "i32"))


@sample("narrow-products", unsigned=[3, True, 2], signed=[8, False, 1])
def quantized_convolution(p, channels, unsigned, stride):
    zero, scale = p.weight(array=np.array(-126 if unsigned else 5, np.int8)), p.weight(array=np.array(0.5, np.float32))
    x = dequantized(p, p.input(array=any_bytes(2, channels, 9, 11)), scale, zero, unsigned)
    w = dequantized(
        p, p.weight(array=any_bytes(19, channels, 3, 2)), p.weight(array=powers_of_two(19)), spec="abcd,a->abcd"
    )
    padded = p.pad(x, [0, 0, 1, 1], [0, 0, 1, 0])
    return p.relu(p.conv("conv_2d_nchw_fchw", padded, w, (stride, stride), bias=p.weight(19)))


@sample("hoist-layouts", "narrow-products")
def quantized_pointwise_convolution(p):
    scale, zero = p.weight(array=np.array(0.5, np.float32)), p.weight(array=np.array(-100, np.int8))
    x = dequantized(p, p.input(array=any_bytes(2, 3, 5, 12)), scale, zero, unsigned=True)
    w = dequantized(p, p.weight(array=any_bytes(1, 1, 12, 19)), p.weight(array=powers_of_two(19)))
    return p.conv("conv_2d_nhwc_hwcf", x, w, bias=p.weight(19))


@sample("narrow-products")
def reshaped_between_dequantization_and_product(p):
    x = dequantized(p, p.input(array=any_bytes(3, 5, 12), dynamic=[0]), p.input(array=np.array(0.25, np.float32)))
    w = dequantized(p, p.weight(array=any_bytes(21, 12)), p.weight(array=powers_of_two(21)), spec="ab,a->ab")
    return p.matmul(p.collapse(x, [0, 1], [2]), p.transpose(w, 1, 0))


@sample("narrow-products", static=[()], dynamic=[(0,)])
def depthwise_convolution_of_integers(p, dynamic):
    x = centred(p, p.input(array=any_bytes(2, 9, 11, 21), dynamic=dynamic), p.input(array=np.array(-56, np.int8)), True)
    w = widened(p, p.weight(array=any_bytes(3, 2, 21)), "i32")
    return p.conv("depthwise_conv_2d_nhwc_hwc", p.pad(x, [0, 1, 1, 0], [0, 1, 0, 0], 0), w)


@sample("narrow-products")
def quantized_depthwise_convolution(p):
    scale, zero = p.weight(array=np.array(0.5, np.float32)), p.weight(array=np.array(-100, np.int8))
    x = dequantized(p, p.input(array=any_bytes(2, 9, 11, 21)), scale, zero, unsigned=True)
    w = dequantized(
        p, p.weight(array=any_bytes(3, 2, 21)), p.weight(array=powers_of_two(21)), p.weight(array=any_bytes(21))
    )
    return p.conv("depthwise_conv_2d_nhwc_hwc", p.pad(x, [0, 1, 1, 0], [0, 1, 0, 0]), w, (2, 1), bias=p.weight(21))


def pooled_bytes(p, unsigned, scale=0.5, padding=1):
    scale, zero = p.weight(array=np.array(scale, np.float32)), p.weight(array=np.array(-100, np.int8))
    x = dequantized(p, p.input(array=any_bytes(2, 19, 9, 11)), scale, zero, unsigned)
    return p.pool("max", p.pad(x, [0, 0, padding, 1], [0, 0, 1, 0], -np.inf), (3, 2), (2, 1))


sample("narrow-products", unsigned=[True], signed=[False])(pooled_bytes)
