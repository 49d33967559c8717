"""Fuses a producer that has other users into its consumer, as a second result."""

from __future__ import annotations

from collections.abc import Iterator

from iree_fusion_ext.engine.driver import considering, prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.fusion.elementwise import could_absorb, prefer_at_each_call
from iree_fusion_ext.ir import build_linalg, graph, scalars
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.expr import Expr, Loop
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Outer
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import users_behind_reshapes
from iree_fusion_ext.rules import cost

_MAX_RESULTS = 4


@rule("fuse-elementwise", on=Elementwise)
def keep_as_a_result(consumer: Elementwise) -> Plan | None:
    """y = f(x), g(y), where y is needed elsewhere too  ->  one op with both results"""
    # An op with several results joins nothing that follows, so it is for a consumer that would not have either.
    if consumer.nest.only_moves_data or all(map(could_absorb, _readers(consumer))):
        return None
    for producer in filter(None, map(Elementwise.of, dict.fromkeys(read.source for read in consumer.nest.reads))):
        is_shared = graph.users(*producer.op.results) != [consumer.op]
        if is_shared and not producer.nest.only_moves_data and producer.op.block == consumer.op.block:
            with considering(producer.op):
                return _joined(producer, consumer)
    return None


def _readers(view: Structured) -> Iterator[Operation]:
    return (user for result in view.op.results for user in users_behind_reshapes(result))


def _joined(producer: Elementwise, consumer: Elementwise) -> Plan:
    moved = producer.nest.with_loops(consumer.nest.loops, _same_loops(producer, consumer))
    values = dict(zip(producer.op.results, moved.values, strict=True))
    own = consumer.nest.with_reads({read: values[read.source] for read in consumer.nest.reads if read.source in values})
    nest = Nest.side_by_side([moved, own])
    require(len(nest.outputs) <= _MAX_RESULTS, "too-many-results", "the op would have too many results")
    place = _place_for(nest, producer, consumer)
    prefer_at_each_call(producer, consumer)
    costs = cost.current()
    prefer(
        len(nest.reads) + len(nest.outputs) <= costs.max_fused_inputs
        and scalars.operation_count(nest.values) <= costs.max_fused_operations,
        "too-large",
        "the result would have more inputs or a longer body than compiles well",
    )
    prefer(
        not (cost.will_be_in_a_kernel(nest) and any(map(_may_stage, [*_readers(producer), *_readers(consumer)]))),
        "shares-a-kernel",
        "a reduction that follows can keep either result in scratch space, but not both",
    )
    return Plan(
        [producer.op, consumer.op],
        lambda: build_linalg.generic(nest),
        "fused a producer that stays a result",
        at=place,
        members=2,
    )


def _same_loops(producer: Elementwise, consumer: Elementwise) -> dict[Loop, Expr]:
    """The consumer's loop for each of the producer's."""
    reads = [read for read in consumer.nest.reads if read.source in producer.op.results]
    first, *rest = (producer.nest.loops_for(graph.result_number(read.source), read.index) for read in reads)
    long = [position for loop, position in first.items() if loop.size != 1]
    require(
        all(other == first for other in rest)
        and not any(outer.value in producer.op.results for outer in scalars.find(Outer, consumer.nest.values))
        and len(set(long)) == len(long)
        and set(long) == {loop for loop in consumer.nest.loops if loop.size != 1}
        and all(isinstance(position, Loop) or position == 0 for position in first.values()),
        "different-axes",
        "the consumer does not read each element of the producer once",
    )
    return first


def _place_for(nest: Nest, producer: Elementwise, consumer: Elementwise) -> Operation:
    users = (use.owner.operation for result in producer.op.results for use in result.uses)
    places = (graph.ancestor_in(consumer.op.block, user) for user in users)
    if not any(place is not None and place.is_before_in_block(consumer.op) for place in places):
        return consumer.op
    require(
        graph.can_hoist(nest.needs, above=producer.op),
        "dependent",
        "the consumer needs the result of another user of the producer",
    )
    return producer.op


def _may_stage(op: Operation) -> bool:
    user = Structured.match(op)
    return bool(user and user.nest.reduction_loops and not Convolution.accepts(user.nest))
