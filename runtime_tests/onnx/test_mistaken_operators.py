"""What IREE's importer gets wrong is right or refused."""

import numpy as np
import pytest

import iree_fusion_ext as fusion
from runtime_tests.test_onnx_operators import cases, check
from tests.onnx_models import assert_as_onnx_runtime, compiled, given, integers, normal, one_node

CORRECTED = [
    "bitshift_left_int8_negative_shift",
    "bitshift_right_int8_shift_ge_width",
    "det_2d",
    "gridsample_nearest",
    "l2normalization_axis_0",
    "lrn_float16_large_values",
    "spacetodepth_crd_mode_example",
]
REFUSED = {
    "gridsample_bicubic": "it is cubic",
    "hammingwindow": "coefficients",
    "scatter_elements_mean_integer": "mean",
    "sce_mean_weight": "weighted mean",
}


@pytest.mark.parametrize("name", CORRECTED)
def test_corrected(name, tmp_path):
    case = cases()[f"test_{name}"]
    check(compiled(case.model, tmp_path), case)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name, tmp_path):
    with pytest.raises(fusion.FusionError, match=REFUSED[name]):
        compiled(cases()[f"test_{name}"].model, tmp_path)


@pytest.mark.parametrize("order", [1, 3, 4])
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
