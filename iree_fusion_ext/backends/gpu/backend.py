"""What the partitioner and the rules see of a GPU."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np

from iree_fusion_ext.backends import support
from iree_fusion_ext.backends.backend import Launch
from iree_fusion_ext.backends.executable import Executable
from iree_fusion_ext.backends.gpu.writer import GpuWriter
from iree_fusion_ext.fusion import attention
from iree_fusion_ext.ir import graph, rounding
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.contraction import factors_of
from iree_fusion_ext.ir.expr import iterations, loops_in
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.schedule.gpu import blocking, printer
from iree_fusion_ext.schedule.gpu.choose import choose
from iree_fusion_ext.schedule.gpu.lower import lower
from iree_fusion_ext.schedule.gpu.schedule import GpuSchedule
from iree_fusion_ext.schedule.program import Program
from iree_fusion_ext.schedule.schedule import Choices
from iree_fusion_ext.target.gpu import Gpu

# One less than IREE binds on CUDA and HIP, to leave room for the pieces of a split reduction.
_MAX_TENSORS = 15
# Vulkan promises 128 bytes. The other is the limit of IREE's runtime.
_VULKAN_PUSH_CONSTANTS, _PUSH_CONSTANTS = 32, 64
# The one that keeps products rounded.
_OWN_ARGUMENTS = 1
# The rows, columns and depth of the smallest matrix instructions.
_MATRIX_SIZE = 16


@dataclass(frozen=True)
class GpuBackend:
    gpu: Gpu
    choices: Choices = field(default_factory=Choices)
    hides_tests = stages_operands = True

    @property
    def types(self) -> Collection[str]:
        return self.gpu.types & support.TYPES

    def obstacle(self, nest: Nest) -> str | None:
        lacking = {str(read.type) for read in nest.reads} - self.gpu.types
        return f"it works on {min(lacking)}" if lacking else support.obstacle(nest, self.types)

    def has_matrix_instructions(self, nest: Nest) -> bool:
        """Whether IREE would use them for the nest."""
        factors = factors_of(nest.parts[0])
        if factors is None or factors[0].type != factors[1].type or str(factors[0].type) not in self.gpu.matrix_types:
            return False
        left, right = (set(loops_in(*each.index)) for each in factors)
        sides = (left - right, right - left, nest.reduction_loops)
        is_static = all(isinstance(loop.size, int) for loop in left ^ right | {*nest.reduction_loops})
        return is_static and all(iterations(side) >= _MATRIX_SIZE for side in sides)

    def leaves_to_iree(self, nest: Nest) -> bool:
        # In f32 the instructions at most double the rate, which does not pay for storing the scores of attention.
        return self.has_matrix_instructions(nest) and not (
            str(nest.reads[0].type) == "f32" and attention.weighs_by_softmax(nest)
        )

    def advantage_of_iree(self, op: Structured) -> str | None:
        if self.leaves_to_iree(op.nest):
            return "it has the device's matrix instructions"
        products = [Structured.of(read.source) for read in op.nest.reads if op.nest.repeats(read) == 1]
        if op.nest.is_elementwise and any(
            each and graph.users(each.result) == [op.op] and self.leaves_to_iree(each.nest) for each in products
        ):
            return "it joins the product before it, which has the device's matrix instructions"
        if op.nest.only_moves_data and all(
            user and self.leaves_to_iree(user.nest) and op.result not in [read.source for read in user.nest.reads]
            for user in map(Structured.match, graph.users(op.result))
        ):
            return "it starts the sums of a product that has the device's matrix instructions"
        return None

    def can_fuse(self, kernel: Kernel) -> None:
        support.check_size(kernel, _MAX_TENSORS - len(kernel.computes[-1].stores))
        self.can_launch(kernel)
        blocking.staging_of(kernel, self.gpu, self.choices)

    def can_launch(self, kernel: Kernel) -> None:
        support.check_push_constants(
            kernel, _OWN_ARGUMENTS, _VULKAN_PUSH_CONSTANTS if self.gpu.is_vulkan else _PUSH_CONSTANTS
        )

    def scheduled(self, kernel: Kernel) -> Launch:
        staging = blocking.staging_of(kernel, self.gpu, self.choices)
        return _Launch(choose(kernel, staging, self.gpu, self.choices), self.gpu)


@dataclass(frozen=True)
class _Launch:
    schedule: GpuSchedule
    gpu: Gpu

    @property
    def kernel(self) -> Kernel:
        return self.schedule.kernel

    @cached_property
    def program(self) -> Program:
        return lower(self.schedule, self.gpu.max_workgroups)

    @property
    def _partials(self) -> list[_Launch]:
        return [_Launch(self.schedule.partials, self.gpu)] if self.schedule.partials else []

    def prepared(self) -> Mapping[Buffer, np.ndarray | Launch]:
        return {each.kernel.computes[0].targets[0].buffer: each for each in self._partials}

    def described(self) -> list[str]:
        earlier = [line for each in self._partials for line in each.described()]
        return [*earlier, *printer.described(self.schedule, self.program)]

    def executable(self, user: Operation) -> Executable:
        subgroup = self.gpu.subgroup
        sizes = f" workgroup_size = [{self.schedule.threads}, 1, 1]{f' subgroup_size = {subgroup}' * (subgroup > 1)}"
        writer = GpuWriter(self.schedule, self.gpu, cache(partial(rounding.opaque_one, user)))
        return writer.executable(self.kernel, self.program, sizes)
