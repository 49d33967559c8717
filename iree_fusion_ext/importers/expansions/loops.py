"""Loops that stack a result of each step. IREE's take only static sizes, or no such results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from iree_fusion_ext.importers import own_operators
from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.inference import is_typed
from iree_fusion_ext.importers.ops import END, Operand, Ops, Size, Value, array_of, expect, rank

Step: TypeAlias = Callable[[Ops, Value, Sequence[Value]], Sequence[Value]]
"""Takes the body's builder, the number of the step and what is carried. Gives what is carried next."""
_OUR_BODY = "iree_fusion.step"


def repeat(
    op: Ops, count: Operand, inits: Sequence[Value], step: Step, starts: Value | None = None, shapes: Sequence[Any] = ()
) -> Sequence[Value]:
    """With `starts`, a step first gives whether to go on. `shapes` are for what may change its own."""
    inner, shapes = op.inner(), [init.shape if shape is None else shape for init, shape in zip_longest(inits, shapes)]
    number, goes_on = op.value(ir.DataType.INT64, []), op.value(ir.DataType.BOOL, [])
    carried, results = ([op.value(a.dtype, b) for a, b in zip(inits, shapes, strict=True)] for _ in range(2))
    yielded = [inner.Identity(each) for each in [*([] if starts else [goes_on]), *step(inner, number, carried)]]
    for each, held in zip(yielded[1:], carried, strict=True):
        each.type, each.shape = held.type, each.shape or held.shape
    body = ir.Graph([number, goes_on, *carried], yielded, nodes=inner.nodes, name=_OUR_BODY)
    return op.make("Loop", [count, starts or np.array(True), *inits], {"body": body}, results)


def row_of(op: Ops, x: Value, number: Operand) -> Value:
    return op.Squeeze(own_operators.window(op, x, 0, number, 1), [0])


def with_row(op: Ops, x: Value, number: Operand, row: Value) -> Value:
    return own_operators.updated(op, x, 0, number, op.Unsqueeze(row, [0]))


def counted(op: Ops, number: Value, count: Size, is_reversed: object) -> Value:
    return op.Sub(op.Sub(op.scalar(count), 1), number) if is_reversed else number


def _inlined(op: Ops, body: ir.Graph, arguments: Sequence[Operand]) -> list[Value]:
    """Moves the nodes of a body into `op`, and gives its results."""
    for each in list(body.initializers.values()):
        body.initializers.pop(each.name)
        each.name = op.value().name
        op.model.graph.register_initializer(each)
    results, inputs = list(body.outputs), list(body.inputs)
    given = {old: op.Identity(new) for old, new in zip(inputs, arguments, strict=True)}
    body.outputs.clear()
    for old, new in given.items():
        old.replace_all_uses_with(new)
    op.nodes += body
    body.remove(list(body))
    return [given.get(each, each) for each in results]


def _row_sizes(op: Ops, row: Value, known: Sequence[tuple[Value, Value, int]]) -> list[Size]:
    """A run-time size is found by its name. `known` has a body's inputs, each with its tensor and first axis there."""
    expect(is_typed(row), "the shape of what it stacks is unknown")
    named = {
        size.value: (outer, axis)
        for inner, outer, first in known
        for axis, size in enumerate(inner.shape or (), first)
        if not isinstance(size, int) and size.value
    }
    expect(all(isinstance(size, int) or size.value in named for size in row.shape), "what it stacks may change in size")
    return [size if isinstance(size, int) else op.size(*named[size.value]) for size in row.shape]


