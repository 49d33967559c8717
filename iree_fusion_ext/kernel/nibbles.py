"""Four-bit integers, two to a byte. In a kernel each sits in the low bits of an i32, with junk above."""

from __future__ import annotations

import numpy as np

from iree_fusion_ext.ir.bindings import Type, mlir
from iree_fusion_ext.ir.scalars import Apply, Scalar, apply, number, resized

SIGNED_CASTS = ("arith.extsi", "arith.sitofp")
CASTS = (*SIGNED_CASTS, "arith.extui", "arith.uitofp")


def is_nibble(element: Type) -> bool:
    return isinstance(element, mlir.IntegerType) and element.width == 4


def word() -> Type:
    return mlir.IntegerType.get_signless(32)


def widened(cast: Apply) -> Scalar:
    """One of `CASTS`, for an operand that has become an i32."""
    [held] = cast.arguments
    if cast.name in SIGNED_CASTS:
        value = apply("arith.shrsi", apply("arith.shli", held, number(28, word())), number(28, word()))
    else:
        value = apply("arith.andi", held, number(15, word()))
    if not isinstance(cast.type, mlir.IntegerType):
        return Apply("arith.sitofp", (value,), cast.type)
    return resized(value, cast.type, is_signed=True)


def packed(array: np.ndarray) -> np.ndarray:
    pairs = np.pad(array, (0, array.size % 2)).reshape(-1, 2)
    return (pairs[:, 0] & 15) | (pairs[:, 1] << 4)
