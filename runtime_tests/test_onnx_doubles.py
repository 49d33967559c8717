"""A model in f64 is computed in f64, unless the user asks for f32. It takes and returns f64 either way."""

import numpy as np
import onnx
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.compiler.precision import DEMOTE
from iree_fusion_ext.errors import FusionError
from tests.doubles import WITHOUT_DOUBLES
from tests.support import assert_results, small

LAYER = """
main (double[{rows}, 6] x, double[6, 4] w, float[3] other)
    => (double[{rows}, 4] y, float[3] z, double[{rows}, 6] same) {{
    product = MatMul(x, w)
    y = Tanh(product)
    z = Neg(other)
    same = Identity(x)
}}
"""
DIFFERENCE = "main (double[{size}] a, double[{size}] b) => (double[{size}] y) {{ y = Sub(a, b) }}"


@pytest.fixture
def compiled(tmp_path):
    def compile_text(text, **options):
        onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text), tmp_path / "model.onnx")
        return fusion.compile_file(tmp_path / "model.onnx", fallback=False, **options)

    return compile_text


@pytest.mark.parametrize("rows", [5, "N"])
def test_doubles_are_computed_in_doubles(backend, rows, compiled):
    x, w, other = small(5, 6, dtype=np.float64) / 7, small(6, 4, dtype=np.float64) / 3, small(3)
    results = fusion.load(compiled(LAYER.format(rows=rows), target=backend.target))(x, w, other)
    assert [result.dtype for result in results] == [np.float64, np.float32, np.float64]
    assert_results(results, [np.tanh(x @ w), -other, x], tolerance=1e-14)


def test_numbers_that_f32_cannot_hold(backend, compiled):
    a, b = np.array([1700000001.5, 1e60]), np.array([1700000000.0, 1.0])
    assert_results(fusion.load(compiled(DIFFERENCE.format(size=2), target=backend.target))(a, b), [a - b])


def test_the_default_of_an_attribute_is_an_f32(compiled):
    program = fusion.load(compiled("main (double[2] x) => (double[2] y) { y = LeakyRelu(x) }"))
    assert_results(program(np.array([-1.0, 3.0])), [np.array([-np.float32(0.01), 3.0], np.float64)])


def check_demoted(module):
    ties = [1 + 2**-24, 1 + 3 * 2**-24, 1 + 2**-24 + 2**-52, 2 - 2**-30]
    a = np.array([1700000001.5, -0.1, 1e60, -np.inf, np.nan, 1e-60, 0, 3e38, 2e-38, *ties])
    b = np.array([1700000000.0, *np.zeros(a.size - 1)])
    [result] = fusion.load(module)(a, b)
    assert result.dtype == np.float64
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result, a.astype(np.float32) - b.astype(np.float32))


@pytest.mark.parametrize("size", [13, "N"])
def test_a_demoted_model_takes_and_returns_doubles(backend, size, compiled):
    check_demoted(compiled(DIFFERENCE.format(size=size), target=backend.target, extra_args=[DEMOTE]))


def test_a_device_without_doubles_names_the_flag(compiled):
    with pytest.raises(FusionError, match=f"f64, which this target lacks; pass {DEMOTE} "):
        compiled(DIFFERENCE.format(size=2), extra_args=WITHOUT_DOUBLES)


@pytest.mark.parametrize("backend", ["vulkan"], indirect=True)
@pytest.mark.parametrize("size", [13, "N"])
def test_a_device_without_doubles_runs_a_demoted_model(backend, size, compiled):
    check_demoted(compiled(DIFFERENCE.format(size=size), extra_args=[*WITHOUT_DOUBLES, DEMOTE]))
