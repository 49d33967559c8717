"""A thread's place in its workgroup, and how threads combine their partial results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce

from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.kernel.nodes import Buffer, Reduce
from iree_fusion_ext.lowering.builder import Builder, Held
from iree_fusion_ext.lowering.memory import Access, Memory
from iree_fusion_ext.lowering.program import WORD
from iree_fusion_ext.schedule.gpu.mappings import power_below
from iree_fusion_ext.schedule.schedule import Level

_EXCHANGED_TYPES = ("f32", "i32")
# The most partial results that a thread reads from shared memory in one round: of each value, and in all, since
# LLVM may hold every one in a register.
_FAN_IN, _MAX_READS = 8, 128


@dataclass(frozen=True)
class Threads:
    code: Builder
    memory: Memory
    count: int
    subgroup: int
    workspace_sizes: Mapping[str, int]

    @property
    def number(self) -> Expr:
        return self.code.op("thread", WORD, attribute=self.count, label="thread")

    def digit(self, spacing: int, count: int) -> Expr:
        """This thread's number among `count` threads that lie `spacing` apart."""
        if count == 1 or spacing >= self.count:
            return 0
        upper = self.code.let("digit", "div", self.number, spacing)
        return upper if spacing * count >= self.count else self.code.let("digit", "mod", upper, count)

    def workspace(self, element: str) -> Buffer:
        """Shared memory for a moment. Whoever stores into it ends with a barrier after the last read."""
        return Buffer(f"workspace_{element}", mlir.Type.parse(element), self.workspace_sizes[element], is_scratch=True)

    def combined(self, values: Held, reduction: Reduce, level: Level) -> Held:
        """Every thread of the workgroup must come here. Those of the level all get the same results."""
        code, spacing, end = self.code, level.spacing, level.spacing * level.threads
        assert reduction.combiner is not None
        while spacing < min(end, self.subgroup) and str(reduction.type) in _EXCHANGED_TYPES:
            others = (code.op("exchange", value.kind, value, attribute=spacing) for value in values)
            values = [code.apply(reduction.combiner, *pair) for pair in zip(values, others, strict=True)]
            spacing *= 2
        while spacing < end:
            count = min(end // spacing, _FAN_IN, max(2, power_below(_MAX_READS / len(values))))
            values = self._through_memory(values, reduction, spacing, count)
            spacing *= count
        return values

    def _through_memory(self, values: Held, reduction: Reduce, spacing: int, count: int) -> Held:
        """Each value, combined over `count` threads that lie `spacing` apart."""
        space, combine = self.workspace(str(reduction.type)), partial(self.code.apply, str(reduction.combiner))
        first = self.number - self.digit(spacing, count) * spacing
        for slot, value in enumerate(values):
            self.memory.store(value, Access(space, slot * self.count + self.number))
        self.code.barrier()
        places = ([slot * self.count + first + n * spacing for n in range(count)] for slot in range(len(values)))
        found = [reduce(combine, [self.memory.load(Access(space, at)) for at in own]) for own in places]
        self.code.barrier()
        return found
