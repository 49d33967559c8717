import sys

import numpy as np
import onnx
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.frontends.onnx.operators import pooling
from iree_fusion_ext.workflows import verify
from tests.support import cli
from tests.workflows.test_verify import PLANTED, WRONG

SUBTRACT = "(float[3, 5] x, float[3, 5] y) => (float[3, 5] z) { z = Sub(x, y) }"
POOL = """(float[1, 2, 5, 7] x) => (float[1, 2, 3, 4] y) {
    y = AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1, count_include_pad = 1> (x)
}"""


@pytest.fixture
def saved(tmp_path):
    def save(graph):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> main {graph}')
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


@pytest.fixture
def planted(tmp_path):
    (tmp_path / "planted.py").write_text(PLANTED.replace("{WRONG}", WRONG["swapped"]))
    return {"plugins": [tmp_path / "planted.py"], "rules": ["planted"]}


@pytest.fixture
def faulty_front_end(monkeypatch):
    """It divides the windows at the edge by the whole kernel."""
    monkeypatch.setattr(pooling, "_taps_inside", lambda slide, _: slide.taps)


def fails(*arguments):
    raise fusion.FusionError("no such lowering")


def is_wrong(*arguments):
    return lambda x, y: [x + y]


def test_unsigned_scalar_and_unread_inputs_reach_onnx_runtime(saved):
    model = saved(
        """(uint8[N] x, int64[2, M] unread, float k) => (float[N] y, uint8[N] same) {
            wide = Cast <to = 1> (x)
            y = Mul(wide, k)
            same = Identity(x)
        }"""
    )
    for inputs in ([], ["2xui8=200,3", "2x1xi64=0", "f32=2"]):
        outcome = fusion.verify(model, inputs)
        assert (outcome.ok, outcome.notes, len(outcome.against_onnx_runtime)) == (True, [], 2)


def test_a_fault_of_the_front_end_is_found(saved, tmp_path):
    plugin = tmp_path / "faulty.py"
    plugin.write_text(f"import {pooling.__name__} as pooling\npooling._taps_inside = lambda slide, _: slide.taps")
    done = cli("verify", saved(POOL), f"--plugin={plugin}")
    assert done.returncode == 1
    for line in (b"matches stock IREE", b"MISMATCH against ONNX Runtime", b"the reading of the ONNX file"):
        assert line in done.stdout


@pytest.mark.parametrize("stock", [fails, is_wrong])
def test_onnx_runtime_overrules_stock_iree(stock, saved, monkeypatch):
    monkeypatch.setattr(verify, "stock_function", stock)
    outcome = fusion.verify(saved(SUBTRACT))
    assert (outcome.ok, outcome.fault) == (True, None)
    assert "stock IREE is at fault" in outcome.notes[0]


@pytest.mark.parametrize("stock, owner", [(verify.stock_function, "rule"), (fails, "unknown")])
def test_a_wrong_rewrite_is_still_named(stock, owner, saved, planted, monkeypatch):
    """Without stock IREE nothing shows whether the rewrite is wrong, or miscompiled."""
    monkeypatch.setattr(verify, "stock_function", stock)
    outcome = fusion.verify(saved(SUBTRACT), **planted)
    assert (outcome.ok, outcome.fault.owner, outcome.fault.rewrite.rule) == (False, owner, "planted")


def test_a_wrong_rewrite_is_named_beside_a_fault_of_the_front_end(saved, planted, faulty_front_end):
    graph = POOL.replace("x) =>", "x, float[1, 2, 3, 4] b) =>").replace("y = ", "a = ").replace("}", "y = Sub(a, b) }")
    fault = fusion.verify(saved(graph), **planted).fault
    assert fault.rewrite.rule == "planted"
    assert "stock IREE differs from ONNX Runtime too" in fault.explanation


def test_no_rule_is_blamed_without_a_right_result_to_start_from(saved, monkeypatch, faulty_front_end):
    monkeypatch.setattr(verify, "stock_function", fails)
    outcome = fusion.verify(saved(POOL))
    assert (outcome.ok, outcome.fault.owner) == (False, "unknown")


def test_a_wrong_expectation_is_blamed_on_neither(saved):
    x = np.ones((3, 5), np.float32)
    outcome = fusion.verify(saved(SUBTRACT), [x, x], [x])
    assert (outcome.ok, outcome.fault.owner) == (False, "model")


def test_stock_iree_decides_where_onnx_runtime_cannot_load_the_model(saved):
    outcome = fusion.verify(saved("(bfloat16[3] x) => (bfloat16[3] y) { y = Tanh(x) }"))
    assert (outcome.ok, len(outcome.against_stock), outcome.against_onnx_runtime) == (True, 1, [])
    assert "ONNX Runtime cannot load the model" in outcome.notes[0]


def test_stock_iree_decides_where_onnx_runtime_is_absent(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    outcome = fusion.verify(saved(POOL))
    assert outcome.ok
    assert "not installed" in outcome.notes[0]
    monkeypatch.setattr(verify, "stock_function", fails)
    with pytest.raises(fusion.FusionError, match=r"no such lowering\n.*not installed"):
        fusion.verify(saved(POOL))
