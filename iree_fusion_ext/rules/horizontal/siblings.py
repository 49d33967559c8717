"""Contractions and convolutions on one input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from iree_fusion_ext.engine.driver import considering, prefer
from iree_fusion_ext.engine.rule import Gain, Plan, Refusal, require, rule
from iree_fusion_ext.ir import arrange, build, build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.contraction import SumOfProducts, is_quantized
from iree_fusion_ext.ir.expr import Expr, Index, Loop, iterations, loops_in, product, substitute, total
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Reshape, behind_reshapes, byte_count, shape_of
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.horizontal import stacking

MEMBERS = "fusion.members"
"""On a fused op, how many it stands for, so that fusing again respects the limit."""
_SEARCH_FACTOR = 4
_MAX_MOVED_OPS = 96


@dataclass(frozen=True)
class _Member:
    view: SumOfProducts
    shared: Read
    nest: Nest
    """In the loops of the group's first member, but for its own width."""

    @cached_property
    def given(self) -> Read:
        return next(read for read in self.nest.reads if read != self.shared)

    @cached_property
    def weights(self) -> Read:
        return arrange.behind_views(self.given)

    @property
    def output(self) -> Output:
        return self.nest.outputs[0]

    @cached_property
    def width(self) -> list[Loop]:
        seen = loops_in(*self.shared.index)
        return [loop for loop in loops_in(*self.output.index) if loop not in seen]

    @property
    def size(self) -> Expr:
        return product(loop.size for loop in self.width)

    @property
    def count(self) -> int:
        return _count(self.view.op)


def _count(op: Operation) -> int:
    return op.attributes[MEMBERS].value if MEMBERS in op.attributes else 1


@rule("fuse-horizontal", on=SumOfProducts)
def merge_siblings(op: SumOfProducts, *, max_group: int = 8) -> Plan | None:
    """x @ A, x @ B  ->  column slices of x @ [A | B]. Widths may differ, and either operand may be the shared one."""
    for shared in op.nest.reads:
        with considering(op.op):
            group = _group(_Member(op, shared, op.nest), max_group)
            if len(group) > 1:
                return _plan(group)
    return None


def _readers(value: Value) -> Iterator[Operation]:
    for use in value.uses:
        user = use.owner.operation
        yield from _readers(user.result) if user.name in Reshape.ROOTS else [user]


def _group(matched: _Member, limit: int) -> list[_Member]:
    op, origin = matched.view.op, behind_reshapes(matched.shared.source)
    if not arrange.reads_whole_axes(matched.given) or not matched.width or matched.count >= limit:
        return []
    readers = (
        each
        for each in _readers(origin)
        if each != op and each.block == op.block and _count(each) + matched.count <= limit
    )
    group, refused = [matched], 0
    for reader in graph.in_order(dict.fromkeys(islice(readers, _SEARCH_FACTOR * limit))):
        view = SumOfProducts.match(reader)
        if view is None or origin not in (behind_reshapes(read.source) for read in view.nest.reads):
            continue
        # Asked early, since every step of an unrolled loop shares its weights with every other.
        _prefer_constant_weights([matched])
        if refused == limit:
            break
        refused += 1
        with considering(reader):
            sibling = _aligned(view, matched)
            require(
                sum(each.count for each in group) + sibling.count <= limit,
                "group-full",
                f"a group takes at most {limit} members",
            )
            _check_alike(matched, sibling)
            _check_independent(graph.in_order([reader, *(each.view.op for each in group)]))
            group.append(sibling)
            refused -= 1
    order = graph.in_order(each.view.op for each in group)
    return sorted(group, key=lambda each: order.index(each.view.op))


def _check_independent(ops: Sequence[Operation]) -> None:
    late = []
    for op in graph.late_definitions((value for each in ops for value in graph.needs(each)), ops[0]):
        require(op not in ops, "dependent", "one member needs the result of another")
        late.append(op)
        require(len(late) <= _MAX_MOVED_OPS, "no-common-spot", "the members are too far apart")
    require(
        all(map(graph.is_pure, late)),
        "no-common-spot",
        "an operand is made between the members by an op that cannot move",
    )


def _aligned(view: SumOfProducts, first: _Member) -> _Member:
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
            return _Member(view, first.shared, nest.with_reads({read.at(same): first.shared}))
    raise Refusal(
        "different-access", "the two read the shared operand along different axes, or through different windows"
    )


