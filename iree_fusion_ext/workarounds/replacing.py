"""The ways in which a workaround replaces an op, or hides its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from iree_fusion_ext.ir import build, build_flow, build_linalg, graph
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.tensors import shape_of


def replace_with_nest(op: Operation, nest: Nest, order: Sequence[Read] = ()) -> None:
    """`order` has the nest's reads, where it matters which comes first."""
    with op.context, op.location, mlir.InsertionPoint(op):
        reads = [*order, *build_linalg.inputs_of(nest)[len(order) :]]
        _replace(op, build_linalg.generic(nest, reads))


def dispatch_alone(op: Operation, shaped_like: Sequence[Value] = ()) -> None:
    """IREE then fuses nothing with it."""
    with op.context, op.location, mlir.InsertionPoint(op):
        shapes = list(map(shape_of, shaped_like or op.results))
        _replace(op, build_flow.dispatch_region(shapes, lambda: graph.clone(op, {}).results))


def hide(result: Value) -> None:
    """Its users then read it through a barrier."""
    reroute(result, build.barrier)


def reroute(result: Value, through: Callable[[Value], Value]) -> None:
    """Its present users get `through(result)` in its place."""
    maker, uses = result.owner.operation, [(use.owner, use.operand_number) for use in result.uses]
    with maker.location, mlir.InsertionPoint.after(maker):
        stand_in = through(result)
    for user, position in uses:
        user.operands[position] = stand_in


def _replace(op: Operation, results: Sequence[Value]) -> None:
    for old, new in zip(op.results, results, strict=True):
        old.replace_all_uses_with(build.cast(new, old.type))
    op.erase()
