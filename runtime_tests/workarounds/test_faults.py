"""IREE still has the fault that each workaround is for. When one of these fails, delete that workaround."""

import importlib
import pkgutil
from contextlib import closing

import pytest

from iree_fusion_ext import workarounds
from iree_fusion_ext.engine.legalization import Legalization
from iree_fusion_ext.runtime import devices
from iree_fusion_ext.runtime.architectures import driver_of
from runtime_tests.workarounds.attempts import attempt
from runtime_tests.workarounds.faults import FAULTS
from runtime_tests.worker import Crash, Hang, Worker

# Their faults need another front end, target or kind of call than a `Fault` has.
ELSEWHERE = {
    "tests/compiler/test_doubles.py": [
        "cast_doubles_as_words",
        "decompose_softmax_of_doubles",
        "expand_casts_of_host_doubles",
        "expand_functions_of_doubles",
        "narrow_incidental_doubles",
    ],
    "runtime_tests/onnx/test_caches.py": ["update_inputs_where_they_lie"],
    "runtime_tests/test_workspaces.py": ["keep_workspaces"],
    "runtime_tests/test_branch_arguments.py": ["widen_branch_arguments"],
    "runtime_tests/test_host_integers.py": ["widen_narrow_integers_on_the_host"],
    "runtime_tests/workarounds/test_other_faults.py": [
        "address_buffers",
        "convert_doubles_at_the_boundary",
        "drop_assertions_in_bodies",
        "drop_subgroup_operations",
        "hoist_constant_products",
        "keep_doubles_on_the_host",
        "make_updated_buffers_volatile",
    ],
}


@pytest.fixture(scope="module")
def worker():
    with closing(Worker()) as worker:
        yield worker


def test_every_workaround_has_a_fault():
    modules = pkgutil.iter_modules(workarounds.__path__, f"{workarounds.__name__}.")
    members = (each for module in modules for each in vars(importlib.import_module(module.name)).items())
    names = {name for name, each in members if isinstance(each, Legalization)}
    assert names == {*FAULTS, *(name for each in ELSEWHERE.values() for name in each)}


@pytest.mark.parametrize("name", FAULTS)
def test_iree_goes_wrong_without_it(worker, name):
    if (gpu := FAULTS[name].target) in ("vulkan", "cuda", "rocm") and not devices.devices_of(driver_of(gpu)):
        pytest.skip(f"no {gpu} device")
    assert name.replace("_", "-") in worker.call(attempt, name, True, seconds=120)
    with pytest.raises((AssertionError, RuntimeError, Crash, Hang)):
        worker.call(attempt, name, False, seconds=120)
