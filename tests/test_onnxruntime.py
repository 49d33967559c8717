"""The drop-in for ONNX Runtime, beside the real one."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as real
import pytest

from iree_fusion_ext import FusionError, onnxruntime
from tests.onnx_models import normal
from tests.support import ROOT

TEXT = """<ir_version: 10, opset_import: ["" : 18], producer_name: "me", metadata_props: ["labels": "a b"]>
net (float[batch, 3] x, int64[2] n) => (float[batch, 400] y, bool[2] big, double z) {
    y = MatMul (x, w)
    five = Constant <value_int = 5> ()
    big = Greater (n, five)
    sum = ReduceSum <keepdims = 0> (x)
    z = Cast <to = 11> (sum)
}"""
FEED = {"n": np.int64([3, 9]), "x": normal(4, 3)}


def model(scale=1):
    parsed = onnx.parser.parse_model(TEXT)
    parsed.graph.initializer.append(onnx.numpy_helper.from_array(normal(3, 400, scale=scale), "w"))
    return parsed


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("IREE_FUSION_CACHE_MB", "50")
    monkeypatch.setenv("IREE_FUSION_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "sessions"))


@pytest.fixture
def sessions():
    return [package.InferenceSession(model().SerializeToString()) for package in (onnxruntime, real)]


@pytest.mark.parametrize("names", [None, [], ["z", "y"], ["big"]])
@pytest.mark.parametrize("feed", [FEED, {"x": [[1, 2, 3]], "n": [7, 1]}, FEED | {"x": normal(3, 8).T[::2]}])
def test_a_run_gives_the_same(sessions, names, feed):
    for _ in range(2):
        ours, theirs = (session.run(names, feed) for session in sessions)
        assert type(ours) is list
        for got, want in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


def test_it_describes_the_model_alike(sessions):
    def described(session):
        meta = session.get_modelmeta()
        values = [(value.name, value.shape, value.type) for value in (*session.get_inputs(), *session.get_outputs())]
        return values, meta.custom_metadata_map, meta.producer_name, meta.graph_name, session._model_path

    assert described(sessions[0]) == described(sessions[1])


@pytest.mark.parametrize(
    "names, feed, message",
    [
        (["w"], FEED, "no result 'w'"),
        (None, {"x": FEED["x"]}, "no value is given for the input 'n'"),
        (None, FEED | {"x": FEED["x"].astype(float)}, "must be"),
    ],
)
def test_a_bad_call_is_refused_even_after_a_good_one(sessions, names, feed, message):
    sessions[0].run(None, FEED)
    with pytest.raises(FusionError, match=message):
        sessions[0].run(names, feed)


def test_hints_are_accepted_and_sizes_are_pinned():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    options.add_free_dimension_override_by_name("batch", 4)
    options.add_free_dimension_override_by_name("absent", 7)
    with pytest.warns(match="DmlExecutionProvider is not available"):
        providers = ["DmlExecutionProvider", ("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
        session = onnxruntime.InferenceSession(model().SerializeToString(), options, providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_inputs()[0].shape == [4, 3]


@pytest.mark.parametrize(
    "change",
    [
        lambda options: options.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda options: options.add_initializer("w", None),
        lambda options: options.register_custom_ops_library("ops.so"),
        lambda options: setattr(options, "optimized_model_filepath", "optimized.onnx"),
    ],
)
def test_an_option_that_we_lack_is_refused(change):
    with pytest.raises(FusionError, match="does not support"):
        change(options := onnxruntime.SessionOptions())
        onnxruntime.InferenceSession(model().SerializeToString(), options)


@pytest.mark.parametrize(
    "contents, message", [(None, "is not a file"), (b"", "cannot be read"), (b"hi", "cannot be read")]
)
def test_a_bad_file_is_named(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(FusionError, match=f"m.onnx {message}"):
        onnxruntime.InferenceSession(tmp_path / "m.onnx")


@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", "ROCMExecutionProvider"])
def test_a_gpu_is_a_provider(sessions, provider):
    if provider not in onnxruntime.get_available_providers():
        pytest.skip("there is neither this GPU nor its emulator")
    ours, theirs = sessions
    ours.set_providers([provider], [{"device_id": 0}])
    assert ours.get_provider_options() == {provider: {"device_id": "0"}, "CPUExecutionProvider": {}}
    np.testing.assert_allclose(ours.run(["y"], FEED)[0], theirs.run(["y"], FEED)[0], atol=1e-5)


def test_the_second_session_needs_no_compiler_unless_a_weight_has_changed(tmp_path):
    script = (
        "import sys; from iree_fusion_ext import onnxruntime\n"
        "[y] = onnxruntime.InferenceSession(sys.argv[1]).run(['y'], {'x': [[1, 0, 0]], 'n': [0, 0]})\n"
        "print(y[0, 0], 'iree.compiler' in sys.modules or 'onnx' in sys.modules)"
    )

    def started(scale):
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(model(scale), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
        command = [sys.executable, "-c", script, tmp_path / "m.onnx"]
        first, has_compiled = subprocess.check_output(command, cwd=ROOT, env=os.environ, text=True).split()
        assert np.float32(first) == normal(3, 400, scale=scale)[0, 0]
        return has_compiled

    assert [started(2), started(2), started(3)] == ["True", "False", "True"]
