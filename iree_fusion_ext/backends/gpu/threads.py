"""A thread's place in its workgroup, and how the members of a team combine their results."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from iree_fusion_ext.backends.gpu.memory import Memory
from iree_fusion_ext.ir.bindings import Type
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.schedule.gpu.mappings import power_below
from iree_fusion_ext.schedule.gpu.schedule import Axis, ThreadMapping

_SHUFFLED_TYPES = ("f32", "i32")
# The most partial results that a thread reads from shared memory in one round: of each value, and in all, since
# LLVM may hold every one in a register.
_FAN_IN, _MAX_READS = 8, 128


class Thread:
    def __init__(self, memory: Memory, mapping: ThreadMapping, subgroup: int) -> None:
        self.memory, self.code, self.mapping, self.subgroup = memory, memory.code, mapping, subgroup
        self.number = self.code.from_index(self.code.let(f"gpu.thread_id x upper_bound {mapping.threads}"))
        self.member = self.digit(mapping.team_stride, mapping.team)
        """Its number in its team."""
        self.along: list[Expr] = []
        """Its number among the threads of each axis."""
        stride = mapping.team if mapping.is_team_adjacent else 1
        for axis in reversed(mapping.axes):
            self.along.insert(0, self.digit(stride, axis.threads))
            stride *= axis.threads

    def digit(self, stride: int, count: int) -> Expr:
        if count == 1 or stride >= self.mapping.threads:
            return 0
        upper = self.code.quotient(self.number, stride)
        return upper if stride * count >= self.mapping.threads else self.code.remainder(upper, count)

    def clamped(self, point: Expr, axis: Axis) -> Expr:
        """A thread past the end repeats the last point's reductions, since it must reach their barriers."""
        return point if axis.is_even else self.code.binary("minsi", point, axis.size - 1)

    def combined(self, values: list[str], combiner: str, element: Type) -> list[str]:
        """Every thread of the workgroup must come here. Each member gets the same results."""
        code, stride = self.code, self.mapping.team_stride
        end = stride * self.mapping.team

        def combine(a: str, b: str) -> str:
            return code.let(f"{combiner} {a}, {b} : {element}")

        while stride < min(end, self.subgroup) and str(element) in _SHUFFLED_TYPES:
            values = [combine(each, self._shuffled(each, stride, element)) for each in values]
            stride *= 2
        while stride < end:
            count = min(end // stride, _FAN_IN, max(2, power_below(_MAX_READS / len(values))))
            values = self._exchanged(values, stride, count, element, combine)
            stride *= count
        return values

    def _shuffled(self, value: str, distance: int, element: Type) -> str:
        # A narrower shuffle than the subgroup does not compile for Vulkan, and is wrong on CUDA.
        by, width = (self.code.let(f"arith.constant {each} : i32") for each in (distance, self.subgroup))
        result = self.code.fresh()
        self.code.do(f"{result}:2 = gpu.shuffle xor {value}, {by}, {width} : {element}")
        return f"{result}#0"

    def _exchanged(
        self, values: list[str], stride: int, count: int, element: Type, combine: Callable[[str, str], str]
    ) -> list[str]:
        """Each value, combined over `count` threads that lie `stride` apart."""
        memory, threads = self.memory, self.mapping.threads
        space, first = memory.workspace(element), self.number - self.digit(stride, count) * stride
        for at, value in enumerate(values):
            memory.store(value, space, at * threads + self.number)
        memory.barrier()
        found = [
            reduce(combine, [memory.load(space, at * threads + first + n * stride) for n in range(count)])
            for at in range(len(values))
        ]
        memory.barrier()
        return found
