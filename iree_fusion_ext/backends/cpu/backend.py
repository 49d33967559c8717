"""What the partitioner and the rules see of the CPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from iree_fusion_ext.backends import support
from iree_fusion_ext.backends.backend import Launch
from iree_fusion_ext.backends.cpu.writer import CpuWriter
from iree_fusion_ext.backends.executable import Executable
from iree_fusion_ext.backends.fingerprint import written_once
from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.contraction import factors_of
from iree_fusion_ext.ir.expr import loops_in
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import HALVES
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce
from iree_fusion_ext.kernel.words import DotProduct
from iree_fusion_ext.schedule import blocking, packing, printer
from iree_fusion_ext.schedule.choose import choose
from iree_fusion_ext.schedule.lower import lower
from iree_fusion_ext.schedule.program import Program
from iree_fusion_ext.schedule.schedule import Choices, Packing, Schedule
from iree_fusion_ext.target.machine import Machine

_MAX_TENSORS = 24
_MAX_PUSH_CONSTANTS = 64


@dataclass(frozen=True)
class CpuBackend:
    machine: Machine
    choices: Choices = field(default_factory=Choices)
    types = support.TYPES
    hides_tests = stages_operands = False

    def obstacle(self, nest: Nest) -> str | None:
        if (reason := support.obstacle(nest, support.TYPES)) is not None:
            return reason
        if factors_of(nest) is None or str(nest.values[0].type) in ("f32", *HALVES) or self._takes_integers(nest):
            return None
        return "it is an integer product that no dot product of bytes fits"

    def _takes_integers(self, nest: Nest) -> bool:
        loads = nest.rewritten(lambda node: Load(node.source, node.index) if isinstance(node, Read) else node)
        product = Reduce(tuple(nest.reduction_loops), (), tuple(loads.values))
        return _is_depthwise(product) or DotProduct.of(product, self.machine.dot) is not None

    def advantage_of_iree(self, op: Structured) -> str | None:
        return None

    def can_fuse(self, kernel: Kernel) -> None:
        support.check_size(kernel, _MAX_TENSORS)
        self.can_launch(kernel)
        products = [part for each in kernel.computes for part in each.reductions if part.factors]
        integers = [each for each in products if str(each.type) == "i32" and not _is_depthwise(each)]
        prefer(
            not integers
            or (len(kernel.computes) == 1 and all(DotProduct.of(each, self.machine.dot) for each in integers)),
            "needs-whole-words",
            "a dot product takes its operands a word at a time, from memory",
        )
        blocking.staging_of(kernel, self.machine, self.choices)

    def can_launch(self, kernel: Kernel) -> None:
        packed = sum(len(part.loads) - 1 for each in kernel.computes for part in each.reductions if part.factors)
        support.check_push_constants(kernel, packed + len(kernel.extremes), _MAX_PUSH_CONSTANTS)

    def scheduled(self, kernel: Kernel) -> Launch:
        staging = blocking.staging_of(kernel, self.machine, self.choices)
        return _Launch(choose(kernel, staging, self.machine, self.choices), self.machine)


def _is_depthwise(product: Reduce) -> bool:
    """Each lane then has factors of its own, and no sum that crosses a word."""
    channels = [load.index[-1] for load in product.factors if load.index]
    shared = [loop for loop in loops_in(*channels) if all(loop in load.loops for load in product.factors)]
    return any(not loop.reduction for loop in shared)


@dataclass(frozen=True)
class _Launch:
    schedule: Schedule
    machine: Machine

    @property
    def kernel(self) -> Kernel:
        return self.schedule.kernel

    @cached_property
    def program(self) -> Program:
        return lower(self.schedule)

    def prepared(self) -> Mapping[Buffer, np.ndarray | Launch]:
        return {each.packed.buffer: self._packed(each) for each in self.schedule.packings}

    def _packed(self, each: Packing) -> np.ndarray | Launch:
        array = packing.as_array(each)
        return _Launch(packing.as_copy(each, self.machine), self.machine) if array is None else array

    def described(self) -> list[str]:
        return printer.described(self.schedule, self.program)

    def executable(self, user: Operation) -> Executable:
        return written_once(self, lambda: CpuWriter(self.machine).executable(self.kernel, self.program))
