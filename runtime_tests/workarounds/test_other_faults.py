"""Faults of IREE's that show in what it generates, or on a device that is only pretended."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.compiler.precision import DEMOTE
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import devices, vulkan
from runtime_tests.workarounds.attempts import without
from tests.doubles import SCALED, WITHOUT_DOUBLES
from tests.programs import Program
from tests.support import Compiled, Stock

on_vulkan = pytest.mark.parametrize("backend", ["vulkan"], indirect=True)


def row_sums():
    p = Program()
    return p.returning(p.reduce("arith.addf", p.input(16, 1024), "ab->a"))


def pretend(monkeypatch, **changes):
    device = replace(vulkan.capabilities(devices.find("vulkan").path), **changes)
    monkeypatch.setattr(vulkan, "capabilities", lambda path: device)


@on_vulkan
def test_iree_binds_a_buffer_of_any_length(backend, monkeypatch):
    """For `address_buffers` and `check_buffer_ranges`."""
    pretend(monkeypatch, buffer_bytes=4096)
    lowered = Stock(row_sums().text, target="vulkan", flags=["--compile-to=hal"]).module
    assert b"vulkan-spirv-fb" in lowered
    assert b"maxStorageBufferRange" not in lowered
    assert b"arith.constant 65536 : index" in lowered


def test_iree_shuffles_where_subgroups_have_several_sizes():
    """For `drop_subgroup_operations`. Its shaders never ask how large a subgroup is."""
    lowered = Stock(row_sums().text, target="vulkan:rdna3", flags=["--compile-to=executable-targets"]).module
    assert b"subgroup_size_choices = [32, 64]" in lowered
    assert b"spirv.GroupNonUniform" in lowered
    assert b'built_in("SubgroupSize")' not in lowered


@pytest.mark.parametrize("dynamic", [(), (0,)])
@pytest.mark.parametrize("last", ["executable-targets", "hal"])
def test_iree_sums_in_a_buffer(dynamic, last):
    """For `make_updated_buffers_volatile`. Only NVIDIA's driver gets such a shader wrong."""
    p = Program()
    p.returning(p.reduce("arith.addf", p.input(7, 3), "ab->b"), p.relu(p.input(5, dynamic=dynamic)))
    options = {"target": "vulkan:ampere", "flags": [f"--compile-to={last}"]}
    ours = Compiled(p.text, disable=["form-kernels"], **options)
    assert "make-updated-buffers-volatile" in ours.refused
    if last == "executable-targets":
        assert b"Volatile" not in Stock(p.text, **options).module
        accesses = re.findall(rb'spirv\.(Load|Store) "StorageBuffer"[^\n]*?(Volatile|\n)', ours.module)
        assert set(accesses) == {(kind, end) for kind in (b"Load", b"Store") for end in (b"\n", b"Volatile")}


def test_iree_strips_assertions_in_bodies():
    """For `drop_assertions_in_bodies`, which therefore loses no check."""
    p = row_sums()
    text = p.text.replace("linalg.yield", '%never = arith.constant false\ncf.assert %never, "fails"\nlinalg.yield')
    assert text != p.text
    Stock(text).check(p.inputs, p.expected)


def test_iree_reads_the_doubles_of_a_demoted_model_as_floats():
    """For `convert_doubles_at_the_boundary`."""
    model = '<ir_version: 8, opset_import: ["": 17]> main (double[3] x) => (double[3] y) { y = Neg(x) }'
    with without("convert_doubles_at_the_boundary"):
        module = fusion.compile_str(onnx.parser.parse_model(model), extra_args=[DEMOTE], fallback=False, cache=False)
    x = np.array([1.0, 2.0, 3.0])
    with pytest.raises((AssertionError, FusionError)):
        np.testing.assert_array_equal(fusion.load(module)(x)[0], -x)


def test_iree_multiplies_two_constants_on_each_call(backend):
    """For `hoist_constant_products`."""
    p = Program()
    p.returning(p.matmul(p.input(3, 700), p.matmul(p.weight(700, 2), p.weight(2, 600))))

    def dispatches():
        compiled = backend.check(p.text, p.inputs, p.expected)
        return compiled.report.dispatch_count

    assert dispatches() == 1
    with without("hoist_constant_products"):
        assert dispatches() > 1


def test_a_kernel_would_take_over_doubles_from_the_host():
    """For `keep_doubles_on_the_host`."""
    Compiled(SCALED, flags=WITHOUT_DOUBLES)
    with without("keep_doubles_on_the_host"), pytest.raises(FusionError):
        Compiled(SCALED, flags=WITHOUT_DOUBLES)


def test_iree_cannot_compile_an_encoded_product_that_no_instruction_of_rocm_takes():
    p = Program()
    p.returning(p.matmul(p.input(9, 5, dtype=np.int16), p.input(5, 7, dtype=np.int16), dtype=np.int32))
    Compiled(p.text, "hoist-encodings", target="rocm:gfx942")
    with without("keep_products_unencoded"), pytest.raises(FusionError, match="failed to legalize"):
        Compiled(p.text, "hoist-encodings", target="rocm:gfx942")
