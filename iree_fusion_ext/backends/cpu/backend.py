"""What the partitioner and the rules see of the CPU."""

from __future__ import annotations

from dataclasses import dataclass, field

from iree_fusion_ext.backends.backend import Executable
from iree_fusion_ext.backends.cpu import support
from iree_fusion_ext.backends.cpu.executable import executable_of
from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Dynamic, variables
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel import host_scalars
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Temporary
from iree_fusion_ext.schedule import blocking
from iree_fusion_ext.schedule.program import Program
from iree_fusion_ext.schedule.schedule import Choices, Schedule
from iree_fusion_ext.target.machine import Machine

_MAX_COMPUTES = 16
_MAX_NODES = 600
_MAX_TENSORS = 24
# Past this a module compiles, and cannot be loaded.
_MAX_PUSH_CONSTANTS = 64


@dataclass(frozen=True)
class CpuBackend:
    machine: Machine
    choices: Choices = field(default_factory=Choices)

    def obstacle(self, nest: Nest) -> str | None:
        return support.obstacle(nest)

    def can_fuse(self, kernel: Kernel) -> None:
        require(
            len(kernel.computes) <= _MAX_COMPUTES
            and len(kernel.inputs) <= _MAX_TENSORS
            and sum(len(compute.nodes) for compute in kernel.computes) <= _MAX_NODES,
            "too-large",
            "the kernel would have more computes, inputs or code than compiles well",
        )
        self.can_launch(kernel)
        blocking.staging_of(kernel, self.machine, self.choices)

    def can_launch(self, kernel: Kernel) -> None:
        require(_push_constants(kernel) <= _MAX_PUSH_CONSTANTS, "too-large", "there are too many inputs and sizes")

    def executable(self, schedule: Schedule, program: Program) -> Executable:
        return executable_of(schedule, program, self.machine)


def _push_constants(kernel: Kernel) -> int:
    """At most: two for each scalar, each run-time size and the offset of each buffer, packed copies included."""
    computes = kernel.rewritten(host_scalars.inlined).computes
    accessed = {access.source for compute in computes for access in (*compute.loads, *compute.targets)}
    tensors = [each for each in accessed if not isinstance(each, Temporary)]
    reductions = [reduction for compute in computes for reduction in compute.reductions]
    sizes = [
        *(size for tensor in tensors for size in shape_of(tensor)),
        *(expr for compute in computes for expr in compute.positions()),
        *(size for compute in computes for _, size in compute.guards),
        *(loop.size for compute in computes for loop in compute.loops),
        *(loop.size for reduction in reductions for loop in reduction.loops),
    ]
    outer = {node for compute in computes for node in compute.nodes if isinstance(node, scalars.Outer)}
    packed = sum(len(reduction.loads) - 1 for reduction in reductions if reduction.factors)
    return 2 * (len(tensors) + len(outer) + packed + sum(isinstance(each, Dynamic) for each in variables(*sizes)))
