"""What earlier releases wrote still opens. Never write these samples anew."""

import json
import platform
from pathlib import Path

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.support import cli

STORED = Path(__file__).with_name("stored")


def fields(value, path=""):
    """Each path to a value in JSON, with the value's type."""
    if isinstance(value, dict):
        return {each for key, inner in value.items() for each in fields(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {each for inner in value for each in fields(inner, f"{path}[]")}
    return set() if value is None else {(path, type(value))}


def assert_same_format(name, text):
    stored, written = json.loads((STORED / name).read_bytes()), json.loads(text)
    assert written["version"] == stored["version"]
    assert fields(stored) <= fields(written)


def test_a_report_has_every_field_that_it_had(tmp_path):
    cli("compile", STORED / "layer.mlir", "--report", tmp_path / "report.json", "-o", tmp_path / "layer.vmfb")
    assert_same_format("report.json", (tmp_path / "report.json").read_bytes())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the bundle's modules are for x86-64")
def test_a_bundle_is_timed_and_the_json_has_every_field_that_it_had():
    assert_same_format("bench.json", cli("bench", STORED / "bundle", "--seconds=0.05", "--json=-").stdout)


def test_a_script_makes_the_kernel_that_it_made():
    model, script = STORED / "layer.mlir", STORED / "script.mlir"
    assert [each.rule for each in fusion.explain(model, script=script).report.applied] == ["form-kernels"]
    x, w = np.arange(96, dtype=np.float32).reshape(3, 32) - 40, np.ones((32, 64), np.float32)
    [result] = fusion.load(fusion.compile_file(model, script=script, fallback=False))(x, w)
    np.testing.assert_array_equal(result, np.maximum(x @ w, 0))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the modules are for x86-64")
@pytest.mark.parametrize("name", ["named.vmfb", "described.vmfb"])
def test_a_module_keeps_its_names_its_sharing_and_its_explanation(name):
    """Both are `stored/named.onnxtxt`. Release 44c8d38 wrote the first, which has no metadata."""
    program = fusion.load(STORED / name)
    function, x = program.function(), np.float32([[1, -2, 3], [-4, 5, -6]])
    np.testing.assert_array_equal(program(pixels=x)["bright"], np.maximum(x, 0))
    assert [named.axes for named in function.names.inputs] == [["rows", ""]]
    assert (function._sharing.read_only, function._sharing.fresh) == ([0], [0])
    assert len(fusion.explain(STORED / name).kernels) == 1
    assert program.metadata.properties == ({"labels": "dark, light"} if name == "described.vmfb" else {})


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the module is for x86-64")
def test_a_module_keeps_its_requirements():
    """It is `stored/layer.mlir` for `cpu:bdver2`, whose XOP no later processor has."""
    with pytest.raises(fusion.FusionError, match="xop"):
        fusion.load(STORED / "demanding.vmfb")
