"""Products with constant weights take both operands in bf16, in pairs, for a CPU's dot product of those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Gain, Plan, require, rule
from iree_fusion_ext.ir import arrange, build, build_linalg, graph, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import Convolution, SumOfProducts
from iree_fusion_ext.ir.expr import Expr, Loop, iterations, loops_in, permuted, static
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar, apply, number, widened
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Pad, behind_reshapes, element_count, shape_of, users_behind_reshapes
from iree_fusion_ext.rules import cost, winograd
from iree_fusion_ext.rules.bfloat_pairs import is_paired, operands_of
from iree_fusion_ext.target.instructions import BF16


@rule("round-products", on=SumOfProducts, stage="schedule")
def pair_the_operands(product: SumOfProducts) -> Plan | None:
    """x @ w  ->  bf16(x) @ bf16(w), summed in f32"""
    if (operands := operands_of(product.nest)) is None or is_paired(product.nest):
        return None
    data, weights, along = operands
    conv, gain = Convolution.match(product.op), _gain(product.nest, data, weights, along)
    is_exact = str(data.type) == str(weights.type) == BF16.element
    saved = cost.current().nanoseconds(gain)
    beats_winograd = conv is None or saved > winograd.nanoseconds_saved(conv)
    is_in_a_loop = any(outer.name in graph.LOOPS for outer in graph.ancestors(product.op))
    if not (is_exact or cost.current().may_round_to_bf16):
        would_pay = saved > 0 and beats_winograd and not is_in_a_loop
        require(not would_pay, "needs-precision", "it would be faster with --precision=bf16")
        return None
    prefer(beats_winograd, "faster-by-winograd", "Winograd's transform saves more, and would magnify the rounding")
    prefer(not is_in_a_loop, "in-a-loop", "the loop could no longer run inside one kernel")
    summary = f"made {product.op.name} multiply pairs of bf16"
    return Plan([product.op], lambda: _in_pairs(product, data, weights, along), summary, gain=gain)


def _gain(nest: Nest, data: Read, weights: Read, along: Loop) -> Gain:
    """A pair takes as long as one product in f32. With few rows, so does reading a pair of weights."""
    rows = iterations(loop for loop in nest.parallel_loops if loop not in weights.index)
    products = element_count(weights.source) * max(rows, cost.current().min_rows_to_hide_weights)
    pairs = -(-static(along.size) // 2) / static(along.size)
    return Gain(dispatches=-1, bytes=-4 * element_count(data.source), operations=products * (1 - pairs))


def _in_pairs(product: SumOfProducts, data: Read, weights: Read, along: Loop) -> list[Value]:
    """Both operands get `along` last, and of an even length."""
    extra = static(along.size) % 2
    longer = Loop(along.size + extra, reduction=True)
    order = sorted(range(len(data.index)), key=lambda axis: data.index[axis] is along)
    loops = sorted(loops_in(*weights.index), key=lambda loop: (loop.reduction, loop is along))

    def factor(source: Value, index: Sequence[Expr]) -> Scalar:
        return widened(Read(source, (*index[:-1], longer)))

    term = apply(
        "arith.mulf",
        factor(_data_in_bf16(build_linalg.transpose(data.source, order), extra), permuted(data.index, order)),
        factor(_weights_in_bf16(arrange.broadcast_to(weights, loops), extra), loops),
    )
    all_loops = (*(loop for loop in product.nest.loops if loop is not along), longer)
    return [build_linalg.added_to_init(product.output, build_linalg.summed(term, product.output.index, all_loops))]


def _weights_in_bf16(weights: Value, extra: int) -> Value:
    ends = [(0, 0)] * (weights.type.rank - 1) + [(0, extra)]
    return build.folded(lambda array: np.pad(array, ends), mlir.BF16Type.get(), weights) or _data_in_bf16(
        weights, extra
    )


def _data_in_bf16(data: Value, extra: int) -> Value:
    """It is rounded before any padding, which the product then skips as it reads."""
    low: Sequence[Expr] = [0] * data.type.rank
    high = low
    if (pad := Pad.of(data)) is not None and scalars.is_zero(scalars.from_outside(pad.fill)):
        data, low, high = pad.source, pad.low, pad.high
    if str(data.type.element_type) != BF16.element:
        data = build_linalg.mapped(data, _rounded)
    return build.pad(data, low, [*high[:-1], high[-1] + extra], number(0, mlir.BF16Type.get()))


def _rounded(value: Scalar) -> Scalar:
    return Apply("arith.truncf", (value,), mlir.BF16Type.get())


def _only_rounds(op: Elementwise) -> bool:
    [output, *others] = op.nest.outputs
    is_cast = isinstance(output.value, Apply) and output.value.name == "arith.truncf" and not output.value.attributes
    if others or not is_cast or str(output.value.type) != BF16.element:
        return False
    [read] = output.value.operands
    return isinstance(read, Read) and read.index == output.index and str(read.type) == "f32"


@rule("round-products", on=Elementwise, stage="schedule")
def round_while_storing(op: Elementwise) -> Plan | None:
    """y = f(x), bf16(y)  ->  one op with both results, if others need y too"""
    if not cost.current().may_round_to_bf16 or not _only_rounds(op):
        return None
    exact = behind_reshapes(op.nest.reads[0].source)
    producer = Elementwise.of(exact)
    if producer is None or producer.op.block != op.op.block or len(set(users_behind_reshapes(exact))) < 2:
        return None
    if not graph.can_hoist([op.op.operands[-1]], producer.op):
        return None
    outputs = producer.nest.outputs
    own = outputs[graph.result_number(exact)]
    made = (number for number, other in enumerate(outputs) if other.value.operands == (own.value,))
    earlier = next((number for number in made if str(outputs[number].value.type) == BF16.element), None)
    if earlier is not None and outputs[earlier].index == own.index:
        rounded = producer.op.results[earlier]
        return Plan([op.op], lambda: [build.reshape(rounded, shape_of(op.result))], "shared a rounding")

    def build_both() -> list[Value]:
        nest = replace(producer.nest, outputs=(*outputs, Output(_rounded(own.value), own.index)))
        *results, narrow = build_linalg.generic(nest)
        return [*results, build.reshape(narrow, shape_of(op.result))]

    return Plan([producer.op, op.op], build_both, "rounded a result where it is stored", at=producer.op, members=2)
