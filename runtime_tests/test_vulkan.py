from dataclasses import replace

import pytest

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import devices, vulkan
from tests.programs import Program
from tests.samples.reductions import norm
from tests.support import MLP, cli

pytestmark = pytest.mark.parametrize("backend", ["vulkan"], indirect=True)


def test_a_device_is_taken_by_number_and_by_uuid(backend):
    device = devices.find("vulkan")
    for path in (devices.devices_of("vulkan").index(device), device.path):
        assert cli("run", MLP, f"--device=vulkan://{path}").stdout.startswith(b"result[0]: 32x128xf32=")
    assert vulkan.capabilities(device.path) == vulkan.capabilities(device.name)


def test_portability_drivers_are_asked_for_and_a_refusal_is_a_message(backend, monkeypatch):
    def refuse(request, allocator):
        assert request.flags & vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR
        assert vk.ffi.string(request.ppEnabledExtensionNames[0]) == b"VK_KHR_portability_enumeration"
        raise vk.VkErrorIncompatibleDriver

    vk = pytest.importorskip("vulkan")
    monkeypatch.setattr(vk, "vkCreateInstance", refuse)
    with pytest.raises(FusionError, match="VkErrorIncompatibleDriver"):
        vulkan.capabilities("GPU-00")


@pytest.mark.parametrize("kind", ["layer_norm", "softmax"])
def test_sums_are_right_when_the_driver_runs_another_subgroup_size(backend, kind, monkeypatch):
    real = vulkan.capabilities(devices.find("vulkan").path)
    ranged = replace(real, subgroup_size=4 * real.subgroup_size, subgroup_size_varies=True)
    monkeypatch.setattr(vulkan, "capabilities", lambda path: ranged)
    p = Program()
    p.returning(norm(p, kind, 16, 768))
    backend.check(p.text, p.inputs, p.expected, tolerance=1e-5)
