"""A module is refused by a device that lacks what it needs."""

import platform
from dataclasses import replace

import pytest

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import devices, processor, vulkan
from tests.programs import Program
from tests.samples.reductions import norm
from tests.support import Compiled, cli

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="its targets are x86-64")
on_vulkan = pytest.mark.parametrize("backend", ["vulkan"], indirect=True)


def normalizing():
    p = Program()
    return p.returning(norm(p, "layer_norm", 16, 768))


@on_x86
def test_a_module_for_another_processor_is_refused(tmp_path):
    """No Intel CPU has FMA4, and no Zen has XOP."""
    (path := tmp_path / "m.vmfb").write_bytes(Compiled(normalizing().text, target="cpu:bdver2").module)
    done = cli("run", path)
    assert done.returncode == 1
    assert "xop" in done.stderr and "compile it with --target=cpu on this machine" in done.stderr
    with pytest.raises(FusionError, match="needs the architecture aarch64"):
        Compiled(normalizing().text, target="cpu:neoverse-n1").load()


@on_x86
@pytest.mark.parametrize("feature", ["avx2", "bmi2", "avxvnni"])
def test_one_missing_feature_is_enough(feature, monkeypatch):
    all_but_one = dict.fromkeys(processor.features(), True) | {feature: False}
    monkeypatch.setattr(processor, "features", lambda: all_but_one)
    with pytest.raises(FusionError, match=f"needs {feature}, which"):
        Compiled(normalizing().text, target="cpu:alderlake").load()
    p = normalizing()
    Compiled(p.text, target="cpu:x86-64").check(p.inputs, p.expected, tolerance=1e-5)


@on_x86
def test_the_features_are_those_that_llvm_finds():
    resolved = Compiled("module {}", flags=["--compile-to=preprocessing"]).module.decode()
    found = {name: f"+{name}," in resolved or f'+{name}"' in resolved for name in processor.features()}
    assert found == processor.features()


@on_vulkan
@pytest.mark.parametrize(
    "change, message",
    [
        ({"subgroup_size": 1024}, "subgroups of exactly"),
        ({"subgroup_size_varies": True}, "subgroups of exactly"),
        ({"subgroup": []}, "shuffle"),
        ({"workgroup_threads": 128}, "workgroups of"),
        ({"workgroup_bytes": 1024}, "bytes of shared memory"),
        ({"buffer_bytes": 1024}, "buffers of"),
    ],
)
def test_a_module_for_another_vulkan_device_is_refused(backend, change, message, monkeypatch):
    real = replace(vulkan.capabilities(devices.find("vulkan").path), subgroup_size_varies=False)
    monkeypatch.setattr(vulkan, "capabilities", lambda path: real)
    compiled = Compiled(normalizing().text, target="vulkan")
    monkeypatch.setattr(vulkan, "capabilities", lambda path: replace(real, **change))
    with pytest.raises(FusionError, match=f"needs.* {message}.*--target=vulkan"):
        compiled.load()


@on_vulkan
@pytest.mark.parametrize("architecture", ["ampere", "rdna3", "valhall4", "adreno"])
def test_a_module_for_a_named_architecture_is_right_or_refused(backend, architecture, monkeypatch):
    p, real = normalizing(), vulkan.capabilities(devices.find("vulkan").path)
    # The model is small, so only the subgroups can matter.
    monkeypatch.setattr(vulkan, "capabilities", lambda path: replace(real, workgroup_bytes=1 << 16))
    compiled = Compiled(p.text, target=f"vulkan:{architecture}")
    if {"ampere": 32, "valhall4": 16}.get(architecture, real.subgroup_size) == real.subgroup_size:
        compiled.check(p.inputs, p.expected, tolerance=1e-5)
    else:
        with pytest.raises(FusionError, match=r"subgroups of exactly.*compiled for vulkan.* on this machine"):
            compiled.load()
