"""Transposed convolutions, pads that crop and poolings that round up, beside ONNX Runtime."""

import numpy as np
import pytest

from tests.onnx_models import assert_as_onnx_runtime, given, normal, one_node, parsed

IMAGE = given(normal(2, 6, 7, 9), "batch", None, "height", "width")
FIXED = given(IMAGE.array)


def deconv(x, *shape, **attributes):
    return one_node("ConvTranspose", x, normal(6, *shape), normal(shape[0] * attributes.get("group", 1)), **attributes)


def pool(x=FIXED, op_type="AveragePool", **attributes):
    return one_node(op_type, x, ceil_mode=1, version=19, **attributes)


CASES = {
    "depthwise": lambda: deconv(FIXED, 1, 4, 4, group=6, strides=[2, 2], pads=[1] * 4),
    "grouped": lambda: deconv(IMAGE, 2, 3, 2, group=3, strides=[2, 3], pads=[0, 1, 2, 0], output_padding=[1, 0]),
    "dilated": lambda: deconv(FIXED, 4, 3, 2, strides=[3, 1], dilations=[2, 3]),
    "stride_beyond_the_filter": lambda: deconv(FIXED, 4, 2, 1, strides=[3, 2]),
    "pads_beyond_the_filter": lambda: deconv(FIXED, 4, 2, 3, strides=[2, 1], pads=[3, 4, 2, 0]),
    "same_upper": lambda: deconv(IMAGE, 4, 3, 4, strides=[2, 3], auto_pad="SAME_UPPER"),
    "same_lower": lambda: deconv(FIXED, 4, 3, 4, strides=[2, 3], auto_pad="SAME_LOWER"),
    "output_shape": lambda: deconv(FIXED, 4, 3, 3, strides=[2, 2], output_shape=[16, 16]),
    "of_sound": lambda: deconv(given(normal(1, 6, 11), None, None, "length"), 5, 16, strides=[8], pads=[4, 4]),
    "filter_at_run_time": lambda: one_node("ConvTranspose", FIXED, given(normal(6, 2, 3, 3)), strides=[2, 2]),
    "pad_that_crops": lambda: one_node("Pad", IMAGE, np.int64([0, 0, -1, 2, 0, -2, 1, -3]), np.float32(5)),
    "reflection_that_crops": lambda: one_node(
        "Pad", FIXED, np.int64([-2, 2]), None, np.int64([-1]), mode="reflect", version=18
    ),
    "mean_without_pads": lambda: pool(kernel_shape=[2, 2], strides=[2, 2], count_include_pad=1),
    "mean_counting_pads": lambda: pool(
        IMAGE, kernel_shape=[3, 4], strides=[3, 2], pads=[1, 1, 0, 1], count_include_pad=1
    ),
    "mean_not_counting_pads": lambda: pool(kernel_shape=[3, 4], strides=[3, 2], pads=[1, 1, 0, 1]),
    "no_window_starts_in_the_padding": lambda: pool(
        kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, count_include_pad=1
    ),
    "no_maximum_starts_in_the_padding": lambda: pool(
        FIXED, "MaxPool", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4
    ),
    "maximum": lambda: pool(IMAGE, "MaxPool", kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 1, 0]),
}


@pytest.mark.parametrize("name", CASES)
def test_matches(name, tmp_path):
    model, feed = CASES[name]()
    assert_as_onnx_runtime(model, [feed], tmp_path)


def test_a_transposed_convolution_on_each_device(backend, tmp_path):
    model, feed = CASES["grouped"]()
    assert_as_onnx_runtime(model, [feed, {"x0": normal(1, 6, 2, 1)}], tmp_path, backend)


def test_a_slice_keeps_its_axis_of_one_for_an_expand(tmp_path):
    model = parsed("""(float[b, n] x) => (float[b, n] y)
    <float[1, 6] w = {1, 2, 3, 4, 5, 6}, int64[1] zero = {0}, int64[1] one = {1}> {
        n = Shape<start = 1>(x)
        row = Slice(w, zero, n, one)
        shape = Shape(x)
        y = Expand(row, shape)
    }""")
    assert_as_onnx_runtime(model, [{"x": normal(4, 3)}], tmp_path)
