"""Every threshold that decides whether a rewrite pays, per target."""

from __future__ import annotations

from dataclasses import dataclass

from iree_fusion_ext.engine import driver
from iree_fusion_ext.engine.rule import Gain
from iree_fusion_ext.kernels.machine import Machine


@dataclass(frozen=True)
class Costs:
    dispatch_nanoseconds: float
    bytes_per_nanosecond: float
    operations_per_nanosecond: float
    max_fused_inputs: int
    """Each input takes a binding, of which a dispatch has few."""
    max_fused_operations: int = 512
    max_repeated_operations: int = 2
    """The most work for each element that is worth doing again to save a read."""
    machine: Machine | None = None
    """The CPU that kernels are scheduled for. None where IREE schedules everything."""

    def nanoseconds(self, gain: Gain) -> float:
        return (
            gain.dispatches * self.dispatch_nanoseconds
            + gain.bytes / self.bytes_per_nanosecond
            + gain.operations / self.operations_per_nanosecond
        )


CPU = Costs(dispatch_nanoseconds=3000, bytes_per_nanosecond=40, operations_per_nanosecond=80, max_fused_inputs=16)
GPU = Costs(dispatch_nanoseconds=4000, bytes_per_nanosecond=1000, operations_per_nanosecond=10000, max_fused_inputs=12)


def current() -> Costs:
    """The costs of the target that the running rule optimizes for."""
    costs = driver.pricing()
    assert isinstance(costs, Costs)
    return costs
