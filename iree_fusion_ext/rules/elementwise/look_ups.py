"""Moves an elementwise op below a gather, so that it runs only on the elements that are gathered."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.engine.driver import considering, prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.fusion.elementwise import is_epilogue, prefer_at_each_call
from iree_fusion_ext.fusion.partition import check_rounding
from iree_fusion_ext.ir import build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Outer, Position, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import behind_reshapes
from iree_fusion_ext.rules import cost


@rule("fuse-elementwise", on=Structured)
def fuse_into_look_ups(gather: Structured) -> Plan | None:
    """f(table)[ids]  ->  f(table[ids])"""
    look_ups = filter(scalars.is_look_up, scalars.walk(gather.nest.values))
    tables = [table.value for node in look_ups if isinstance(table := node.operands[0], Outer)]
    for table in dict.fromkeys(tables):
        if (producer := Elementwise.of(behind_reshapes(table))) is not None:
            with considering(producer.op):
                return _fused(gather, producer, table, tables.count(table))
    return None


def _fused(gather: Structured, producer: Elementwise, table: Value, look_ups: int) -> Plan:
    nest = producer.nest
    require(table in producer.op.results, "reshape-mixes-axes", "each position would have to be divided up")
    require(
        producer.op.block == gather.op.block,
        "other-block",
        "the consumer is inside control flow that the producer is outside of",
    )
    others = [user for user in graph.users(*producer.op.results) if user.parent != gather.op]
    if others or look_ups > 1:
        check_rounding(nest)
    prefer(not cost.will_be_in_a_kernel(gather.nest), "shares-a-kernel", "the two can share a kernel as they are")
    prefer(not others, "other-users", "the whole table is needed elsewhere too")
    prefer_at_each_call(producer, gather)
    prefer(
        nest.only_moves_data or look_ups * gather.nest.iterations <= nest.iterations * (1 - is_epilogue(nest) / 2),
        "recomputed",
        "about as many elements are looked up as the table has, or more",
    )

    def change(node: Scalar) -> Scalar:
        is_in_table = scalars.is_look_up(node) and node.operands[0] == Outer(table)
        return _element(nest, graph.result_number(table), node.operands[1:]) if is_in_table else node

    fused = gather.nest.rewritten(change)
    return Plan([gather.op], lambda: build_linalg.generic(fused), "fused a table's producer into a gather", members=2)


def _element(nest: Nest, output: int, position: Sequence[Scalar]) -> Scalar:
    """What the nest puts at a position that is a value, so that its own reads become look-ups."""
    written = zip(nest.outputs[output].index, position, strict=True)
    coordinates = {loop: at for loop, at in written if isinstance(loop, Loop)}
    units = {loop: 0 for loop in nest.loops if loop not in coordinates}

    def change(node: Scalar) -> Scalar:
        node = node.at(units)
        if isinstance(node, Read) and node.index:
            index = (scalars.computed_position(expr, coordinates) for expr in node.index)
            return constants.splat_of(node.source) or Apply("tensor.extract", (Outer(node.source), *index), node.type)
        return scalars.computed_position(node.expr, coordinates) if isinstance(node, Position) else node

    return scalars.rewrite([nest.values[output]], change)[0]
