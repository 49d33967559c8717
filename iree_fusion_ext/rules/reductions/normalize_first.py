"""Attention that divides by the sum after its second product, brought into the form that `form-kernels` streams."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.fusion.attention import weighs_by_softmax
from iree_fusion_ext.ir import build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import Contraction, Reduction
from iree_fusion_ext.ir.expr import Expr, Loop, loops_in
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Apply, Read, apply
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.rules import cost


@rule("fuse-reductions", on=Elementwise)
def normalize_first(op: Elementwise) -> Plan | None:
    """(exp(s) @ v) / sum(exp(s))  ->  (exp(s) / sum(exp(s))) @ v"""
    if cost.backend() is None or not cost.current().has_kernels:
        return None
    for node in scalars.find(Apply, op.nest.values):
        match node:
            case Apply("arith.divf", (Read() as weighted, Read() as total)):
                if (plan := _moved(op, node, weighted, total)) is not None:
                    return plan
    return None


def _moved(op: Elementwise, division: Apply, weighted: Read, total: Read) -> Plan | None:
    product, summed = Contraction.of(weighted.source), Reduction.of(total.source)
    if (
        product is None
        or summed is None
        or not weighs_by_softmax(product.nest)
        or graph.users(product.result) != [op.op]
    ):
        return None
    powers = next(
        (read for read in product.nest.reads if read.source in [read.source for read in summed.nest.reads]), None
    )
    own: dict[Loop, Expr] = dict(zip(weighted.index, product.output.index, strict=True))  # type: ignore[arg-type]
    is_by_row = powers is not None and set(loops_in(*total.at(own).index)) <= set(powers.index)
    is_only_use = sum(operand == weighted for node in scalars.walk(op.nest.values) for operand in node.operands) == 1
    if powers is None or not (is_by_row and is_only_use and scalars.is_zero(constants.splat_of(product.output.init))):
        return None

    def build() -> list[Value]:
        weight = apply("arith.divf", powers, total.at(own))
        shape = [loop.size if isinstance(loop, Loop) else 1 for loop in powers.index]
        loops = tuple(map(Loop, shape))
        at = {old: new for old, new in zip(powers.index, loops, strict=True) if isinstance(old, Loop)}
        [weights] = build_linalg.generic(Nest(loops, (Output(scalars.evaluated_at(weight, at), loops),)))
        [result] = build_linalg.generic(product.nest.with_reads({powers: Read(weights, powers.index)}))
        return build_linalg.generic(
            op.nest.rewritten(lambda node: Read(result, weighted.index) if node is division else node)
        )

    return Plan([op.op], build, "moved the division of a softmax before its product")
