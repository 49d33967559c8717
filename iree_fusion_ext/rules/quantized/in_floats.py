"""Quantized products that are faster in f32, which holds the product of two bytes exactly."""

from __future__ import annotations

from dataclasses import replace

from iree_fusion_ext.engine.rule import Gain
from iree_fusion_ext.ir import build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.expr import Loop, loops_in
from iree_fusion_ext.ir.initializers import at_load
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Read, apply
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.rules import cost, winograd
from iree_fusion_ext.rules.quantized.operands import Quantized, scaled
from iree_fusion_ext.rules.quantized.product import QuantizedProduct

# Of the time in f32, as measured on a Zen 3.
_TIME_OF_WIDE_DOTS = 2 / 3


def can_scale_afterwards(found: QuantizedProduct) -> bool:
    """Its kernel would otherwise scale each element of the data that it loads."""
    zeros = scalars.find(Read, filter(None, [found.weights.zero.value]))
    has_own_zeros = {loop for zero in zeros for loop in loops_in(*zero.index)} <= {*found.weights.read.index}
    return found.data.scale is not None and found.data.is_per_tensor and has_own_zeros


def scaled_afterwards(found: QuantizedProduct) -> list[Value]:
    output = found.nest.outputs[0]
    element = output.value.type

    def steps(operand: Quantized) -> Read:
        loops = tuple(Loop(size) for size in shape_of(operand.read.source))
        along = {
            position: loop
            for position, loop in zip(operand.read.index, loops, strict=True)
            if isinstance(position, Loop)
        }
        whole = replace(operand, read=Read(operand.read.source, loops), scale=None).value(element)
        nest = Nest(loops, (Output(scalars.evaluated_at(whole, along), loops),))
        return Read(build_linalg.generic(nest)[0], operand.read.index)

    sums = build_linalg.summed(
        apply("arith.mulf", steps(found.data), steps(found.weights)), output.index, found.nest.loops
    )
    return [found.result(scaled(sums, [found.data.scale, found.weights.scale]))]


def faster_by_winograd(op: Structured) -> Convolution | None:
    conv = Convolution.match(op.op)
    if conv is None or conv.filter is None or not constants.is_constant(conv.filter.source):
        return None
    saved = cost.current().nanoseconds(Gain(operations=conv.nest.iterations * (1 - _TIME_OF_WIDE_DOTS)))
    return conv if winograd.nanoseconds_saved(conv) > saved else None


def with_dequantized_filter(conv: Convolution) -> list[Value]:
    assert conv.filter is not None
    stored = replace(conv.filter, source=at_load(conv.filter.source, lambda filter: filter))
    return build_linalg.generic(conv.nest.rewritten(lambda node: stored if node == conv.filter else node))
