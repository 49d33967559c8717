"""Recognizes the products that a CPU's dot product of bf16 can take: those whose summed axis is stored in pairs."""

from __future__ import annotations

from iree_fusion_ext.ir import arrange, constants, scalars
from iree_fusion_ext.ir.contraction import factors_of, is_quantized
from iree_fusion_ext.ir.expr import Loop, loops_in, static
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Read
from iree_fusion_ext.rules import cost
from iree_fusion_ext.target.instructions import BF16
from iree_fusion_ext.target.machine import Machine


def operands_of(nest: Nest) -> tuple[Read, Read, Loop] | None:
    """The data, the weights, and the summed loop whose neighbours make the pairs."""
    machine, factors = cost.current().machine, factors_of(nest)
    if not (factors and isinstance(machine, Machine) and machine.dots_for(BF16) and cost.will_be_in_a_kernel(nest)):
        return None
    if {node.name for node in scalars.find(Apply, nest.values)} - {"arith.addf", "arith.mulf", "arith.extf"}:
        return None
    data, weights = sorted(factors, key=lambda read: constants.is_constant(read.source))
    if constants.is_constant(data.source) or not constants.is_constant(weights.source) or is_quantized(weights):
        return None
    if not arrange.reads_whole_axes(weights) or {str(data.type), str(weights.type)} - {"f32", BF16.element}:
        return None
    shared = [loop for loop in data.index if loop in weights.index and isinstance(loop, Loop)]
    summed = [loop for loop in shared if loop.reduction and isinstance(loop.size, int) and loop.size > 1]
    has_columns = any(loop not in loops_in(*data.index) for loop in loops_in(*weights.index))
    along = max(summed, key=lambda loop: (loop is data.index[-1], loop.size), default=None)
    return (data, weights, along) if along and has_columns else None


def is_paired(nest: Nest) -> bool:
    """Whether a dot product takes its operands as they are."""
    if (operands := operands_of(nest)) is None:
        return False
    along = operands[-1]
    is_last = all(str(read.type) == BF16.element and read.index[-1] is along for read in operands[:2])
    return is_last and static(along.size) % 2 == 0
