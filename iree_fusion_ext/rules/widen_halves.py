"""`widen-halves`: a CPU's product takes its data in f32, and only its weights as halves."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.fusion.kernels import MIN_REUSE_TO_WIDEN_ONCE
from iree_fusion_ext.ir import build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import SumOfProducts, factors_of, is_quantized
from iree_fusion_ext.ir.expr import iterations, loops_in
from iree_fusion_ext.ir.scalars import Apply, Read, apply, widened
from iree_fusion_ext.ir.tensors import HALVES
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.bfloat_pairs import is_paired

# With fewer, reading the weights takes all the time.
_MIN_ROWS = 4


@rule("widen-halves", on=SumOfProducts, stage="schedule")
def widen_the_data(product: SumOfProducts) -> Plan | None:
    """x @ w, in halves  ->  narrow(widen(x) @ w), so that x is not widened again for every few columns"""
    nest, factors = product.nest, factors_of(product.nest)
    if factors is None or cost.current().is_gpu or not cost.will_be_in_a_kernel(nest):
        return None
    data, weights = sorted(factors, key=lambda read: constants.is_constant(read.source))
    if str(data.type) not in HALVES or constants.is_constant(data.source) or not constants.is_constant(weights.source):
        return None
    if {node.name for node in scalars.find(Apply, nest.values)} - {"arith.addf", "arith.mulf", "arith.extf"}:
        return None
    if is_paired(nest):
        return None
    rows, columns = (
        iterations(loop for loop in nest.parallel_loops if loop not in loops_in(*other.index))
        for other in (weights, data)
    )
    if rows < _MIN_ROWS or columns < MIN_REUSE_TO_WIDEN_ONCE or is_quantized(weights):
        return None
    return Plan([product.op], lambda: _in_f32(product, data, weights), f"widened the data of {product.op.name} once")


def _in_f32(product: SumOfProducts, data: Read, weights: Read) -> list[Value]:
    term = apply("arith.mulf", Read(build_linalg.mapped(data.source, widened), data.index), widened(weights))
    sums = build_linalg.summed(term, product.output.index, product.nest.loops)
    return [build_linalg.added_to_init(product.output, sums)]
