"""Joins sibling contractions as one product with their weights side by side, of which each takes a slice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Gain, Plan
from iree_fusion_ext.ir import arrange, build, build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.contraction import is_quantized
from iree_fusion_ext.ir.expr import Expr, Loop, loops_in, total
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import Pad, Slice, behind_reshapes, byte_count, users_behind_reshapes
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.horizontal import stacking
from iree_fusion_ext.rules.horizontal.member import MEMBERS, Member


def plan(group: Sequence[Member]) -> Plan:
    prefer_constant_weights(group)
    prefer(
        not any(is_quantized(member.weights) for member in group),
        "weights-quantized",
        "joining the weights would store them widened",
    )
    prefer(
        all(map(_owns_weights, group)),
        "weights-shared",
        "other ops need the weights too, so the module would hold them twice",
    )
    copies = copied_slices(group)
    prefer(not copies, "slices-are-copies", f"{len(copies)} of the results would have to be copied out of the wide one")
    widths = " + ".join(str(member.size) if isinstance(member.size, int) else "?" for member in group)
    summary = f"joined {len(group)} siblings of widths {widths}"
    ops = [member.view.op for member in group]
    return Plan(ops, lambda: _build(group), summary, ops[0], _gain(group), members=len(group))


def has_constant_weights(group: Sequence[Member]) -> bool:
    return all(constants.is_constant(member.weights.source) for member in group)


def prefer_constant_weights(group: Sequence[Member]) -> None:
    prefer(has_constant_weights(group), "weights-change", "the weights would have to be joined on every call")


def _owns_weights(member: Member) -> bool:
    return len(graph.users(behind_reshapes(member.weights.source))) == 1 and len(graph.users(member.given.source)) == 1


def copied_slices(group: Sequence[Member]) -> list[Member]:
    """The members whose slices would not be read where they lie. One row is contiguous, so it never is copied."""
    if group[0].rows == 1:
        return []
    with_epilogues = _have_alike_epilogues(group)
    return [member for member in group if not _is_read_in_place(_end_of(member, with_epilogues), _is_in_order(member))]


def _epilogue_of(member: Member) -> Elementwise | None:
    users = graph.users(member.view.result)
    view = Elementwise.match(users[0]) if len(users) == 1 else None
    return None if view is None or view.nest.only_moves_data else view


def _have_alike_epilogues(group: Sequence[Member]) -> bool:
    epilogues = list(filter(None, map(_epilogue_of, group)))
    bodies = {scalars.shape_of_body(epilogue.nest.values) for epilogue in epilogues}
    return len({epilogue.op for epilogue in epilogues}) == len(group) and len(bodies) == 1


def _end_of(member: Member, with_epilogue: bool) -> Value:
    return ((_epilogue_of(member) if with_epilogue else None) or member.view).result


def _is_in_order(member: Member) -> bool:
    """Whether the slice is the member's result as it is, with no reshape or transpose."""
    return len([loop for loop in member.width if loop.size != 1]) <= 1


def _is_read_in_place(value: Value, is_in_order: bool) -> bool:
    """A kernel of ours reads through any views. IREE's read a slice, but not a view of one."""
    if all(map(_is_in_a_kernel, users_behind_reshapes(value))):
        return True
    users = list(map(Structured.match, graph.users(value)))
    return is_in_order and all(user is not None and not user.nest.only_moves_data for user in users)


def _is_in_a_kernel(op: Operation) -> bool:
    view = Structured.match(op)
    if op.name in (*Slice.ROOTS, *Pad.ROOTS) or (view is not None and view.nest.only_moves_data):
        return all(_is_in_a_kernel(user) for user in users_behind_reshapes(op.results[0]))
    return view is not None and cost.will_be_in_a_kernel(view.nest)


def _gain(group: Sequence[Member]) -> Gain:
    """Fewer dispatches and reads, less a pass of its own for each epilogue that cannot follow."""
    epilogues = list(map(_epilogue_of, group))
    separate = {epilogue.op: epilogue for epilogue in epilogues if epilogue is not None}
    is_one_kernel = all(epilogues) and len(separate) == 1 and cost.will_be_in_a_kernel(group[0].nest)
    stranded = [] if is_one_kernel or _have_alike_epilogues(group) else list(separate.values())
    # One that a kernel follows may join that.
    passes = sum(0.5 if all(map(_is_in_a_kernel, users_behind_reshapes(member.result))) else 1 for member in stranded)
    # Slices of many rows are strided, and whatever reads them pays for it.
    strided = sum(byte_count(member.view.result) for member in group) * (group[0].rows > 1)
    return Gain(
        dispatches=len(group) - 1 - passes,
        bytes=(len(group) - 1) * byte_count(group[0].shared.source) * 0.25
        - strided * cost.current().strided_read_penalty
        - 2 * sum(byte_count(member.result) for member in stranded),
    )


def _build(group: Sequence[Member]) -> list[Value]:
    first = group[0]
    wide = Loop(total(member.size for member in group))
    widths = [member.width for member in group]

    def widened(index: Sequence[Expr]) -> tuple[Loop, ...]:
        loops = tuple(dict.fromkeys(wide if loop in first.width else loop for loop in loops_in(*index)))
        return loops if wide in loops else (*loops, wide)

    # The first member's layout is kept, unless the weights only look wide through a broadcast.
    layout = widened(
        [loop for loop in loops_in(*first.given.index) if loop in first.weights.index or loop in first.width]
    )
    weights = Read(stacking.stacked_in_full([member.weights for member in group], widths, layout, wide), layout)
    index = widened(first.output.index)
    init = stacking.stacked_in_full(
        [Read(member.output.init, member.output.index) for member in group], widths, index, wide
    )
    output = replace(first.nest.with_reads({first.given: weights}).outputs[0], index=index, init=init)
    nest = Nest(widened(first.nest.loops), (output,))
    same_form = (
        len(first.width) == 1 and len(layout) == len(first.given.index) and len(index) == len(first.output.index)
    )
    result = build_linalg.like(first.view.op, nest) if same_form else build_linalg.generic(nest)[0]
    result.owner.attributes[MEMBERS] = build.integer(sum(member.count for member in group))
    parts = stacking.split(result, [member.size for member in group], index.index(wide))
    return [
        arrange.unmerged(part, [member.width if loop is wide else [loop] for loop in index], member.output)
        for part, member in zip(parts, group, strict=True)
    ]
