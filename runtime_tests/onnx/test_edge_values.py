"""Values at the edges of what an operator is defined for."""

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import assert_as_onnx_runtime, compiled, given, integers, normal, one_node
from tests.support import assert_results


@pytest.mark.parametrize("order", [1, 3, 5, 8])
def test_determinants_with_zeros_on_the_diagonal(order, tmp_path):
    x = integers(-4, 5, 6, order, order).astype(np.float32)
    x[::2, 0, 0] = 0
    model, feed = one_node("Det", given(x, "batch"))
    assert_as_onnx_runtime(model, [feed], tmp_path)


@pytest.mark.parametrize("p", [1, 2])
def test_a_vector_of_zeros_is_normalized_to_zeros(p, tmp_path):
    model, feed = one_node("LpNormalization", given(normal(3, 20) * np.float32([[1], [0], [5]]), "batch"), p=p)
    assert_as_onnx_runtime(model, [feed], tmp_path)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_points_between_pixels_and_far_outside(mode, padding_mode, align_corners, tmp_path):
    # Which pixel is even depends on whether a point is reflected before or after it is rounded.
    grid = (integers(-70, 71, 2, 9, 11, 2) + 0.1 * (padding_mode == "reflection")).astype(np.float32) / 16
    operands = given(normal(2, 3, 5, 8), "batch", None, "height", "width"), given(grid, "batch", "rows")
    model, feed = one_node("GridSample", *operands, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
    assert_as_onnx_runtime(model, [feed, feed | {"x0": normal(2, 3, 2, 3)}], tmp_path)


ORDERS = {
    "pixel shuffle": one_node("DepthToSpace", given(normal(2, 45, 4, 7)), blocksize=3, mode="CRD"),
    "positions of maxima": one_node("MaxPool", given(normal(2, 3, 4, 6)), kernel_shape=[2, 3], outputs=2),
    "channels last": one_node("Resize", given(normal(1, 6, 7, 8)), None, np.float32([1, 2, 2, 1]), mode="linear"),
    "nearest corners": one_node(
        "Resize",
        *(given(normal(1, 1, 3, 4)), None, None, np.int64([1, 1, 5, 9])),
        coordinate_transformation_mode="align_corners",
    ),
    "keys in use": one_node(
        "Attention",
        *(given(normal(2, 4, 2, 16)), given(normal(2, 2, 9, 16)), given(normal(2, 2, 9, 16) ** 2)),
        *(None, None, None, np.int64([7, 3])),
        is_causal=1,
        version=24,
    ),
    "a padded first prompt": one_node(
        "com.microsoft.GroupQueryAttention",
        *(given(normal(2, 4, 32)), given(normal(2, 4, 16)), given(normal(2, 4, 16) ** 2), None, None),
        *(given(np.int32([3, 3])), given(np.int32(4)), np.cos(normal(8, 8)), np.sin(normal(8, 8))),
        given([[0, 1, 2, 3], [1, 1, 0, 1]]),
        num_heads=2,
        kv_num_heads=1,
        do_rotary=1,
        outputs=3,
    ),
}


@pytest.mark.parametrize("name", ORDERS)
def test_elements_are_in_their_places(name, tmp_path):
    model, feed = ORDERS[name]
    assert_as_onnx_runtime(model, [feed], tmp_path)


def test_a_long_fourier_transform(tmp_path):
    """NumPy is the reference, since at this length ONNX Runtime is off by 1e-5 of the largest value."""
    model, feed = one_node("DFT", given(normal(2, 48000, 1)), onesided=1)
    spectrum = np.fft.rfft(feed["x0"][..., 0].astype(np.float64))
    assert_results(fusion.load(compiled(model, tmp_path))(feed), [np.stack([spectrum.real, spectrum.imag], -1)], 1e-6)


@pytest.mark.parametrize("axes", [(), (None, None, "height", "width")], ids=["static", "dynamic"])
@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool"])
def test_a_window_far_larger_than_the_image_visits_only_the_image(op_type, axes, tmp_path):
    """Every tap of the window would take hours."""
    x, window = normal(2, 300, 7, 9), [400_000, 500_000]
    model, feed = one_node(op_type, given(x, *axes), kernel_shape=window, strides=window, ceil_mode=1)
    wanted = (np.mean if op_type == "AveragePool" else np.max)(x, (2, 3), keepdims=True)
    assert_results(fusion.load(compiled(model, tmp_path))(feed), [wanted], 1e-6)


def test_a_quantized_product_of_two_constants(tmp_path):
    a, b = integers(0, 256, 3, 1, 5, 7, dtype=np.uint8), integers(-128, 128, 3, 4, 7, 6, dtype=np.int8)
    model, feed = one_node("MatMulInteger", a, b, np.uint8(132), np.int8(-17))
    # ONNX Runtime saturates on such weights, on a processor without VNNI.
    assert_results(fusion.load(compiled(model, tmp_path))(feed), [(np.int32(a) - 132) @ (np.int32(b) + 17)])