def _loops_by_axis(index: Index) -> list[Loop]:
    return [loop for expr in index for loop in sorted(loops_in(expr), key=lambda loop: loop.reduction)]


def _check_alike(first: _Member, other: _Member) -> None:
    def weight_loops(member: _Member) -> set[Loop]:
        return {loop for loop in loops_in(*member.weights.index) if loop not in member.width and loop.size != 1}

    def other_loops(member: _Member) -> set[Loop]:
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


def _prefer_constant_weights(group: Sequence[_Member]) -> None:
    prefer(
        all(constants.is_constant(each.weights.source) for each in group),
        "weights-change",
        "the weights would have to be joined on every call",
    )


def _plan(group: Sequence[_Member]) -> Plan:
    _prefer_constant_weights(group)
    prefer(
        not any(is_quantized(each.weights) for each in group),
        "weights-quantized",
        "joining the weights would store them widened",
    )
    prefer(
        all(map(_owns_weights, group)),
        "weights-shared",
        "other ops need the weights too, so the module would hold them twice",
    )
    widths = " + ".join(str(each.size) if isinstance(each.size, int) else "?" for each in group)
    summary = f"joined {len(group)} siblings of widths {widths}"
    return Plan(
        [each.view.op for each in group],
        lambda: _build(group),
        summary,
        group[0].view.op,
        _gain(group),
        members=len(group),
    )


def _owns_weights(member: _Member) -> bool:
    return len(graph.users(behind_reshapes(member.weights.source))) == 1 and len(graph.users(member.given.source)) == 1


def _gain(group: Sequence[_Member]) -> Gain:
    """Fewer dispatches and reads, less a pass of its own for each epilogue that cannot follow."""
    users = [graph.users(each.view.result) for each in group]
    epilogues = [Elementwise.match(each[0]) if len(each) == 1 else None for each in users]
    computing = [each for each in epilogues if each is not None and not each.nest.only_moves_data]
    one_kernel = len({each.op for each in computing}) == 1 and cost.will_be_in_a_kernel(group[0].nest)
    alike = (
        len(computing) == len(group)
        and len({scalars.shape_of_body(each.nest.values) for each in computing}) == 1
        and len({each.op for each in computing}) > 1
    )
    stranded = (
        []
        if alike or (one_kernel and len(computing) == len(group))
        else list({each.op: each for each in computing}.values())
    )
    rows = iterations(loop for loop in group[0].nest.parallel_loops if loop not in group[0].width)
    # Slices of many rows are strided, and whatever reads them pays for it.
    strided = sum(byte_count(each.view.result) for each in group) * cost.current().strided_read_penalty * (rows > 1)
    return Gain(
        dispatches=len(group) - 1 - len(stranded) / 2,
        bytes=(len(group) - 1) * byte_count(group[0].shared.source) * 0.25
        - strided
        - 2 * sum(byte_count(each.result) for each in stranded),
    )


def _build(group: Sequence[_Member]) -> list[Value]:
    first = group[0]
    wide = Loop(total(each.size for each in group))
    widths = [each.width for each in group]

    def widened(index: Sequence[Expr]) -> tuple[Loop, ...]:
        loops = tuple(dict.fromkeys(wide if loop in first.width else loop for loop in loops_in(*index)))
        return loops if wide in loops else (*loops, wide)

    # The first member's layout is kept, unless the weights only look wide through a broadcast.
    layout = widened(
        [loop for loop in loops_in(*first.given.index) if loop in first.weights.index or loop in first.width]
    )
    weights = Read(stacking.stacked_in_full([each.weights for each in group], widths, layout, wide), layout)
    index = widened(first.output.index)
    init = stacking.stacked_in_full([Read(each.output.init, each.output.index) for each in group], widths, index, wide)
    output = replace(first.nest.with_reads({first.given: weights}).outputs[0], index=index, init=init)
    nest = Nest(widened(first.nest.loops), (output,))
    same_form = (
        len(first.width) == 1 and len(layout) == len(first.given.index) and len(index) == len(first.output.index)
    )
    result = build_linalg.like(first.view.op, nest) if same_form else build_linalg.generic(nest)[0]
    result.owner.attributes[MEMBERS] = build.integer(sum(each.count for each in group))
    parts = stacking.split(result, [each.size for each in group], index.index(wide))
    return [
        arrange.unmerged(part, [each.width if loop is wide else [loop] for loop in index], each.output)
        for part, each in zip(parts, group, strict=True)
    ]
