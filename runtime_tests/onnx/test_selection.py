"""The operators that run as sequential routines, on every device and at dynamic sizes."""

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import assert_as_onnx_runtime, compiled, given, integers, normal, one_node, parsed


def boxes(count):
    corners = np.random.default_rng(count).uniform(0, 100, (2, count, 2)).astype(np.float32)
    found = np.concatenate([corners, corners + 20], 2)
    found[0, :3, 2:] = found[0, :3, :2]  # As after clipping to the image, some have no area.
    return found


def regions(count):
    corners = np.abs(normal(count, 2, scale=3))
    return np.concatenate([corners - 1, corners + np.abs(normal(count, 2, scale=9))], 1)


def rows(*shape):
    return given(integers(-3, 4, *shape).astype(np.float32), *(f"axis{number}" for number in range(len(shape))))


NODES = {
    "top k": lambda n: one_node("TopK", rows(3, n, 2), given([n // 3]), axis=1, outputs=2),
    "non zero": lambda n: one_node("NonZero", rows(n, 3)),
    "compress": lambda n: one_node("Compress", rows(2, n), given(normal(n) > 0, "axis1"), axis=1),
    "unique": lambda n: one_node("Unique", given(integers(0, 9, n), "n"), outputs=4),
    "unique rows": lambda n: one_node("Unique", rows(n, 2), axis=0, sorted=0, outputs=4),
    "running sum": lambda n: one_node("CumSum", rows(300, n), np.int64(1), reverse=1),
    "scatter": lambda n: one_node(
        "ScatterND", given(normal(5, 3)), given(integers(-5, 5, n, 1), "n"), given(normal(n, 3), "n"), reduction="add"
    ),
    "suppression": lambda n: one_node(
        "NonMaxSuppression",
        given(boxes(n), None, "n"),
        given(normal(2, 3, n), None, None, "n"),
        *(np.int64([20]), np.float32([0.3]), np.float32([-0.5])),
    ),
    "regions": lambda n: one_node(
        "RoiAlign",
        given(normal(2, 3, 9, 11), None, None, "h", "w"),
        *(given(regions(n), "n"), given(integers(0, 2, n), "n")),
        output_height=2,
        output_width=4,
    ),
}


@pytest.mark.parametrize("name", NODES)
def test_at_two_sizes(name, backend, tmp_path):
    (model, feed), (_, other) = map(NODES[name], (50, 7))
    assert_as_onnx_runtime(model, [feed, other], tmp_path, backend)


def test_nothing_may_be_selected(tmp_path):
    model, feed = NODES["suppression"](9)
    assert_as_onnx_runtime(model, [feed | {"x1": feed["x1"] - 9}, NODES["suppression"](0)[1]], tmp_path)


def test_a_million_numbers_are_sorted(tmp_path):
    """An algorithm that takes quadratic time would not finish."""
    model, feed = one_node("Unique", given(integers(0, 2**40, 1_000_000), "n"))
    np.testing.assert_array_equal(fusion.load(compiled(model, tmp_path))(feed)[0], np.unique(feed["x0"]))


def test_a_scatter_outside_its_tensor_fails_the_call(tmp_path):
    model, feed = NODES["scatter"](4)
    with pytest.raises(fusion.FusionError, match=r"input 1 \(x1\).*a position is outside a tensor"):
        fusion.load(compiled(model, tmp_path))(feed | {"x1": np.int64([[0], [5], [1], [2**40]])})


def test_a_scatter_of_a_tensor_into_itself_reads_the_old_elements(tmp_path):
    model = parsed("(float[4] x, int64[4] at) => (float[4] y) { y = ScatterElements(x, at, x) }")
    assert_as_onnx_runtime(model, [{"x": normal(4), "at": np.int64([1, 2, 3, 0])}], tmp_path)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_top_k_takes_nan_for_the_largest_and_equal_keys_in_their_order(largest, dtype, tmp_path):
    keys = np.array([0.0, -np.nan, 1e-42, -0.0, np.inf, -np.inf, np.nan, -1e-42, 0.0, -3, np.inf], dtype)
    model, feed = one_node("TopK", given(keys), given([7]), outputs=2, largest=largest)
    values, positions = fusion.load(compiled(model, tmp_path))(feed)
    assert positions.tolist() == ([1, 6, 4, 10, 2, 0, 3] if largest else [5, 9, 7, 0, 3, 8, 2])
    assert values.tobytes() == keys[positions].tobytes()
