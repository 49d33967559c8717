"""A view of `scf.for` over tensors, which tells its states from the tensors that it fills row by row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Block, Operation, Type, Value
from iree_fusion_ext.ir.expr import Dynamic, Expr, Index
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.ir.tensors import Insert, View, is_tensor, shape_of, size_from

TIE = "flow.tensor.tie_shape"


@dataclass(frozen=True)
class Carried:
    number: int
    init: Value
    held: Value
    """The body's argument."""
    new: Value
    """The next state, or the row that a step stores."""
    row: Insert | None
    """Where each step stores one row of a tensor, and all the steps together the whole."""
    result: Value | None
    """Under the name that knows its sizes. None if nothing uses it."""

    @property
    def shape(self) -> Index:
        return shape_of(self.init)

    @property
    def element(self) -> Type:
        return self.init.type.element_type


class CountedLoop(View):
    """From 0 in steps of 1, over tensors that keep their shapes."""

    ROOTS = ("scf.for",)

    @classmethod
    def match(cls, op: Operation) -> Self | None:
        view = super().match(op)
        if view is None or [size_from(op.operands[number]) for number in (0, 2)] != [0, 1]:
            return None
        inits, yielded = op.operands[3:], view.end.operands
        if (
            not len(inits)
            or not all(map(is_tensor, inits))
            or list(map(shape_of, inits)) != list(map(shape_of, yielded))
        ):
            return None
        return (
            view
            if all(tensor.result is None or shape_of(tensor.result) == tensor.shape for tensor in view.carried)
            else None
        )

    @property
    def body(self) -> Block:
        return self.op.regions[0].blocks[0]

    @property
    def end(self) -> Operation:
        return self.body.operations[len(self.body.operations) - 1].operation

    @property
    def counter(self) -> Value:
        return self.body.arguments[0]

    @property
    def count(self) -> Expr:
        return size_from(self.op.operands[1])

    @lazy
    def carried(self) -> list[Carried]:
        found = []
        for number, result in enumerate(self.op.results):
            held, new = self.body.arguments[1 + number], self.end.operands[number]
            row = self._row(held, new)
            ties = [user.result for user in graph.users(result) if user.name == TIE]
            named = next(iter(ties), result) if graph.is_used(result) else None
            found.append(Carried(number, self.op.operands[3 + number], held, row.source if row else new, row, named))
        return found

    def _row(self, held: Value, new: Value) -> Insert | None:
        if (insert := Insert.of(new)) is None or graph.users(new) != [self.end]:
            return None
        tie = graph.producer(insert.destination, TIE)
        counter, whole = Dynamic(self.counter), shape_of(new)
        partial = [axis for axis, size in enumerate(whole) if (insert.offsets[axis], insert.sizes[axis]) != (0, size)]
        if held != (insert.destination if tie is None else tie.operands[0]) or len(partial) != 1:
            return None
        [axis] = partial
        visits_each = insert.offsets[axis] in (counter, self.count - 1 - counter) and whole[axis] == self.count
        return insert if visits_each and insert.sizes[axis] == 1 and set(insert.strides) == {1} else None
