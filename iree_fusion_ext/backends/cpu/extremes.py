"""Keeps the least or the greatest of what a workgroup stores, so that nothing has to read it all again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from iree_fusion_ext.backends.cpu.memory import Access, Memory
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.kernel.kernel import Extreme
from iree_fusion_ext.kernel.nodes import Buffer, identity_of
from iree_fusion_ext.schedule.program import WORKGROUP, WORKGROUPS


class ExtremeWriter:
    def __init__(self, memory: Memory, extreme: Extreme, lanes: int) -> None:
        self.memory, self.code, self.extreme, self.lanes = memory, memory.code, extreme, lanes
        self.so_far = Buffer(extreme.parts.element, lanes, is_scratch=True)

    def start(self) -> None:
        identity = identity_of(self.extreme.combiner, self.so_far.element)
        vector = self.code.broadcast(self.code.let(f"arith.constant {identity.attribute}"), "f32", self.lanes)
        self.memory.store(vector, Access(self.so_far, 0, 1, self.lanes))

    def take(self, vectors: Sequence[str], lanes: int, active: Expr | None) -> None:
        held = self.memory.load(Access(self.so_far, 0, 1, lanes))
        kind = f"vector<{lanes}xf32>"
        combined = reduce(lambda a, b: self.code.on_vectors(self.extreme.combiner, a, b, kind), [*vectors, held])
        self.memory.store(combined, Access(self.so_far, 0, 1, lanes, active=active))
        self.memory.changed(self.so_far)

    def finish(self) -> None:
        """With fewer workgroups than parts, each fills several."""
        code, parts, name = self.code, self.extreme.parts, self.extreme.combiner.removeprefix("arith.")
        held = self.memory.load(Access(self.so_far, 0, 1, self.lanes))
        one = code.let(f"vector.reduction <{name}>, {held} : vector<{self.lanes}xf32> into f32")
        with code.loop(WORKGROUP, parts.size, WORKGROUPS) as position:
            self.memory.store(code.broadcast(one, "f32", 1), Access(parts, code.from_index(position), 1, 1))
