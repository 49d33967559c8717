"""`If`, `Loop`, `Scan` and assertions. A subgraph comes as a function from its inputs to its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TypeAlias

from iree_fusion_ext.frontends.onnx.operands import static
from iree_fusion_ext.frontends.onnx.registry import ASSERT, Operand, Results, keeps_types, this_node
from iree_fusion_ext.frontends.tensors import control, sizes, views
from iree_fusion_ext.frontends.tensors.control import Step
from iree_fusion_ext.frontends.tensors.dtypes import BOOL
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure, expect
from iree_fusion_ext.frontends.tensors.tensor import Tensor, listed
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.ir.facts import SIZE

Subgraph: TypeAlias = Callable[..., Results]
_MAX_UNROLLED = 256


def tensors_of(operands: Sequence[Operand]) -> list[Tensor]:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    expect(len(tensors) == len(operands), "a sequence or an optional depends on a condition that is not known")
    return tensors


@keeps_types("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Results:
    holds = condition.item("condition")
    if holds.constant is not None:
        return then_branch() if holds.constant else else_branch()
    return tuple(control.branch(holds, lambda: tensors_of(then_branch()), lambda: tensors_of(else_branch())))


@keeps_types(ASSERT[1], domain=ASSERT[0])
def check(condition: Tensor, *, message: str) -> None:
    holds = condition.cast(BOOL).item("condition")
    ensure(holds.constant is None or bool(holds.constant), message)
    if holds.constant is None:
        sizes.require(holds.node, message)


@keeps_types("Loop")
def loop(limit: Tensor | None = None, starts: Tensor | None = None, *inits: Operand, body: Subgraph) -> Results:
    count: Expr | None = None
    if limit is not None or starts is not None:
        allowed = limit.item("count").clamp(0, int(SIZE[1])) if limit else Element.of(int(SIZE[1]))
        count = sizes.require_natural((starts.item("condition").where(allowed, 0) if starts else allowed).size)
    if not all(isinstance(init, Tensor) for init in inits):
        return _unrolled(static(-1 if count is None else count, "number of steps over a sequence"), inits, body)

    def step(number: Expr, states: Sequence[Tensor]) -> Step:
        goes_on, *results = tensors_of(body(listed(number), listed(True, BOOL), *states))
        holds = goes_on.item("condition") if starts else Element.of(True, BOOL)
        return Step(results[: len(inits)], results[len(inits) :], holds)

    states, stacks = control.repeat(count, tensors_of(inits), step)
    return (*states, *stacks)


def _unrolled(count: int, inits: Sequence[Operand], body: Subgraph) -> Results:
    """A sequence is a list while the model is read, so a loop that changes one is written out."""
    expect(0 <= count <= _MAX_UNROLLED, f"it takes more than {_MAX_UNROLLED} steps over a sequence")
    states, rows = list(inits), []
    for number in range(count):
        goes_on, *results = body(listed(number), listed(True, BOOL), *states)
        expect(tensors_of([goes_on])[0].item("condition").constant, "it may stop early, and carries a sequence")
        states = results[: len(inits)]
        rows.append(tensors_of(results[len(inits) :]))
    return (*states, *(views.stack(column, 0) for column in zip(*rows, strict=True)))


@keeps_types("Scan")
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Results:
    expect(this_node().opset > 8, "it has a batch, as only operator set 8 allows")
    inits, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    sources = [views.move_axis(x, axis or 0, 0) for x, axis in zip_longest(scanned, scan_input_axes)]
    for source in sources:
        count = sizes.require_equal(sources[0].shape[0], source.shape[0])

    def step(number: Expr, states: Sequence[Tensor]) -> Step:
        directed = zip_longest(sources, scan_input_directions)
        rows = (views.row(x, 0, count - 1 - number if is_backward else number) for x, is_backward in directed)
        results = tensors_of(body(*states, *rows))
        return Step(results[: len(inits)], results[len(inits) :])

    backward = [number for number, direction in enumerate(scan_output_directions) if direction]
    states, stacks = control.repeat(count, inits, step, backward)
    return (*states, *(views.move_axis(x, 0, axis or 0) for x, axis in zip_longest(stacks, scan_output_axes)))
