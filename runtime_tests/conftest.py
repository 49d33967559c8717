import zlib
from dataclasses import dataclass
from functools import partial

import iree.runtime
import pytest
import safetensors.numpy

from iree_fusion_ext.runtime import devices
from tests.support import Compiled


@dataclass(frozen=True)
class Backend:
    target: str
    devices: tuple

    def check(self, text, inputs, expected, *rules, tolerance=0, **options):
        compiled = Compiled(text, *rules, target=self.target, **options)
        for device in self.devices:
            compiled.check(inputs, expected, device, tolerance)
        return compiled


BACKENDS = {"cpu": ("local-task", "local-sync"), "vulkan": ("vulkan",), "rocm": ("hip",), "cuda": ("cuda",)}


_SAMPLED = ("test_samples", "test_cases", "test_sizes", "test_selection", "test_onnx_norms", "test_aarch64")
_SLOW_DEVICES = ("vulkan", "cuda", "aarch64")


@pytest.fixture(autouse=True)
def _sampled(request):
    """Of the tests that go through every sample, each slow device takes a third."""
    module = request.module.__name__.rpartition(".")[2]
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    device = "aarch64" if module == "test_aarch64" else parameters.get("backend")
    if request.config.getoption("--sample-devices") and module in _SAMPLED and "name" in parameters:
        turn = zlib.crc32(parameters["name"].encode()) + ("forced" in request.node.name)
        if device in _SLOW_DEVICES and device != _SLOW_DEVICES[turn % len(_SLOW_DEVICES)]:
            pytest.skip("--sample-devices leaves it to another device")


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    drivers = BACKENDS[request.param]
    if not devices.devices_of(drivers[0]):
        reason = f"no {drivers[0]} device: {devices.DRIVERS[drivers[0]]}"
        required = request.config.getoption("--require-device")
        (pytest.fail if request.param in required or drivers[0] in required else pytest.skip)(reason)
    if request.param != "cpu":
        # A fault ends a device for good, and on lavapipe two of IREE's threads spin for as long as it is open.
        monkeypatch.setattr(iree.runtime, "get_device", partial(iree.runtime.get_device, cache=False))
    return Backend(request.param, drivers)


@pytest.fixture
def archive(tmp_path):
    def save(arrays, suffix):
        path = tmp_path / f"weights{suffix}"
        if suffix == ".irpa":
            iree.runtime.save_archive_file(arrays, path)
        else:
            safetensors.numpy.save_file(arrays, path)
        return path

    return save
