"""The target that the running rule optimizes for."""

from __future__ import annotations

from iree_fusion_ext.backends.cpu import CpuBackend, support
from iree_fusion_ext.engine import driver
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.target.costs import Costs


def current() -> Costs:
    costs = driver.pricing()
    assert isinstance(costs, Costs)
    return costs


def backend() -> CpuBackend | None:
    """None where IREE schedules everything."""
    machine = current().machine
    return None if machine is None else CpuBackend(machine)


def will_be_in_a_kernel(nest: Nest) -> bool:
    """Reshapes and slices then do not keep the op apart from its neighbours."""
    return current().has_kernels and support.obstacle(nest) is None
