"""A model in f64 is computed in f32, as IREE has it, and still takes and returns f64."""

import numpy as np
import onnx
import pytest

import iree_fusion_ext as fusion
from tests.support import assert_results, small

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
main (double[{rows}, 6] x, double[6, 4] w, float[3] other)
    => (double[{rows}, 4] y, float[3] z, double[{rows}, 6] same) {{
    product = MatMul(x, w)
    y = Relu(product)
    z = Neg(other)
    same = Identity(x)
}}
"""


@pytest.mark.parametrize("rows", [5, "N"])
def test_doubles_go_in_and_come_out(backend, rows, tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL.format(rows=rows)), tmp_path / "model.onnx")
    x, w, other = small(5, 6, dtype=np.float64), small(6, 4, dtype=np.float64), small(3)
    module = fusion.compile_file(tmp_path / "model.onnx", target=backend.target, fallback=False)
    results = fusion.load(module)(x, w, other)
    assert [each.dtype for each in results] == [np.float64, np.float32, np.float64]
    assert_results(results, [np.maximum(x @ w, 0), -other, x])
