"""Norms are one dispatch, as our front end writes them and as IREE's importer does."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from iree_fusion_ext.frontends.onnx.model import convert
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import import_onnx

# Some leave an input unread, which loses its type on import.
ROWS = "float[2, 19, 45] x, float[45] scale, float[45] bias) => (float[2, 19, 45] y"
NORMS = {
    "softmax": (ROWS, "y = Softmax<axis = -1>(x)"),
    "log_softmax": (ROWS, "y = LogSoftmax<axis = -1>(x)"),
    "layer_norm": (ROWS, "y = LayerNormalization<axis = -1>(x, scale, bias)"),
    "rms_norm": (
        ROWS,
        """two = Constant<value = float {2}>()
        last = Constant<value = int64[1] {-1}>()
        squares = Pow(x, two)
        mean = ReduceMean(squares, last)
        root = Sqrt(mean)
        inverse = Reciprocal(root)
        unit = Mul(x, inverse)
        y = Mul(unit, scale)""",
    ),
    "sum_of_normalized": (
        "float[2, 19, 45] x) => (float[2, 19, 1] y",
        """last = Constant<value = int64[1] {-1}>()
        squares = Mul(x, x)
        total = ReduceSum(squares, last)
        root = Sqrt(total)
        unit = Div(x, root)
        y = ReduceSum(unit, last)""",
    ),
    # PyTorch exports GroupNorm like this.
    "group_norm": (
        "float[4, 32, 5, 7] x, float[32, 1, 1] scale, float[32, 1, 1] bias) => (float[4, 32, 5, 7] y",
        """groups = Constant<value = int64[3] {4, 8, 140}>()
        whole = Constant<value = int64[4] {4, 32, 5, 7}>()
        ones = Constant<value = float[8] {1, 1, 1, 1, 1, 1, 1, 1}>()
        zeros = Constant<value = float[8] {0, 0, 0, 0, 0, 0, 0, 0}>()
        grouped = Reshape(x, groups)
        unit = InstanceNormalization(grouped, ones, zeros)
        back = Reshape(unit, whole)
        scaled = Mul(back, scale)
        y = Add(scaled, bias)""",
    ),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("front_end", [partial(convert, name="the model"), import_onnx], ids=["ours", "iree"])
def test_one_dispatch(backend, name, front_end, tmp_path):
    signature, body = NORMS[name]
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> main ({signature}) {{ {body} }}')
    random = np.random.default_rng(0)
    feed = {
        each.name: random.standard_normal([size.dim_value for size in each.type.tensor_type.shape.dim], np.float32)
        for each in model.graph.input
    }
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "model.onnx")
    front_end(tmp_path / "model.onnx", tmp_path / "model.mlirbc")
    text = str(modules.parse_file(tmp_path / "model.mlirbc", modules.new_context()))
    compiled = backend.check(text, list(feed.values()), ReferenceEvaluator(model).run(None, feed), tolerance=1e-5)
    # Only our CPU kernels fuse through the reshape before GroupNorm's scale.
    assert compiled.report.dispatch_count == 1
