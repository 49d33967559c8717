"""Gives a running rule the costs and the back end of its target."""

from __future__ import annotations

from iree_fusion_ext.backends.cpu import CpuBackend
from iree_fusion_ext.backends.gpu import GpuBackend
from iree_fusion_ext.engine import driver
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.target.costs import Costs
from iree_fusion_ext.target.gpu import Gpu


def current() -> Costs:
    costs = driver.pricing()
    assert isinstance(costs, Costs)
    return costs


def backend() -> CpuBackend | GpuBackend | None:
    """None where IREE schedules everything."""
    machine = current().machine
    return None if machine is None else GpuBackend(machine) if isinstance(machine, Gpu) else CpuBackend(machine)


def will_be_in_a_kernel(nest: Nest) -> bool:
    """Reshapes and slices then do not keep the op apart from its neighbours."""
    return current().has_kernels and (device := backend()) is not None and device.obstacle(nest) is None
