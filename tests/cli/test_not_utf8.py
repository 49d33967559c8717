"""File names and strings in IR may hold any bytes."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest
import safetensors.numpy

import iree_fusion_ext as fusion
from tests.programs import Program
from tests.support import ROOT, cli

CAFE = os.fsdecode(b"caf\xe9")
MODEL = r"""
util.global private mutable @"state\E9" = dense<2.0> : tensor<4xf32>
func.func @main(%x: tensor<4xf32> {iree.abi.name = "x\E9"}) -> tensor<4xf32>
    attributes {iree.reflection = {"key\E9" = "value\E9"}} {
  %e = tensor.empty() : tensor<4xf32>
  %s = util.global.load @"state\E9" : tensor<4xf32>
  %y = linalg.map ins(%x, %s : tensor<4xf32>, tensor<4xf32>) outs(%e : tensor<4xf32>) {"name\E9" = "\E9", z}
    (%a: f32, %b: f32, %o: f32) {
      %r = arith.addf %a, %b {"name\E9"} : f32
      linalg.yield %r : f32
    } loc("caf\E9.py":1:1)
  %z = linalg.map { arith.negf } ins(%y : tensor<4xf32>) outs(%e : tensor<4xf32>) loc("layer\E9"("caf\E9.py":2:1))
  util.global.store %y, @"state\E9" : tensor<4xf32>
  return %z : tensor<4xf32>
}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / CAFE).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / CAFE))
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")
    return tmp_path / CAFE


def succeeds(*arguments):
    done = cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("command", ["compile", "opt", "explain", "verify", "run", "bench"])
def test_every_command_takes_them(command, folder):
    model, script, plugin, report = (folder / f"{CAFE}.{each}" for each in ("mlir", "script", "py", "json"))
    model.write_text(MODEL)
    plugin.write_text("")
    shutil.copy(ROOT / "transforms" / "cpu.mlir", script)
    more = {
        "compile": [f"--iree-hal-dump-executable-sources-to={folder}"],
        "explain": ["--html"],
        "bench": ["--seconds=0.01", "--profile"],
    }.get(command, [])
    succeeds(command, model, f"--script={script}", f"--plugin={plugin}", f"--report={report}", "--no-fallback", *more)
    if command != "bench":
        assert r"caf\xe9.py:" in json.loads(report.read_bytes())["decisions"][0]["location"]
    if command == "explain":
        assert r"caf\xe9.mlir" in model.with_suffix(".html").read_text()


def test_opt_keeps_the_strings_and_names_the_file(folder):
    (folder / "m.mlir").write_text(MODEL)
    text = succeeds("opt", folder / "m.mlir", "--mlir-print-debuginfo")
    assert all(each in text for each in (rb'"caf\E9.py"', rb'@"state\E9"', b"func.func @main", rb'caf\\xe9/m.mlir":3'))


def test_inputs_outputs_and_parameters(folder):
    p = Program()
    p.returning(p.matmul(p.input(3, 8), p.parameter("weights", p.weight(8, 16).array)))
    (folder / "m.mlir").write_text(p.text)
    (folder / "w.safetensors").write_bytes(safetensors.numpy.save(p.parameters))
    np.save(folder / "x.npy", p.inputs[0])
    fusion.compile_file(folder / "m.mlir", output_file=folder / "m.vmfb", fallback=False)
    weights = f"model={folder}/w.safetensors"
    succeeds(
        "run", folder / "m.vmfb", f"--parameters={weights}", f"--input=@{folder}/x.npy", f"--output=@{folder}/y.npy"
    )
    np.testing.assert_array_equal(np.load(folder / "y.npy"), p.expected[0])
    assert os.fsencode(folder) in succeeds("tune", folder / "m.mlir", f"--parameters={weights}", "--budget=0")


def test_onnx_with_external_data(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> main (float[3] x) => (float[3] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    (tmp_path / "plain").mkdir()
    onnx.save(model, tmp_path / "plain" / "m.onnx", save_as_external_data=True, size_threshold=0)
    folder = (tmp_path / "plain").rename(tmp_path / CAFE)
    outcome = fusion.verify((folder / "m.onnx").rename(folder / f"{CAFE}.onnx"), ["3xf32=1"], ["3xf32=2,3,4"])
    assert (outcome.ok, len(outcome.against_onnx_runtime)) == (True, 1)


def test_a_public_name_compiles_but_cannot_be_called():
    text = MODEL.replace("@main", r'@"main\E9"')
    assert len(fusion.explain(text, disable=["form-kernels"]).after.nodes) > 0
    with pytest.raises(fusion.FusionError, match="name is not UTF-8"):
        fusion.load(fusion.compile_str(text, fallback=False))()


@pytest.mark.parametrize("command", ["compile", "opt"])
def test_an_error_quotes_them(command, folder):
    (folder / "m.mlir").write_text(r'func.func @main() { call @"absent\E9"() : () -> () return }')
    done = cli(command, folder / "m.mlir")
    assert done.returncode == 1
    assert r"caf\xe9/m.mlir:1:21: error: 'func.call' op 'absent\xe9'" in done.stderr


def test_a_failed_assertion_quotes_them():
    module = fusion.compile_str(r'func.func @main(%x: i1) { cf.assert %x, "caf\E9" return }')
    with pytest.raises(fusion.FusionError, match=r"caf\\xe9"):
        fusion.load(module)(0)
