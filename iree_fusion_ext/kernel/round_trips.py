"""A value that is quantized and widened again in one kernel need not be packed into a byte in between."""

from __future__ import annotations

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.scalars import Apply, Constant, Scalar

_WIDE = ("i16", "i32", "f32")
_RANGES = {"arith.fptoui": (0, 255), "arith.fptosi": (-128, 127)}
_INVERSES = {"arith.fptoui": ("arith.extui", "arith.uitofp"), "arith.fptosi": ("arith.extsi", "arith.sitofp")}


def shortened(node: Scalar) -> Scalar:
    match node:
        case Apply(widening, (Apply(cast, (value,)) as byte,)) if str(byte.type) == "i8" and str(node.type) in _WIDE:
            if widening in _INVERSES.get(cast, ()) and _is_clamped(value, *_RANGES[cast]):
                word = Apply("arith.fptosi", (value,), mlir.IntegerType.get_signless(32))
                is_float = str(node.type) == "f32"
                return Apply("arith.sitofp", (word,), node.type) if is_float else scalars.resized(word, node.type, True)
    return node


def _is_clamped(value: Scalar, least: int, most: int) -> bool:
    match value:
        case Apply("arith.minnumf", (Apply("arith.maxnumf", (_, Constant(low))), Constant(high))):
            return least <= low.value <= high.value <= most
    return False
