"""Two workgroups on one sequence. The first to start runs it, and the second helps with each step's products.

IREE does not promise that workgroups run at the same time. So the leader waits only for work that the helper has
claimed, and does the helper's half itself if that is late, or never starts.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.lowering.builder import Builder
from iree_fusion_ext.lowering.levels import Cursor, Span
from iree_fusion_ext.lowering.program import WORD
from iree_fusion_ext.schedule.schedule import SIGNALS, Level

# Two counters. Progress only grows: each product is posted, then its second half is claimed, then that is done.
_ARRIVED, _PROGRESS = 0, SIGNALS // 2


@dataclass(frozen=True)
class Pair:
    code: Builder
    signals: Buffer
    role: Expr
    """0 for the leader, 1 for the helper, and more for workgroups with nothing to do."""

    @staticmethod
    def joined(code: Builder, signals: Buffer) -> Pair:
        return Pair(code, signals, code.atomic("add", signals, _ARRIVED, 1))

    def as_either(self) -> AbstractContextManager[None]:
        return self.code.within(((self.role, 2),))

    def as_leader(self) -> AbstractContextManager[None]:
        return self.code.within(((self.role, 1),))

    def halves(self, level: Level, cursor: Cursor, number: Expr) -> Iterator[Cursor]:
        """Yields inside the code for a half that this workgroup takes. Products are numbered in order, from 1."""
        code, signals = self.code, self.signals
        posted, claimed, done = (3 * number + state for state in range(3))
        with self.as_leader():
            code.atomic("raise", signals, _PROGRESS, posted)
        with code.within(((self.role - 1, 1),)):
            code.atomic("await", signals, _PROGRESS, posted)
        with code.loop("half", self.role, 2) as half:
            [before] = code.either(
                code.holds(((half, 1),)),
                lambda: [code.op("min", WORD, half, 0)],
                lambda: [code.atomic("raise", signals, _PROGRESS, claimed)],
            )
            with code.within(((before, claimed),)):
                end = code.let("end", "min", (half + 1) * level.step, level.size)
                yield cursor.entered(level, Span(half * level.step, end), half)
                with code.within(((half - 1, 1),)):
                    code.atomic("raise", signals, _PROGRESS, done)
        with self.as_leader():
            code.atomic("await", signals, _PROGRESS, done)
