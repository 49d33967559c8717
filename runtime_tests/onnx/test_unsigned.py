"""Unsigned integers whose top bit is set, beside NumPy or ONNX Runtime."""

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import assert_as_onnx_runtime, compiled, given, integers, one_node, parsed


@pytest.mark.parametrize("kind", ["uint8", "uint16", "uint32", "uint64"])
def test_arithmetic_and_order(kind, tmp_path):
    each, top = f"{kind}[3, 7]", np.iinfo(kind).max
    low, high = top // 4, top // 4 * 3
    model = parsed(f"""({each} x, {each} y) => ({each} d, {each} m, {each} a, {each} c, {kind}[3, 2] t, int64[3, 2] at)
    <{kind} low = {{{low}}}, {kind} high = {{{high}}}, int64[1] k = {{2}}> {{
        d = Div(x, y)
        m = Mod(x, y)
        a = Abs(x)
        c = Clip(x, low, high)
        t, at = TopK(x, k)
    }}""")
    x, y = np.random.default_rng(0).integers(1, top, (2, 3, 7), kind)
    largest = np.argsort(~x, kind="stable")[:, :2]
    wanted = [x // y, x % y, x, x.clip(low, high), np.take_along_axis(x, largest, 1), largest]
    for result, want in zip(fusion.load(compiled(model, tmp_path))(x, y), wanted, strict=True):
        np.testing.assert_array_equal(result, want, strict=True)


@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_max_pooling(ceil_mode, tmp_path):
    x = given(integers(0, 256, 2, 3, 8, 10, dtype=np.uint8))
    model, feed = one_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=ceil_mode)
    assert_as_onnx_runtime(model, [feed], tmp_path)
