"""What a back end offers. The partitioner asks it what may share a kernel, and `dispatch` asks it for the code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from iree_fusion_ext.fusion import kernels
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Variable
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.schedule.program import Program
from iree_fusion_ext.schedule.schedule import Choices, Schedule
from iree_fusion_ext.target.machine import Machine


@dataclass(frozen=True)
class Executable:
    text: str
    """A `stream.executable` whose own name and whose function's are both `@kernel`."""
    workload: list[Variable]
    """The sizes that the number of workgroups depends on."""
    inputs: list[Buffer]
    scalars: list[Value]
    sizes: list[Variable]
    """The function takes these three in turn, and then the results."""


class Backend(kernels.Backend, Protocol):
    @property
    def machine(self) -> Machine: ...

    @property
    def choices(self) -> Choices: ...

    def can_launch(self, kernel: Kernel) -> None:
        """Raises Refusal if the runtime could not call the kernel."""

    def executable(self, schedule: Schedule, program: Program) -> Executable: ...
