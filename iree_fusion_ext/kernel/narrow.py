"""Finds the narrow type that a widened factor still fits exactly, which is the one that a matrix instruction takes."""

from __future__ import annotations

from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.ir.scalars import Apply, Constant, Scalar, is_zero
from iree_fusion_ext.kernel import bfloats

_CHOICES = ("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf", "arith.negf", "math.absf")


def fits(value: Scalar, element: str) -> bool:
    """For a value of a flat kernel, in which bf16 is the upper half of an f32."""
    match value:
        case _ if spelled(value.type) == element or is_zero(value):
            return True
        case Apply("arith.extf" | "arith.extsi", (narrow,)):
            return spelled(narrow.type) == element
        case Apply("arith.select", (_, *choices)):
            return all(fits(choice, element) for choice in choices)
        case Apply(name, operands) if name in _CHOICES:
            return all(fits(operand, element) for operand in operands)
        case Apply("arith.bitcast", (Apply("arith.shli" | "arith.andi" as name, (_, Constant() as by)),)):
            return element == "bf16" and by.attribute.value == (16 if name == "arith.shli" else -1 << 16)
    return False


def narrowed(value: Scalar, element: str) -> Scalar:
    """Of a value that fits. LLVM cancels this against the widening."""
    if spelled(value.type) == element:
        return value
    if element == "bf16":
        return bfloats.to_bits(value)
    return Apply("arith.trunci" if element == "i8" else "arith.truncf", (value,), mlir.Type.parse(element))
