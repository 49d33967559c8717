"""The operator tests that the onnx package generates: each that stock IREE passes, we pass."""

import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

import iree_fusion_ext as fusion
from iree_fusion_ext.compiler import pipeline
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.ir.bindings import import_onnx

_ONE_IN = 80


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in node.collect_testcases(None)}


def pytest_generate_tests(metafunc):
    metafunc.parametrize(
        "name", sorted(cases())[:: 1 if metafunc.config.getoption("--all-onnx-operators") else _ONE_IN]
    )


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(module, case):
    for inputs, outputs in case.data_sets:
        results = fusion.load(module)(*map(as_array, inputs))
        for result, wanted in zip(results, map(as_array, outputs), strict=True):
            assert result.shape == wanted.shape
            if wanted.dtype.kind in "iub":
                np.testing.assert_array_equal(result.view(wanted.dtype), wanted)
            else:
                np.testing.assert_allclose(result.astype(float), wanted.astype(float), case.rtol, case.atol)


def test_operator(name, tmp_path):
    case, model = cases()[name], tmp_path / "model.onnx"
    onnx.save(case.model, model)
    try:
        check(fusion.compile_file(model, fallback=False), case)
    except Exception:
        try:
            import_onnx(model, tmp_path / "stock.mlirbc")
            pipeline.compile_stock(Source(tmp_path / "stock.mlirbc"), tmp_path / "stock.vmfb", Options())
            check(tmp_path / "stock.vmfb", case)
        except Exception as error:
            pytest.skip(f"stock IREE fails it too ({type(error).__name__})")
        raise
