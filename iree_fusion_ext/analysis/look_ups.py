"""Finds an op's gathers and scatters: the tensors that it indexes with computed positions."""

from __future__ import annotations

from collections.abc import Iterator

from iree_fusion_ext.ir import graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.expr import Index
from iree_fusion_ext.ir.scalars import Outer
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import View, linear_position, shape_of


class Indexed(View):
    """IREE's own gather or scatter."""

    ROOTS = ("iree_linalg_ext.gather", "iree_linalg_ext.scatter")

    @property
    def table(self) -> Value:
        return self.op.operands[0 if self.op.name.endswith("gather") else -1]

    @property
    def rows(self) -> Value:
        """What is gathered or scattered."""
        return self.op.operands[-1 if self.op.name.endswith("gather") else 0]

    @property
    def axes(self) -> list[int]:
        """The table's axis for each coordinate of an index."""
        return list(self.op.attributes["dimension_map"])

    @property
    def window(self) -> Index:
        """The part of the table that one index stands for."""
        sizes = shape_of(self.rows)[len(self.batch_shapes[0]) :]
        return (*[1] * (self.table.type.rank - len(sizes)), *sizes)

    @property
    def batch_shapes(self) -> tuple[Index, Index]:
        """Of the indices and of the rows."""
        rank = self.rows.type.rank - self.table.type.rank + len(self.axes)
        indices = shape_of(self.op.operands[1])
        rank = min(rank, len(indices))
        return indices[:rank], shape_of(self.rows)[:rank]


def tables_read_by(op: Operation) -> Iterator[tuple[Value, Index, Index]]:
    """Each table, the position in it, and the sizes of the op's loops. A clamped coordinate counts as 0."""
    view = Structured.match(op) if has_look_up(op) else None
    for node in filter(scalars.is_look_up, scalars.walk(view.nest.values) if view else ()):
        table, *index = node.operands
        assert view is not None and isinstance(table, Outer)
        yield (
            table.value,
            tuple(linear_position(expr) or 0 for expr in index),
            tuple(loop.size for loop in view.nest.loops),
        )


def has_look_up(op: Operation) -> bool:
    return any(inner.name == "tensor.extract" for inner in graph.nested(op))
