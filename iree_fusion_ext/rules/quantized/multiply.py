"""A product of quantized operands sums bytes. Its zero points and scales are applied to the sums afterwards."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from iree_fusion_ext.engine.driver import is_forced, prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.expr import Loop, iterations, loops_in, static
from iree_fusion_ext.ir.structured import Reducing, Structured
from iree_fusion_ext.kernel import dots
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.quantized import in_floats
from iree_fusion_ext.rules.quantized.in_integers import multiplied
from iree_fusion_ext.rules.quantized.operands import Quantized
from iree_fusion_ext.rules.quantized.product import QuantizedProduct, product_of
from iree_fusion_ext.schedule.gpu.mappings import FEW_ROWS
from iree_fusion_ext.target.instructions import S8, Dot
from iree_fusion_ext.target.machine import Machine


@rule("narrow-products", on=Reducing)
def multiply_the_bytes(op: Reducing, *, products: bool = True) -> Plan | None:
    """((a - z) * s) @ (w * t)  ->  (a @ w - z * column_sums(w)) * (s * t), where a and w are bytes

    With `products = false` this is left out, and the rule only prepares for it.
    """
    if not products or (found := product_of(op.nest)) is None:
        return None
    element, costs = op.result.type.element_type, cost.current()
    available = costs.machine.dots_for(S8) if isinstance(costs.machine, Machine) and costs.has_kernels else ()
    along = _loop_for_words(found) if available else None
    dot = _dot_for(found, along, available) if along else None
    # Widened data holds bytes of either sign.
    has_matrices = _takes_byte_matrices(found)
    keeps_sign = (costs.is_gpu and not has_matrices) or (dot is not None and dot.data.bits > 8)
    data_is_signed = found.data.is_signed if keeps_sign else dot is None or dot.data.is_signed
    if _is_done(op, found, data_is_signed, along, dot):
        return None
    require(isinstance(found.depth, int), "may-overflow", "the sums are of unknown length")
    require(
        str(element) == "i32" or static(found.depth) * found.data.magnitude * found.weights.magnitude < 2**31,
        "may-overflow",
        "the sums may not fit in 32 bits",
    )
    is_float = str(element) == "f32"
    has_floats_kernel = is_float and cost.will_be_in_a_kernel(op.nest) and not has_matrices
    if has_floats_kernel and not is_forced() and (plan := _in_f32(op, found, dot)):
        return plan
    prefer(along or not has_floats_kernel, "no-dot-product", "no dot product of bytes fits it, so f32 is as fast")
    return Plan([op.op], lambda: multiplied(found, data_is_signed, along, dot), f"made {op.op.name} multiply bytes")


def _takes_byte_matrices(found: QuantizedProduct) -> bool:
    backend = cost.backend()
    data, weights = (set(loops_in(*operand.read.index)) for operand in (found.data, found.weights))
    sides = (data - weights, weights - data)
    is_matrix = all(iterations(loop for loop in side if not loop.reduction) > FEW_ROWS for side in sides)
    return is_matrix and cost.current().has_kernels and backend is not None and "i8" in backend.matrix_types


def _in_f32(op: Structured, found: QuantizedProduct, dot: Dot | None) -> Plan | None:
    if dot is None and in_floats.can_scale_afterwards(found):
        return Plan(
            [op.op], lambda: in_floats.scaled_afterwards(found), f"moved the scales of {op.op.name} out of its sums"
        )
    if dot and dot.data.bits > 8 and (conv := in_floats.faster_by_winograd(op)):
        return Plan(
            [op.op], lambda: in_floats.with_dequantized_filter(conv), "dequantized a filter ahead of time, for Winograd"
        )
    return None


def _loop_for_words(found: QuantizedProduct) -> Loop | None:
    """A summed loop that is a whole axis of the data: the last, or else the longest."""
    index = found.data.read.index
    axes = [expr for expr in index if isinstance(expr, Loop) and expr.reduction and isinstance(expr.size, int)]
    has_columns = any(loop not in loops_in(*index) for loop in loops_in(*found.weights.read.index))
    return max(axes, key=lambda loop: (loop is index[-1], loop.size), default=None) if has_columns else None


def _dot_for(found: QuantizedProduct, along: Loop, available: Sequence[Dot]) -> Dot:
    """The best, or one like it that takes the data with the sign that it has."""
    best = next(dot for dot in available if not dot.saturates or _is_small(found.weights, along))
    alike = (dot for dot in available if (dot.data.bits, dot.saturates) == (best.data.bits, best.saturates))
    return next((dot for dot in alike if dot.data.is_signed == found.data.is_signed), best)


def _is_small(weights: Quantized, along: Loop) -> bool:
    def has_small_pairs(array: np.ndarray) -> bool:
        rows = np.moveaxis(array if weights.is_signed else array ^ np.int8(-128), weights.read.index.index(along), -1)
        return dots.has_small_pairs(rows[..., : rows.shape[-1] // 2 * 2]) if rows.shape[-1] > 1 else True

    return constants.holds_for(weights.read.source, has_small_pairs)


def _is_done(
    op: Structured, found: QuantizedProduct, data_is_signed: bool, along: Loop | None, dot: Dot | None
) -> bool:
    operands = (found.data, found.weights)
    stored = {(str(read.type), read.index) for read in op.nest.reads}
    wanted = {(f"i{dot.data.bits if dot else 8}", found.data.read.index), ("i8", found.weights.read.index)}
    is_bare = stored == wanted and all(operand.zero.is_zero and operand.scale is None for operand in operands)
    is_in_words = not (along and dot) or (
        all(operand.read.index[-1] is along for operand in operands) and static(along.size) % dot.depth == 0
    )
    has_signs = (found.data.is_signed, found.weights.is_signed) == (data_is_signed, True)
    return is_bare and is_in_words and has_signs and str(op.result.type.element_type) == "i32"