@expands("Scan")
def scan(
    op: Ops,
    *inputs: Value,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Results:
    expect(op.opset > 8, "it has a batch")
    states = len(inputs) - num_scan_inputs
    inits, sources, rows = list(inputs[:states]), list(inputs[states:]), list(body.outputs)[states:]
    for number, axis in enumerate(scan_input_axes):
        order = np.moveaxis(np.empty(range(rank(sources[number]))), axis, 0).shape
        sources[number] = op.transpose(sources[number], *order)
    count = op.size(sources[0], 0)
    known = list(zip(body.inputs, [*inits, *sources], [0] * states + [1] * len(sources), strict=True))
    stacks = [op.full([count, *_row_sizes(op, row, known)], 0, row.dtype) for row in rows]

    def step(op: Ops, number: Value, carried: Sequence[Value]) -> list[Value]:
        def at(position: int, directions: Sequence[int]) -> Value:
            return counted(op, number, count, directions and directions[position])

        taken = [row_of(op, each, at(n, scan_input_directions)) for n, each in enumerate(sources)]
        results = _inlined(op, body, [*carried[:states], *taken])
        pairs = enumerate(zip(carried[states:], results[states:], strict=True))
        return [*results[:states], *(with_row(op, x, at(n, scan_output_directions), row) for n, (x, row) in pairs)]

    results = list(repeat(op, op.scalar(count), [*inits, *stacks], step))
    for number, axis in enumerate(scan_output_axes, states):
        order = np.moveaxis(np.empty(range(rank(results[number]))), 0, axis).shape
        results[number] = op.transpose(results[number], *order)
    return results


def _behind_identities(value: Value) -> Value:
    while (node := value.producer()) is not None and node.op_type == "Identity":
        value = node.inputs[0]
    return value


@expands("Loop")
def loop(op: Ops, count: Value | None, starts: Value | None = None, *inits: Value, body: ir.Graph) -> Results:
    if body.name == _OUR_BODY:
        return None
    rows, test = list(body.outputs)[1 + len(inits) :], _behind_identities(body.outputs[0])
    pairs = [*zip(body.inputs[2:], inits, strict=True), *((each, each) for each in op.model.graph.inputs)]
    shapes = [_row_sizes(op, row, [(*pair, 0) for pair in pairs]) for row in rows]
    if starts is not None and test is not body.inputs[1] and not array_of(test):
        stacks = [op.full([0, *shape], 0, row.dtype) for row, shape in zip(rows, shapes, strict=True)]
        return _until_it_stops(op, count, starts, inits, stacks, body)
    expect(count, "it never stops")
    if starts is not None and not array_of(starts):
        count = op.Where(starts, count, 0)
    steps = op.Max(op.reshape(count, [1]), 0) if (given := array_of(count)) is None else max(0, int(given.item()))
    stacks = [op.full([steps, *shape], 0, row.dtype) for row, shape in zip(rows, shapes, strict=True)]

    def step(op: Ops, number: Value, carried: Sequence[Value]) -> list[Value]:
        _, *results = _inlined(op, body, [number, np.array(True), *carried[: len(inits)]])
        pairs = zip(carried[len(inits) :], results[len(inits) :], strict=True)
        return [*results[: len(inits)], *(with_row(op, stack, number, row) for stack, row in pairs)]

    return repeat(op, op.scalar(steps), [*inits, *stacks], step, shapes=[each.shape for each in body.inputs[2:]])


def _until_it_stops(
    op: Ops, count: Value | None, starts: Value, inits: Sequence[Value], stacks: Sequence[Value], body: ir.Graph
) -> Results:
    """IREE's loop with a condition has no count and no counter, so that is carried. The stacks grow by a row a step."""

    def allowed(op: Ops, test: Value, number: Operand) -> Value:
        return op.reshape(test if count is None else op.And(test, op.Less(number, count)), [])

    def step(op: Ops, _: Value, carried: Sequence[Value]) -> list[Value]:
        number, *held = carried
        test, *results = _inlined(op, body, [number, np.array(True), *held[: len(inits)]])
        pairs = zip(held[len(inits) :], results[len(inits) :], strict=True)
        grown = (op.Concat(stack, op.Unsqueeze(row, [0]), axis=0) for stack, row in pairs)
        return [allowed(op, test, following := op.Add(number, 1)), following, *results[: len(inits)], *grown]

    shapes = [[], *(each.shape for each in body.inputs[2:]), *([None, *each.shape[1:]] for each in stacks)]
    return repeat(op, END, [op.constant(np.array(0)), *inits, *stacks], step, allowed(op, starts, 0), shapes)[1:]
