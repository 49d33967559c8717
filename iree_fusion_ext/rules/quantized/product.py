"""A sum of products of two quantized operands."""

from __future__ import annotations

from dataclasses import dataclass

from iree_fusion_ext.ir import arrange, build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import multiplied_in, term_of
from iree_fusion_ext.ir.expr import Expr, loops_in, product
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.rules.quantized.operands import Quantized, quantized


@dataclass(frozen=True)
class QuantizedProduct:
    nest: Nest
    data: Quantized
    weights: Quantized

    @property
    def depth(self) -> Expr:
        return product(loop.size for loop in self.nest.reduction_loops)

    def result(self, sums: Scalar) -> Value:
        """A scale or a zero point may still name a loop that the result lacks, if that has one iteration."""
        output = self.nest.outputs[0]
        units = {loop: 0 for loop in self.nest.loops if loop not in output.index}
        return build_linalg.added_to_init(output, scalars.evaluated_at(sums, units))


def product_of(nest: Nest) -> QuantizedProduct | None:
    operands = multiplied_in(term_of(nest))
    if not operands or str(nest.values[0].type) not in ("i32", "i64", "f32"):
        return None
    data, weights = (quantized(operand, nest.reduction_loops) for operand in operands)
    if data is None or weights is None:
        return None
    # Of two constants the second stays the weights. Were they swapped each time, the rule would never be done.
    are_constant = [constants.is_constant(operand.read.source) for operand in (data, weights)]
    if not arrange.reads_whole_axes(weights.read) or (
        are_constant == [True, False] and arrange.reads_whole_axes(data.read)
    ):
        data, weights = weights, data
    own, shared = (set(loops_in(*operand.read.index)) for operand in (weights, data))
    depth = {loop for loop in nest.reduction_loops if loop.size != 1}
    is_product = arrange.reads_whole_axes(weights.read) and own != shared and depth and depth <= own & shared
    return QuantizedProduct(nest, data, weights) if is_product else None
