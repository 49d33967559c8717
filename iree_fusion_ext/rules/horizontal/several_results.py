"""Joins sibling contractions as one `linalg.generic` with a result for each. No operand or result is copied."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Gain, Plan, require, rule
from iree_fusion_ext.ir import arrange, build_linalg, graph
from iree_fusion_ext.ir.contraction import Contraction, is_fusible, is_quantized
from iree_fusion_ext.ir.expr import Expr, Loop, loops_in
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import byte_count
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.horizontal.member import Member

# Each member keeps a tile of its sums in registers.
_MAX_MEMBERS = 3
# IREE 3.14 fails on such an op with fewer rows.
_MIN_ROWS = 16


def plan(group: Sequence[Member], is_asked_for: bool = False) -> Plan:
    first, costs = group[0], cost.current()
    require(Contraction.accepts(first.nest), "different-widths", "only contractions can be one op with several results")
    require(len(group) <= _MAX_MEMBERS, "too-many-results", "the op would have too many results")
    nest = Nest.side_by_side([_in_loops_of(first, member) for member in group])
    is_static = all(isinstance(loop.size, int) for loop in nest.loops)
    require(
        cost.will_be_in_a_kernel(nest) or (is_static and first.rows >= _MIN_ROWS),
        "too-few-rows",
        f"IREE needs static sizes and {_MIN_ROWS} rows for a contraction with several results",
    )
    # Even when forced, named ops stay named, and so in reach of a script that goes on to match them.
    check = prefer if first.view.op.name == "linalg.generic" or is_asked_for else require
    check(
        costs.tiles_several_results or (costs.is_gpu and cost.will_be_in_a_kernel(nest)),
        "slow-with-several-results",
        "this target's code for a contraction with several results neither packs nor shares its operands",
    )
    prefer(
        not any(is_quantized(member.weights) for member in group),
        "weights-quantized",
        "IREE would store the weights widened",
    )
    # IREE knows the op by its operands: the shared one, and then each member's own.
    operands = [first.shared, *(read for read in nest.reads if read != first.shared)]
    ops = [member.view.op for member in group]
    return Plan(
        ops,
        lambda: build_linalg.generic(nest, operands),
        f"joined {len(group)} siblings as one op with several results",
        ops[0],
        Gain(dispatches=len(group) - 1, bytes=(len(group) - 1) * byte_count(first.shared.source)),
        members=len(group),
    )


def _in_loops_of(first: Member, member: Member) -> Nest:
    ours, theirs = (
        [loop for loop in loops_in(*sibling.given.index) if loop in sibling.width] for sibling in (first, member)
    )
    require(
        [loop.size for loop in ours] == [loop.size for loop in theirs] and len(theirs) == len(member.width),
        "different-widths",
        "the results of one op have one width",
    )
    units = {loop: 0 for loop in member.nest.loops if loop not in first.nest.loops}
    return member.nest.with_loops(first.nest.loops, units | dict(zip(theirs, ours, strict=True)))


@rule("fuse-horizontal", on=Elementwise)
def join_epilogues(op: Elementwise) -> Plan | None:
    """a, b = products(x), f(a), transpose(g(b))  ->  one op after the products, which can share their dispatch"""
    sources = filter(None, (Structured.of(read.source) for read in op.nest.reads))
    products = next((source for source in sources if len(source.op.results) > 1 and not is_fusible(source.nest)), None)
    users = [] if products is None else graph.users(*products.op.results)
    if products is None or len(users) == 1:
        return None
    views = [view for user in users if (view := Elementwise.match(user)) and user.block == products.op.block]
    if len(views) == 1:
        return None
    ops = graph.in_order(view.op for view in views)
    loops = tuple(products.nest.parallel_loops)
    nest = Nest.side_by_side(
        [_after(products, epilogue, loops) for epilogue in map(Elementwise.match, ops) if epilogue]
    )
    require(
        graph.can_hoist(nest.needs, ops[0], ops),
        "dependent",
        "one epilogue needs the result of another",
    )
    return Plan(ops, lambda: build_linalg.generic(nest), f"joined {len(ops)} epilogues", ops[0], members=len(ops))


def _after(products: Structured, epilogue: Elementwise, loops: tuple[Loop, ...]) -> Nest:
    """The epilogue in the parallel loops of the products."""
    read = next(read for read in epilogue.nest.reads if read.source in products.op.results)
    written = products.nest.outputs[graph.result_number(read.source)].index
    same: dict[Loop, Expr] = {own: at for own, at in zip(read.index, written, strict=True) if isinstance(own, Loop)}
    require(
        arrange.reads_whole_axes(read) and all(loop in same or loop.size == 1 for loop in epilogue.nest.loops),
        "different-epilogues",
        "an epilogue does more than map each element",
    )
    return epilogue.nest.with_loops(loops, dict.fromkeys(epilogue.nest.loops, 0) | same)
