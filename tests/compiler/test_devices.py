"""The target follows the device, on machines that are mocked."""

from dataclasses import replace
from types import SimpleNamespace

import iree.runtime
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.cli.main import main
from iree_fusion_ext.compiler import targets
from iree_fusion_ext.runtime import devices, vulkan
from tests.programs import Program
from tests.samples.reductions import norm
from tests.support import Compiled

FIXED = vulkan.Capabilities(
    "1.6", ["fp32", "int32"], ["b32"], ["shuffle", "arithmetic"], 32, [1024] * 3, 1024, 32768, [65535] * 3, 1 << 27
)
CAPABILITIES = {
    "GPU-00": replace(FIXED, subgroup_size=4),
    "GPU-aa": FIXED,
    "GPU-bb": replace(FIXED, subgroup_size=64),
    "GPU-cc": replace(FIXED, subgroup_size_varies=True),
}
NAMES = {
    "vulkan": {"GPU-00": "Old [below baseline]", "GPU-aa": "Twin", "GPU-bb": "Twin", "GPU-cc": "Ranged"},
    "cuda": {"GPU-aa": "Twin", "GPU-bb": "Twin"},
    "hip": {"GPU-aa": "Twin", "GPU-bb": "Twin"},
}
DUMPS = {
    "--dump_devices=cuda": "gpu-compute-capability: 7.5\ngpu-compute-capability: 8.6",
    "--dump_devices=hip": "gpu-arch-name: gfx90a\ngpu-arch-name: gfx1100",
}


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    def driver(name):
        listed = [{"path": path, "name": each} for path, each in NAMES[name].items()]
        return SimpleNamespace(query_available_devices=lambda: listed)

    monkeypatch.setattr(iree.runtime, "get_driver", driver)
    monkeypatch.setattr(devices, "run_tool", lambda tool, flag: DUMPS[flag])
    monkeypatch.setattr(vulkan, "capabilities", CAPABILITIES.__getitem__)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)


@pytest.mark.parametrize(
    "device, size", [(None, 32), ("vulkan", 32), ("vulkan://1", 32), ("vulkan://2", 64), ("vulkan://GPU-bb", 64)]
)
def test_vulkan_asks_the_device_that_will_run(device, size):
    assert f"subgroup_size_choices = [{size}]" in targets.resolve("vulkan", (), device).flags[0]


@pytest.mark.parametrize(
    "target, device, name",
    [
        ("cuda", None, "cuda:sm_75"),
        (None, "cuda://1", "cuda:sm_86"),
        ("cuda", "cuda://GPU-bb", "cuda:sm_86"),
        ("cuda:sm_80", "cuda://1", "cuda:sm_80"),
        ("cuda", "hip://1", "cuda:sm_75"),
        (None, "hip", "rocm:gfx90a"),
        (None, "rocm://1", "rocm:gfx1100"),
        (None, "local-sync", "cpu"),
    ],
)
def test_cuda_and_rocm_ask_the_device_that_will_run(target, device, name):
    assert targets.resolve(target, (), device).name == name


def test_the_command_line_and_the_api_pass_the_device_on(tmp_path):
    (tmp_path / "m.mlir").write_text("module {}")
    phase = "--compile-to=preprocessing"
    assert main(["compile", str(tmp_path / "m.mlir"), "--device=vulkan://2", phase, "-o", str(tmp_path / "out")]) == 0
    assert "subgroup_size_choices = [64]" in (tmp_path / "out").read_text()
    assert b"gfx1100" in fusion.compile_str("module {}", device="hip://1", extra_args=[phase])


def test_devices_are_listed_and_opened_as_iree_spells_them():
    listed = [each.uri for each in devices.devices_of("vulkan")]
    assert listed == ["vulkan://GPU-00", "vulkan", "vulkan://GPU-bb", "vulkan://GPU-cc"]
    assert devices.canonical("vulkan://2?a=b") == "vulkan://GPU-bb?a=b"
    assert devices.canonical("cuda://1") == "cuda://1"
    assert devices.describe("vulkan://GPU-cc") == "Ranged"


@pytest.mark.parametrize("device", ["vulkan://4", "vulkan://GPU-ff", "cuda://2"])
def test_an_absent_device_is_not_replaced_by_the_first(device):
    with pytest.raises(fusion.FusionError, match=f"'{device}' is not available"):
        fusion.verify("module {}", device=device)


@pytest.mark.parametrize("device, shuffles", [("vulkan://GPU-aa", True), ("vulkan://GPU-cc", False)])
def test_only_a_fixed_subgroup_size_is_relied_on(device, shuffles):
    p = Program()
    p.returning(norm(p, "layer_norm", 16, 768))
    shaders = Compiled(p.text, device=device, flags=["--compile-to=executable-targets"]).module
    assert (b"spirv.GroupNonUniform" in shaders) == shuffles
