import itertools
import os

import pytest

from tests import emulator, recording


def pytest_configure():
    os.environ["IREE_FUSION_CACHE_MB"] = "0"
    emulator.stand_in()
    recording.start_if_asked()


@pytest.fixture(autouse=True)
def _same_data_in_any_order(monkeypatch):
    monkeypatch.setattr("tests.support._seeds", itertools.count())


def pytest_addoption(parser):
    parser.addoption(
        "--require-device",
        action="append",
        default=[],
        metavar="DRIVER",
        help="fail, instead of skipping, if this device is absent",
    )
    parser.addoption("--sample-devices", action="store_true", help="run each test on just one of Vulkan, ROCm and CUDA")
