"""Replaces the same elementwise op on each slice of a joined product by one op on the whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import eq

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import arrange, build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import SumOfProducts
from iree_fusion_ext.ir.expr import Expr, Loop, estimate
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Position, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Slice, shape_of
from iree_fusion_ext.rules.horizontal import stacking


@dataclass(frozen=True)
class _Epilogue:
    view: Elementwise
    own: Read
    """The member's slice."""
    output: Output
    width: Loop


@rule("fuse-horizontal", on=Elementwise)
def merge_epilogues(op: Elementwise) -> Plan | None:
    """f(y[:n], a), f(y[n:], b)  ->  slices of f(y, [a | b]), which stays in the contraction's dispatch"""
    part = next((part for read in op.nest.reads if (part := Slice.of(read.source)) and _is_product(part.source)), None)
    found = None if part is None or op.nest.only_moves_data else _partition(part.source)
    if part is None or found is None:
        return None
    slices, axis = found
    if (views := _sole_users(slices, op)) is None:
        return None
    loops = [Loop(size) for size in shape_of(part.source)]
    members = [_epilogue(view, piece, loops, axis) for view, piece in zip(views, slices, strict=True)]
    differing = _differing_leaves(members)
    ops = graph.in_order(view.op for view in views)
    require(
        graph.can_hoist([v for op in ops for v in graph.needs(op)], ops[0], ops),
        "dependent",
        "one epilogue needs the result of another",
    )
    sources = [node.source for nodes in differing for node in nodes if isinstance(node, Read)]
    prefer(
        all(map(constants.is_constant, sources)),
        "operands-change",
        "the epilogues' operands would have to be joined on every call",
    )

    def build() -> list[Value]:
        merged: dict[Scalar, Scalar] = {members[0].own: Read(part.source, tuple(loops))}
        merged |= {
            nodes[0]: stacking.stacked(nodes, [[member.width] for member in members], loops, loops[axis])
            for nodes in differing
        }
        [value] = scalars.rewrite([members[0].output.value], lambda node: merged.get(node, node))
        [result] = build_linalg.generic(Nest(tuple(loops), (Output(value, tuple(loops)),)))
        parts = stacking.split(result, [member.width.size for member in members], axis)
        return [
            arrange.unmerged(piece, [[member.width if loop is loops[axis] else loop] for loop in loops], member.output)
            for piece, member in zip(parts, members, strict=True)
        ]

    return Plan([view.op for view in views], build, f"joined the epilogues of {len(views)} siblings", at=ops[0])


def _sole_users(slices: Sequence[Slice], op: Elementwise) -> list[Elementwise] | None:
    """If each slice has one of its own, beside `op`."""
    users = [graph.users(piece.result) for piece in slices]
    views = [view for user in users if len(user) == 1 and (view := Elementwise.match(user[0]))]
    return views if len({view.op for view in views if view.op.block == op.op.block}) == len(slices) else None


def _differing_leaves(members: Sequence[_Epilogue]) -> list[tuple[Scalar, ...]]:
    """Each with that of every member. Raises Refusal unless the members do the same arithmetic on their slices."""
    bodies = [scalars.walk([member.output.value]) for member in members]
    alike = len({scalars.shape_of_body([member.output.value]) for member in members}) == 1
    columns = list(zip(*bodies, strict=True)) if alike else []
    owns = [member.own for member in members]
    in_step = all(len(set(map(eq, nodes, owns))) == 1 for nodes in columns)
    require(alike and in_step, "different-epilogues", "the members' epilogues differ, so each reads its own slice")
    leaves = (nodes for nodes in columns if not nodes[0].operands and nodes[0] != owns[0])
    return [nodes for nodes in leaves if not _is_common(nodes, members)]


def _is_product(value: Value) -> bool:
    while (epilogue := Elementwise.of(value)) is not None and epilogue.nest.reads:
        whole = [
            read
            for read in epilogue.nest.reads
            if epilogue.nest.repeats(read) == 1 and graph.users(read.source) == [epilogue.op]
        ]
        if not whole:
            return False
        value = whole[0].source
    return SumOfProducts.of(value) is not None


def _partition(whole: Value) -> tuple[list[Slice], int] | None:
    """The slices that are all of a tensor's users and lie end to end along one axis."""
    users = graph.users(whole)
    slices = [
        part
        for user in users
        if (part := Slice.match(user)) and part.result.type.rank == whole.type.rank and set(part.strides) == {1}
    ]
    if len(slices) != len(users) or len(slices) < 2:
        return None
    shape = shape_of(whole)
    axis = next((axis for axis, size in enumerate(shape) if slices[0].sizes[axis] != size), 0)
    slices.sort(key=lambda part: estimate(part.offsets[axis]))
    start: Expr = 0
    for part in slices:
        window = [(start, part.sizes[axis]) if other == axis else (0, size) for other, size in enumerate(shape)]
        if list(zip(part.offsets, part.sizes, strict=True)) != window:
            return None
        start = start + part.sizes[axis]
    return (slices, axis) if start == shape[axis] else None


def _epilogue(view: Elementwise, part: Slice, loops: Sequence[Loop], axis: int) -> _Epilogue:
    nest = view.nest
    own = [read for read in nest.reads if read.source == part.result]
    simple = (
        len(nest.outputs) == len(own) == 1
        and set(own[0].index) == set(nest.loops)
        and all(map(arrange.reads_whole_axes, nest.reads))
    )
    require(
        simple and not scalars.find(Position, nest.values),
        "different-epilogues",
        "an epilogue does more than map each element",
    )
    width = Loop(part.sizes[axis])
    index = (*loops[:axis], width, *loops[axis + 1 :])
    moved = nest.with_loops(index, dict(zip(own[0].index, index, strict=True)))  # type: ignore[arg-type]
    return _Epilogue(view, Read(part.result, index), moved.outputs[0], width)


def _is_common(nodes: Sequence[Scalar], members: Sequence[_Epilogue]) -> bool:
    return len(set(nodes)) == 1 and not (isinstance(nodes[0], Read) and members[0].width in nodes[0].index)
