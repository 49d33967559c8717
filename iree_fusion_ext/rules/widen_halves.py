"""`widen-halves`: a CPU's product takes its data in f32, and only its weights as halves."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.fusion.kernels import MIN_REUSE_TO_WIDEN_ONCE
from iree_fusion_ext.ir import build, build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import SumOfProducts, factors_of, is_quantized
from iree_fusion_ext.ir.expr import iterations, loops_in
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Read, Scalar, apply, number, widened
from iree_fusion_ext.ir.tensors import HALVES, shape_of
from iree_fusion_ext.rules import cost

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
    rows, columns = (
        iterations(loop for loop in nest.parallel_loops if loop not in loops_in(*other.index))
        for other in (weights, data)
    )
    if rows < _MIN_ROWS or columns < MIN_REUSE_TO_WIDEN_ONCE or is_quantized(weights):
        return None
    return Plan([product.op], lambda: _in_f32(product, data, weights), f"widened the data of {product.op.name} once")


def _in_f32(product: SumOfProducts, data: Read, weights: Read) -> list[Value]:
    output, f32 = product.output, mlir.F32Type.get()
    assert output.init is not None
    [wide] = build_linalg.generic(Nest.elementwise(shape_of(data.source), lambda at: widened(Read(data.source, at))))
    step = apply("arith.addf", Accumulator(0, f32), apply("arith.mulf", Read(wide, data.index), widened(weights)))
    zeros = build.fill(output.shape, number(0, f32))
    [sums] = build_linalg.generic(Nest(product.nest.loops, (Output(step, output.index, zeros),)))
    value: Scalar = Read(sums, output.index)
    if not scalars.is_zero(constants.splat_of(output.init)):
        value = apply("arith.addf", value, widened(Read(output.init, output.index)))
    if value.type != output.value.type:
        value = Apply("arith.truncf", (value,), output.value.type)
    return build_linalg.generic(Nest(tuple(loops_in(*output.index)), (Output(value, output.index),)))
