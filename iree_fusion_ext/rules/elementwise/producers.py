"""Fuses the producers of an op's operands into its body, and transposes into a contraction's indexing maps."""

from __future__ import annotations

from iree_fusion_ext.engine.driver import considering, prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.fusion.elementwise import inline_producers
from iree_fusion_ext.ir import build_linalg, constants, graph
from iree_fusion_ext.ir.contraction import Convolution, is_fusible
from iree_fusion_ext.ir.scalars import Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Reducing, Structured, Transpose
from iree_fusion_ext.rules import cost


@rule("fuse-elementwise", on=Structured)
def fuse_producers(consumer: Structured) -> Plan | None:
    """g(f(x), y)  ->  one op that computes both, each value once."""
    return inline_producers(consumer, cost.current()) if is_fusible(consumer.nest) else None


@rule("fuse-elementwise", on=Reducing)
def fold_transposes(product: Reducing) -> Plan | None:
    """matmul(transpose(x), w)  ->  a product that reads x in the other order"""
    if is_fusible(product.nest) or cost.will_be_in_a_kernel(product.nest):
        return None
    folded: dict[Read, Scalar] = {}
    for read in product.nest.reads:
        if (producer := Elementwise.of(read.source)) is not None and constants.splat_of(read.source) is None:
            with considering(producer.op):
                _check_transpose(producer, product)
                folded[read] = producer.nest.element(0, read.index)
    if not folded:
        return None
    return Plan(
        [product.op],
        lambda: build_linalg.generic(product.nest.with_reads(folded)),
        "folded transposes into a product",
        members=1 + len(folded),
    )


def _check_transpose(producer: Elementwise, product: Structured) -> None:
    require(
        Transpose.accepts(producer.nest),
        "feeds-a-product",
        "compilers know a contraction or a convolution by its body, and one with more in it loses its fast code",
    )
    prefer(not constants.is_constant(producer.result), "constant-producer", "the producer is computed ahead of time")
    prefer(graph.users(producer.result) == [product.op], "other-users", "other ops need the transposed tensor too")
    prefer(
        not Convolution.accepts(product.nest), "copy-is-cheaper", "a window would gather every element several times"
    )
