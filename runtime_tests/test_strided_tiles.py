"""Vectors that are picked from whole ones or stored interleaved, windows that share loads, and groups of panels."""

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import assert_as_onnx_runtime, compiled, given, integers, one_node, parsed
from tests.programs import Program
from tests.support import Compiled

TARGETS = pytest.mark.parametrize("target", ["cpu", "cpu:x86-64"])


def whole_numbers(*shape):
    return integers(-3, 4, *shape, dtype=np.float32)


def kernels_of(text, **options):
    texts = []
    return Compiled(text, on_plan=lambda _, plan: texts.extend(plan.details()), **options), "\n".join(texts)


def test_short_strides_read_nothing_outside_their_lanes(tmp_path):
    """Guard pages lie on both sides of the input, and each length ends a vector at another place."""
    steps = [-1, 2, 3, 4, 5]
    slices = " ".join(
        f"s{n} = Slice(x, {'last, before' if step < 0 else 'zero, end'}, zero, step{n}) y{n} = Neg(s{n})"
        for n, step in enumerate(steps)
    )
    ends = "int64[1] zero = {0}, int64[1] last = {-1}, int64[1] end = {9999}, int64[1] before = {-9999}"
    model = parsed(
        f"(float[n] x) => ({', '.join(f'float[m{n}] y{n}' for n in range(len(steps)))})"
        f"<{ends}, {', '.join(f'int64[1] step{n} = {{{step}}}' for n, step in enumerate(steps))}> {{ {slices} }}"
    )
    feeds = [{"x": np.arange(length, dtype=np.float32)} for length in (*range(1, 70), 255, 256, 257)]
    assert_as_onnx_runtime(model, feeds, tmp_path, tolerance=0)


@pytest.mark.parametrize("stride, group", [(1, 3), (2, 3), (3, 1), (4, 1)])
def test_an_image_of_few_channels_is_read_as_it_lies(stride, group, tmp_path):
    image = given(whole_numbers(2, 3, 9, 150), None, None, "height", "width")
    model, _ = one_node(
        "Conv", image, whole_numbers(3, 3 // group, 3, 3), strides=[stride] * 2, pads=[1, 2, 0, 1], group=group
    )
    feeds = [{"x0": whole_numbers(2, 3, *size)} for size in [(2, 1), (9, 17), (40, 64), (23, 301)]]
    module = assert_as_onnx_runtime(model, feeds, tmp_path, tolerance=0)
    assert not [name for name in fusion.load(module).kernel_locations if name.startswith("copy")]


@TARGETS
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_few_channels_are_stored_interleaved(target, channels):
    p = Program()
    x = p.input(array=np.arange(channels * 83, dtype=np.float32).reshape(channels, 83), dynamic=[1])
    p.returning(p.map("arith.negf", x, spec="ab->ba"))
    module, text = kernels_of(p.text, target=target)
    assert "shuffle" in text
    module.check(p.inputs, p.expected)


@pytest.mark.parametrize("taps, stride, dilation", [(3, 1, 1), (5, 2, 1), (7, 1, 2)])
def test_windows_that_overlap_in_a_tile(taps, stride, dilation, tmp_path):
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [taps // 2] * 4}
    model, feed = one_node(
        "Conv", given(whole_numbers(1, 40, 19, 31)), whole_numbers(40, 1, taps, taps), group=40, **window
    )
    assert_as_onnx_runtime(model, [feed], tmp_path, tolerance=0)


def test_a_tall_product_takes_its_panels_in_groups():
    p = Program()
    p.returning(p.matmul(p.input(655, 70), p.weight(70, 4531)))
    module, text = kernels_of(p.text)
    assert 'order = ["i1", "i0", "i1"]' in text
    module.check(p.inputs, p.expected)


@pytest.mark.parametrize("features, dilation", [(2, 1), (16, 1), (2, 2)])
def test_a_transposed_convolution_multiplies_no_tap_that_it_lacks(features, dilation, tmp_path):
    image, weights = whole_numbers(1, 4, 6, 7), np.ones((4, features, 3, 3), np.float32)
    image[0, 1, 2, 3] = np.inf
    model, feed = one_node("ConvTranspose", given(image), weights, strides=[2, 2], dilations=[dilation] * 2)
    module = assert_as_onnx_runtime(model, [feed], tmp_path, tolerance=0)
    assert np.count_nonzero(~np.isfinite(fusion.load(module)(feed)[0])) == 9 * features


def test_a_size_that_is_rounded_up_is_not_taken_for_a_small_one(tmp_path):
    model = parsed(
        """(float[n] x) => (float[m] y) <int64[1] four = {4}, int64[1] zero = {0}> {
        size = Shape(x) over = Mod(size, four) missing = Sub(four, over) more = Mod(missing, four)
        pads = Concat<axis = 0>(zero, more) padded = Pad(x, pads) y = Exp(padded) }"""
    )
    assert_as_onnx_runtime(model, [{"x": whole_numbers(length)} for length in range(1, 10)], tmp_path)
    assert b"arith.constant -4 : index" not in compiled(model, tmp_path, extra_args=["--compile-to=preprocessing"])
