"""Finds the contractions and convolutions on one input, and picks the form in which to join them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from iree_fusion_ext.engine.driver import considering
from iree_fusion_ext.engine.rule import Plan, Refusal, require, rule
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.ir import arrange, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.contraction import SumOfProducts
from iree_fusion_ext.ir.expr import Index, Loop, loops_in, substitute
from iree_fusion_ext.ir.tensors import behind_reshapes, shape_of, users_behind_reshapes
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.horizontal import several_results, wide
from iree_fusion_ext.rules.horizontal.member import Member, count_in

_SEARCH_FACTOR = 4
_MAX_MOVED_OPS = 96


@rule("fuse-horizontal", on=SumOfProducts)
def merge_siblings(op: SumOfProducts, *, max_group: int = 8, form: str | None = None) -> Plan | None:
    """x @ A, x @ B  ->  column slices of x @ [A | B]. Widths may differ, and either operand may be the shared one.

    That is `form = "wide"`. With `"results"` they become one op with several results, and the weights stay apart.
    """
    if form not in (None, "wide", "results"):
        raise UsageError(f'the form of fuse-horizontal is "wide" or "results", not "{form}"')
    for shared in op.nest.reads:
        with considering(op.op):
            group = _group(Member(op, shared, op.nest), max_group)
            if len(group) > 1:
                return _plan(group, form)
    return None


def _plan(group: Sequence[Member], form: str | None) -> Plan:
    if form is None and (not wide.has_constant_weights(group) or wide.copied_slices(group)):
        with considering(group[0].view.op):
            return several_results.plan(group)
    return several_results.plan(group, is_asked_for=True) if form == "results" else wide.plan(group)


def _group(matched: Member, limit: int) -> list[Member]:
    op, origin = matched.view.op, behind_reshapes(matched.shared.source)
    if not arrange.reads_whole_axes(matched.given) or not matched.width or matched.count >= limit:
        return []
    readers = (
        user
        for user in users_behind_reshapes(origin)
        if user != op and user.block == op.block and count_in(user) + matched.count <= limit
    )
    group, refused = [matched], 0
    for reader in graph.in_order(dict.fromkeys(islice(readers, _SEARCH_FACTOR * limit))):
        view = SumOfProducts.match(reader)
        if view is None or origin not in (behind_reshapes(read.source) for read in view.nest.reads):
            continue
        # Asked early, since every step of an unrolled loop shares its weights with every other.
        if not cost.current().is_gpu or constants.is_constant(origin):
            wide.prefer_constant_weights([matched])
        if refused == limit:
            break
        refused += 1
        with considering(reader):
            sibling = _aligned(view, matched)
            require(
                sum(member.count for member in group) + sibling.count <= limit,
                "group-full",
                f"a group takes at most {limit} members",
            )
            _check_alike(matched, sibling)
            _check_independent(graph.in_order([reader, *(member.view.op for member in group)]))
            group.append(sibling)
            refused -= 1
    order = graph.in_order(member.view.op for member in group)
    return sorted(group, key=lambda member: order.index(member.view.op))


def _check_independent(ops: Sequence[Operation]) -> None:
    late = []
    for op in graph.late_definitions((value for member in ops for value in graph.needs(member)), ops[0]):
        require(op not in ops, "dependent", "one member needs the result of another")
        late.append(op)
        require(len(late) <= _MAX_MOVED_OPS, "no-common-spot", "the members are too far apart")
    require(
        all(map(graph.is_pure, late)),
        "no-common-spot",
        "an operand is made between the members by an op that cannot move",
    )


def _aligned(view: SumOfProducts, first: Member) -> Member:
    """The op as a member. It must read the shared tensor just as the first does."""
    for read in view.nest.reads:
        if behind_reshapes(read.source) != behind_reshapes(first.shared.source) or shape_of(read.source) != shape_of(
            first.shared.source
        ):
            continue
        ours, theirs = _loops_by_axis(first.shared.index), _loops_by_axis(read.index)
        kinds = [
            [(loop.reduction, loop.size if isinstance(loop.size, int) else None) for loop in loops]
            for loops in (ours, theirs)
        ]
        same = dict(zip(theirs, ours, strict=False))
        if kinds[0] == kinds[1] and tuple(substitute(expr, same) for expr in read.index) == first.shared.index:
            nest = view.nest.with_loops([same.get(loop, loop) for loop in view.nest.loops], same)
            return Member(view, first.shared, nest.with_reads({read.at(same): first.shared}))
    raise Refusal(
        "different-access", "the two read the shared operand along different axes, or through different windows"
    )


def _loops_by_axis(index: Index) -> list[Loop]:
    return [loop for expr in index for loop in sorted(loops_in(expr), key=lambda loop: loop.reduction)]


def _check_alike(first: Member, other: Member) -> None:
    def weight_loops(member: Member) -> set[Loop]:
        return {loop for loop in loops_in(*member.weights.index) if loop not in member.width and loop.size != 1}

    def other_loops(member: Member) -> set[Loop]:
        return {loop for loop in member.nest.loops if loop not in member.width and loop.size != 1}

    same_loops = (
        len(other.nest.reads) == 2
        and arrange.reads_whole_axes(other.given)
        and other_loops(first) == other_loops(other)
    )
    require(
        same_loops and weight_loops(first) == weight_loops(other),
        "different-weights",
        "the weights do not have the same batch and depth axes",
    )
    same_arithmetic = first.given.type == other.given.type and scalars.same_structure(
        first.output.value, other.nest.with_reads({other.given: first.given}).values[0]
    )
    require(same_arithmetic, "different-arithmetic", "the members differ in element types or in how they widen them")
