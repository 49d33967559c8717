"""Branches and loops that the host runs, over tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from iree_fusion_ext.frontends.tensors import proofs, sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import BOOL, type_of
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import Invalid, Unsupported, ensure, expect
from iree_fusion_ext.frontends.tensors.scope import Scope, current
from iree_fusion_ext.frontends.tensors.tensor import Stored, Tensor, full
from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.bindings import Type, Value, mlir
from iree_fusion_ext.ir.expr import Expr, Index
from iree_fusion_ext.ir.tensors import DYNAMIC

Arm: TypeAlias = Callable[[], Sequence[Tensor]]
_FIRST_CAPACITY = 16


class RanksDiffer(Unsupported):
    """The rank of a result depends on a condition. The caller may go on in each arm, until the ranks agree again."""

    def __init__(self, condition: Element, then: Arm, otherwise: Arm) -> None:
        super().__init__("the rank of a result depends on a condition that is not known")
        self.condition, self.arms = condition, (then, otherwise)


@dataclass(frozen=True)
class _Carried:
    """A tensor that crosses the boundary of a region. A size is None where the outside cannot know it."""

    shape: Sequence[Expr | None]
    dtype: np.dtype

    @property
    def type(self) -> Type:
        return mlir.RankedTensorType.get(
            [size if isinstance(size, int) else DYNAMIC for size in self.shape], type_of(self.dtype)
        )

    def admitting(self, x: Tensor) -> _Carried:
        """This form without the sizes that `x` may not have."""
        pairs = zip(self.shape, x.shape, strict=True)
        return _Carried(tuple(a if a is not None and proofs.is_equal(a, b) else None for a, b in pairs), self.dtype)

    def sent(self, x: Tensor) -> Value:
        return build.cast(x.value, self.type)

    def received(self, value: Value) -> Tensor:
        scope, index = current(), mlir.IndexType.get()
        shape = [
            sizes.unknown(scope.pure("tensor.dim", [value, scope.index(axis)], index)) if size is None else size
            for axis, size in enumerate(self.shape)
        ]
        return Stored(value, shape, self.dtype)


def branch(condition: Element, then: Arm, otherwise: Arm) -> Sequence[Tensor]:
    """An arm that could never succeed becomes a check that it is not taken. An arm may be built more than once."""
    if condition.constant is not None:
        return (then if condition.constant else otherwise)()
    arms = []
    for holds, arm, other in ((condition, then, otherwise), (~condition, otherwise, then)):
        try:
            with current().nested().entered() as scope:
                results = [x.settled() for x in arm()]
                arms.append((scope, results, [x.shape for x in results]))
        except Invalid as reason:
            sizes.require((~holds).node, f"the branch that is taken fails, since {reason}")
            return other()
    (first, results, shapes), (second, others, other_shapes) = arms
    ensure([x.dtype for x in results] == [x.dtype for x in others], "its branches give different types")
    if list(map(len, shapes)) != list(map(len, other_shapes)):
        raise RanksDiffer(condition, then, otherwise)

    def common(a: Expr, b: Expr) -> Expr | None:
        return a if not (first.defines(a) or second.defines(b)) and proofs.is_equal(a, b) else None

    forms = [_Carried(list(map(common, a, b)), x.dtype) for x, a, b in zip(results, shapes, other_shapes, strict=True)]
    for scope, tensors, _ in arms:
        _end(scope, partial(_sent, forms, tensors))
    op = build.create("scf.if", [current().scalar(condition.node)], [form.type for form in forms], 2)
    for region, (scope, _, _) in zip(op.regions, arms, strict=True):
        scope.block.append_to(region)
    return list(map(_Carried.received, forms, op.results))


def _sent(forms: Sequence[_Carried], tensors: Sequence[Tensor]) -> list[Value]:
    return list(map(_Carried.sent, forms, tensors))


def _end(scope: Scope, yielded: Callable[[], Sequence[Value]]) -> None:
    with scope.entered():
        values = yielded()
        scope.finish()
        build.create("scf.yield", values, [])


@dataclass(frozen=True)
class Step:
    """What one step of a loop gives."""

    states: Sequence[Tensor]
    rows: Sequence[Tensor] = ()
    """Each is stacked with those of the other steps."""
    goes_on: Element = field(default_factory=lambda: Element.of(True, BOOL))


Body: TypeAlias = Callable[[Expr, Sequence[Tensor]], Step]
"""Takes the number of the step and the states."""


@dataclass(frozen=True)
class _Body:
    scope: Scope
    number: Expr
    forms: list[_Carried]
    step: Step
    row_shapes: list[Index]


def repeat(
    count: Expr | None, inits: Sequence[Tensor], body: Body, backward: Collection[int] = ()
) -> tuple[list[Tensor], list[Tensor]]:
    """Gives the last states and the stacks. The stacks whose numbers are in `backward` are filled from their end.

    It stops after `count` steps, or after a step that does not go on.
    """
    built = _with_stable_shapes(count, inits, body)
    if count is not None and built.step.goes_on.constant:
        return _counted(count, inits, built, backward)
    ensure(not built.step.goes_on.constant, "it never stops")
    return _conditional(count, inits, built)


def _with_stable_shapes(count: Expr | None, inits: Sequence[Tensor], body: Body) -> _Body:
    """Assumes that the states keep their shapes, and builds the body again without each size that does not."""
    forms = [_Carried(x.shape, x.dtype) for x in inits]
    while True:
        with current().nested(mlir.IndexType.get(), *(form.type for form in forms)).entered() as scope:
            counter, *held = scope.block.arguments
            number = sizes.unknown(counter)
            if count is not None and proofs.is_bounded(count):
                scope.facts.learn_natural(count - 1 - number)
            step = body(number, list(map(_Carried.received, forms, held)))
            pairs = list(zip(forms, step.states, strict=True))
            expect(all((len(a.shape), a.dtype) == (b.rank, b.dtype) for a, b in pairs), "a state changes its rank")
            if (kept := [form.admitting(x) for form, x in pairs]) == forms:
                return _Body(scope, number, forms, step, _row_shapes(step.rows, lambda: body(0, inits).rows))
        forms = kept


def _row_shapes(rows: Sequence[Tensor], first_rows: Arm) -> list[Index]:
    """A stack is allocated ahead of the loop. If only a step knows its size, the first one is also built there."""
    scope = current()
    if scope.outer is None or not any(scope.defines(size) for row in rows for size in row.shape):
        return [row.shape for row in rows]
    with scope.outer.entered():
        shapes = [row.shape for row in first_rows()]
        known = scope.outer.facts.ranges
    scope.facts.ranges = known | scope.facts.ranges
    for row, shape in zip(rows, shapes, strict=True):
        for size, first in zip(row.shape, shape, strict=True):
            sizes.require_equal(first, size, "what it stacks changes in size")
    return shapes


def _stacks(body: _Body, length: Expr | None) -> list[_Carried]:
    return [_Carried([length, *shape], x.dtype) for x, shape in zip(body.step.rows, body.row_shapes, strict=True)]


def _empty_stacks(body: _Body, length: Expr) -> list[Tensor]:
    return [full([length, *shape], 0, x.dtype) for x, shape in zip(body.step.rows, body.row_shapes, strict=True)]


def _held(form: _Carried) -> Tensor:
    """A further argument of the current block."""
    return form.received(current().block.add_argument(form.type, mlir.Location.current))


def _counted(
    count: Expr, inits: Sequence[Tensor], body: _Body, backward: Collection[int]
) -> tuple[list[Tensor], list[Tensor]]:
    stacks = _stacks(body, count)
    forms = [*body.forms, *stacks]

    def yielded() -> list[Value]:
        filled = []
        for number, (form, row) in enumerate(zip(stacks, body.step.rows, strict=True)):
            position = count - 1 - body.number if number in backward else body.number
            filled.append(views.updated(_held(form), 0, position, views.unsqueeze(row, [0])))
        return _sent(forms, [*body.step.states, *filled])

    _end(body.scope, yielded)
    starts = [*inits, *_empty_stacks(body, count)]
    operands = [*map(current().index, (0, count, 1)), *_sent(forms, starts)]
    op = build.create("scf.for", operands, [form.type for form in forms], 1)
    body.scope.block.append_to(op.regions[0])
    results = list(map(_Carried.received, forms, op.results))
    return results[: len(inits)], results[len(inits) :]


def _conditional(count: Expr | None, inits: Sequence[Tensor], body: _Body) -> tuple[list[Tensor], list[Tensor]]:
    """A stack doubles whenever it is full, so that the copying takes linear time in all."""
    stacks, truth = _stacks(body, None), type_of(BOOL)
    forms = [*body.forms, *stacks]

    def is_allowed(number: Expr) -> Element:
        return Element.of(True, BOOL) if count is None else Element.of(number) < count

    def with_row(stack: Tensor, row: Tensor) -> Tensor:
        more = [stack.shape[0], *[0] * row.rank]
        [roomy] = branch(
            Element.of(body.number) < stack.shape[0], lambda: [stack], lambda: [views.pad(stack, [], more)]
        )
        return views.updated(roomy, 0, body.number, views.unsqueeze(row, [0]))

    def yielded() -> list[Value]:
        scope, filled = current(), [with_row(_held(form), x) for form, x in zip(stacks, body.step.rows, strict=True)]
        tensors = _sent(forms, [*body.step.states, *filled])
        goes_on = body.step.goes_on & is_allowed(body.number + 1)
        return [*tensors, scope.index(body.number + 1), scope.scalar(goes_on.node)]

    _end(body.scope, yielded)
    # IREE takes a tensor to have one position among the operands and the results, so the scalars come last.
    block = body.scope.block
    block.arguments[0].replace_all_uses_with(block.add_argument(mlir.IndexType.get(), mlir.Location.current))
    block.erase_argument(0)
    scope, types = current(), [*(form.type for form in forms), mlir.IndexType.get()]
    starts = [*inits, *_empty_stacks(body, _FIRST_CAPACITY)]
    # IREE drops the condition of a loop that it knows to start.
    operands = [*_sent(forms, starts), scope.index(0), build.barrier(scope.scalar(is_allowed(0).node))]
    op = build.create("scf.while", operands, types, 2)
    with mlir.InsertionPoint(test := op.regions[0].blocks.append(*types, truth)):
        build.create("scf.condition", [test.arguments[len(types)], *list(test.arguments)[:-1]], [])
    block.append_to(op.regions[1])
    steps, results = sizes.unknown(op.results[len(forms)]), list(map(_Carried.received, forms, op.results))
    return results[: len(inits)], [views.narrow(stack, 0, 0, steps) for stack in results[len(inits) :]]
