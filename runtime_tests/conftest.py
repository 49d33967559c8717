import zlib
from collections import defaultdict
from dataclasses import dataclass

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


_GPUS = ("vulkan", "rocm", "cuda")
_LEFT_OUT = pytest.mark.skip("--sample-devices leaves it to another device")


def pytest_collection_modifyitems(config, items):
    """With `--sample-devices`, a test that is the same for several GPUs takes one. AArch64 takes every third sample."""
    alike = defaultdict(list)
    for item in items if config.getoption("--sample-devices") else ():
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("backend") in _GPUS and "target" not in parameters:
            alike[item.nodeid.replace(parameters["backend"], "")].append(item)
        elif item.path.stem == "test_aarch64" and zlib.crc32(parameters.get("name", "").encode()) % 3:
            item.add_marker(_LEFT_OUT)
    for name, group in alike.items():
        del group[zlib.crc32(name.encode()) % len(group)]
        for item in group:
            item.add_marker(_LEFT_OUT)


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    drivers = BACKENDS[request.param]
    if not devices.devices_of(drivers[0]):
        reason = f"no {drivers[0]} device: {devices.DRIVERS[drivers[0]]}"
        required = request.config.getoption("--require-device")
        (pytest.fail if request.param in required or drivers[0] in required else pytest.skip)(reason)
    if request.param != "cpu":
        # A fault ends a device for good, and on lavapipe two of IREE's threads spin for as long as it is open.
        monkeypatch.setattr(devices, "_gpu", devices._gpu.__wrapped__)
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
