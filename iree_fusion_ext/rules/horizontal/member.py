"""One of the products of a group, with the role of each operand."""

from __future__ import annotations

from dataclasses import dataclass

from iree_fusion_ext.ir import arrange
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.contraction import SumOfProducts
from iree_fusion_ext.ir.expr import Expr, Loop, iterations, loops_in, product
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Read

MEMBERS = "fusion.members"
"""On a fused op, how many it stands for, so that fusing again respects the limit."""


@dataclass(frozen=True)
class Member:
    view: SumOfProducts
    shared: Read
    nest: Nest
    """In the loops of the group's first member, but for its own width."""

    @lazy
    def given(self) -> Read:
        return next(read for read in self.nest.reads if read != self.shared)

    @lazy
    def weights(self) -> Read:
        return arrange.behind_views(self.given)

    @property
    def output(self) -> Output:
        return self.nest.outputs[0]

    @lazy
    def width(self) -> list[Loop]:
        seen = loops_in(*self.shared.index)
        return [loop for loop in loops_in(*self.output.index) if loop not in seen]

    @property
    def size(self) -> Expr:
        return product(loop.size for loop in self.width)

    @property
    def rows(self) -> int:
        return iterations(loop for loop in self.nest.parallel_loops if loop not in self.width)

    @property
    def count(self) -> int:
        return count_in(self.view.op)


def count_in(op: Operation) -> int:
    return op.attributes[MEMBERS].value if MEMBERS in op.attributes else 1
