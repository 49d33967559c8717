"""A view of a softmax, for rules that are written as functions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from iree_fusion_ext.ir import tensors
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.patterns.elements import Follower


@dataclass(frozen=True)
class Softmax(tensors.View):
    """`linalg.softmax`, or the division that ends a softmax written in parts."""

    ROOTS = (*Structured.ROOTS, *tensors.Softmax.ROOTS)
    source: Value
    """The scores, which have the result's shape."""
    axis: int

    @classmethod
    def match(cls, op: Operation) -> Self | None:
        view = Structured.match(op) or tensors.Softmax.match(op)
        if view is None or len(op.results) != 1 or (isinstance(view, Structured) and view.nest.only_moves_data):
            return None
        index = tuple(Loop(size) if size != 1 else 0 for size in tensors.shape_of(op.result))
        found = Follower().softmax(Load(op.result, index))
        if found is None or not isinstance(found.scores, Load) or found.along not in index:
            return None
        source: Value = found.scores.source
        is_aligned = found.scores.index == index and source.type == op.result.type
        return cls(op, source, index.index(found.along)) if is_aligned else None
