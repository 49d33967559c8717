"""Resizes, short-time Fourier transforms and odd broadcasts, beside ONNX Runtime."""

import numpy as np
import pytest

from tests.onnx_models import assert_as_onnx_runtime, given, normal, one_node, parsed

IMAGE, SOUND = normal(2, 3, 9, 11), normal(2, 3, 37)


def resize(x, scales=None, sizes=None, form="half_pixel", **attributes):
    operands = (np.float32(scales),) if scales else (None, np.int64(sizes))
    return one_node("Resize", x, None, *operands, version=19, coordinate_transformation_mode=form, **attributes)


CASES = {
    "sound_up": lambda: resize(given(SOUND, None, None, "t"), [1, 1, 2.5], mode="linear"),
    "sound_down": lambda: resize(given(SOUND), [1, 1, 0.3], mode="linear", form="half_pixel_symmetric"),
    "to_one": lambda: resize(given(SOUND), sizes=[2, 3, 1], mode="linear", form="pytorch_half_pixel"),
    "cubic": lambda: resize(given(IMAGE, None, None, "h", "w"), sizes=[2, 3, 14, 5], mode="cubic"),
    "corners": lambda: resize(given(IMAGE), sizes=[2, 3, 14, 5], mode="cubic", form="align_corners"),
    "inside": lambda: resize(given(IMAGE), [1, 1, 2, 2], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    "antialias": lambda: resize(given(IMAGE), sizes=[2, 3, 4, 3], mode="linear", antialias=1),
    "axes": lambda: resize(given(IMAGE), [2, 0.6], axes=[3, 2], form="asymmetric"),
    "stft": lambda: one_node(
        "STFT", given(normal(2, 67, 1), "b", "t"), np.int64(5), np.hanning(20).astype(np.float32), np.int64(20)
    ),
    "stft_of_both_sides": lambda: one_node("STFT", given(normal(2, 31, 1)), np.int64(3), None, np.int64(8), onesided=0),
    "vector_times_batch": lambda: one_node("MatMul", given(normal(9)), given(IMAGE)),
    "batch_times_vector": lambda: one_node("MatMul", given(IMAGE), given(normal(11))),
}


@pytest.mark.parametrize("name", CASES)
def test_as_onnx_runtime(name, tmp_path):
    model, feed = CASES[name]()
    assert_as_onnx_runtime(model, [feed], tmp_path)


def test_one_end_of_a_dynamic_axis_is_broadcast(tmp_path):
    model = parsed("""(float[b, n] x) => (float[b, n] y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] end = {2147483647}, float k = {9}> {
        tail = Slice(x, last, end, one)
        head = Slice(x, zero, one, one, one)
        total = Add(tail, k)
        from_head = Sub(x, head)
        y = Div(from_head, total)
    }""")
    assert_as_onnx_runtime(model, [{"x": normal(3, 7)}, {"x": normal(2, 1)}, {"x": normal(2, 0)}], tmp_path)


def test_a_range_over_a_batch_of_one_is_broadcast(tmp_path):
    model = parsed("""(int64[1, n] x) => (int64[1, n] y) <int64 zero = {0}, int64 one = {1}> {
        shape = Shape(x)
        batch = Gather(shape, zero)
        rows = Range(zero, batch, one)
        y = Add(rows, x)
    }""")
    assert_as_onnx_runtime(model, [{"x": np.arange(5)[None]}], tmp_path)
