"""What a back end offers. The partitioner asks it what may share a kernel, and `dispatch` asks it for the code."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Protocol

import numpy as np

from iree_fusion_ext.backends.executable import Executable
from iree_fusion_ext.fusion import kernels
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.schedule.program import Program


class Launch(Protocol):
    """A kernel with its schedule."""

    @property
    def kernel(self) -> Kernel:
        """On flat buffers."""

    @property
    def program(self) -> Program: ...

    def prepared(self) -> Mapping[Buffer, np.ndarray | Launch]:
        """The inputs that are no tensors of the model, each with its contents or with what computes them."""

    def described(self) -> list[str]: ...

    def executable(self, user: Operation) -> Executable: ...


class Backend(kernels.Backend, Protocol):
    @property
    def types(self) -> Collection[str]:
        """The element types that kernels store and compute in."""

    def can_launch(self, kernel: Kernel) -> None:
        """Raises Refusal if the runtime could not call the kernel."""

    def scheduled(self, kernel: Kernel) -> Launch: ...
