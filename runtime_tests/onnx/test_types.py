"""Results keep their types, and an operator on halves computes in f32."""

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import assert_as_onnx_runtime, compiled, given, integers, normal, one_node, parsed


def halves(array):
    return given(np.asarray(array, np.float16))


# In each, a value on the way is too large for f16.
OVERFLOWING = {
    "mean": one_node("GlobalAveragePool", halves(np.full((1, 2, 112, 112), 6))),
    "length": one_node("ReduceL2", halves(normal(4, 768, scale=12)), axes=[-1]),
    "groups": one_node(
        "GroupNormalization",
        *(halves(normal(1, 8, 6, 6, scale=300)), halves(normal(8)), halves(normal(8) + 1)),
        num_groups=2,
        version=21,
    ),
    "scores": one_node("Attention", *[halves(np.full((1, 1, 4, 64), 35))] * 2, halves(normal(1, 1, 4, 64)), version=23),
    "sums": one_node(
        "com.microsoft.MatMulIntegerToFloat",
        *(given(np.full((2, 256), 32, np.uint8)), given(np.full((256, 4), 16, np.int8))),
        *[halves([0.01])] * 2,
    ),
}


@pytest.mark.parametrize("name", OVERFLOWING)
def test_halves_are_rounded_once(name, tmp_path):
    model, feed = OVERFLOWING[name]
    assert_as_onnx_runtime(model, [feed], tmp_path, tolerance=2**-10)


@pytest.mark.parametrize("sizes", [{}, {"n": 4}], ids=["dynamic", "pinned"])
def test_unsigned_results_stay_unsigned(sizes, backend, tmp_path):
    model = parsed("(float[n] x, uint16[n] u) => (uint8[n] y, uint16[n] v) { y = Cast<to = 2>(x) v = Identity(u) }")
    x, u = np.float32([3, 128, 200, 255]), np.uint16([1, 2, 40000, 65535])
    y, v = fusion.load(compiled(model, tmp_path, target=backend.target, sizes=sizes))(x, u)
    np.testing.assert_array_equal(y, x.astype(np.uint8), strict=True)
    np.testing.assert_array_equal(v, u, strict=True)


def test_powers_of_integers_are_exact(tmp_path):
    model = parsed(
        "(int64[n] x, int64[n] e) => (int64[n] a, int64[n] b) <int64 two = {2}> { a = Pow(x, two) b = Pow(x, e) }"
    )
    x, e = np.int64([3, -7, 2**31 + 1, 0, -1, 2]), np.int64([39, 21, 2, 64, 1001, 0])
    squares, powers = fusion.load(compiled(model, tmp_path))(x, e)
    assert (squares.tolist(), powers.tolist()) == ((x**2).tolist(), (x**e).tolist())


def test_zeros_are_quantized_with_the_scale_one(tmp_path):
    model, feed = one_node("DynamicQuantizeLinear", given(np.zeros((2, 8), np.float32)), outputs=3)
    assert_as_onnx_runtime(model, [feed, {"x0": integers(-100, 156, 2, 8).astype(np.float32)}], tmp_path)
