"""What a back end offers. The partitioner asks it what may share a kernel, and `dispatch` asks it for the code."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from iree_fusion_ext.backends.printer import Printer
from iree_fusion_ext.fusion import kernels
from iree_fusion_ext.ir import memo
from iree_fusion_ext.kernel import verifier
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.schedule.schedule import Schedule
from iree_fusion_ext.target.gpu import Gpu
from iree_fusion_ext.target.machine import Machine


class Backend(kernels.Backend, Protocol):
    @property
    def device(self) -> Machine | Gpu: ...

    @property
    def types(self) -> Collection[str]:
        """The element types that kernels store and compute in."""

    def can_launch(self, kernel: Kernel) -> None:
        """Raises Refusal if the runtime could not call the kernel."""

    def search(self, kernel: Kernel) -> Schedule:
        """For a detached kernel."""

    def printer(self, schedule: Schedule) -> Printer: ...


@memo.of_context
def schedule_of(kernel: Kernel, backend: Backend) -> Schedule:
    """Equal kernels are searched for once."""
    schedule = backend.search(kernel)
    verifier.verify(schedule.kernel)
    return schedule
