"""A sum of products of two quantized operands, and the parts that each way of computing it builds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.ir import arrange, build, build_linalg, constants, scalars
from iree_fusion_ext.ir.contraction import split_step
from iree_fusion_ext.ir.expr import Expr, Loop, loops_in, product
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Read, Scalar, apply, number
from iree_fusion_ext.rules.quantized.operands import Quantized, quantized


@dataclass(frozen=True)
class Product:
    nest: Nest
    data: Quantized
    weights: Quantized

    @property
    def depth(self) -> Expr:
        return product(loop.size for loop in self.nest.reduction_loops)


def product_of(nest: Nest) -> Product | None:
    step = split_step(nest.values[0]) if len(nest.outputs) == 1 and nest.reduction_loops else None
    if step is None or str(nest.values[0].type) not in ("i32", "i64", "f32"):
        return None
    combiner, term = step
    if not isinstance(term, Apply) or (combiner, term.name) not in (
        ("arith.addf", "arith.mulf"),
        ("arith.addi", "arith.muli"),
    ):
        return None
    if (data := quantized(term.arguments[0], nest.reduction_loops)) is None:
        return None
    if (weights := quantized(term.arguments[1], nest.reduction_loops)) is None:
        return None
    if not arrange.reads_whole_axes(weights.read) or (
        constants.is_constant(data.read.source) and arrange.reads_whole_axes(data.read)
    ):
        data, weights = weights, data
    own, shared = (set(loops_in(*each.read.index)) for each in (weights, data))
    depth = {loop for loop in nest.reduction_loops if loop.size != 1}
    is_product = arrange.reads_whole_axes(weights.read) and own != shared and depth and depth <= own & shared
    return Product(nest, data, weights) if is_product else None


def _added(a: Scalar, b: Scalar) -> Scalar:
    return apply("arith.addf" if str(a.type) == "f32" else "arith.addi", a, b)


def summed(term: Scalar, index: Sequence[Expr], loops: Sequence[Loop]) -> Read:
    output = Output(_added(Accumulator(0, term.type), term), tuple(index))
    output = replace(output, init=build.fill(output.shape, number(0, term.type)))
    return Read(build_linalg.generic(Nest(tuple(loops), (output,)))[0], tuple(index))


def onto_init(nest: Nest, value: Scalar) -> Nest:
    output = nest.outputs[0]
    assert output.init is not None
    if not scalars.is_zero(constants.splat_of(output.init)):
        value = _added(value, Read(output.init, output.index))
    units = dict.fromkeys(nest.reduction_loops, 0)
    return Nest(tuple(nest.parallel_loops), (Output(scalars.evaluated_at(value, units), output.index),))
