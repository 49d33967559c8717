"""Four-bit integers, stored two to a byte. A kernel holds each in the low bits of an i32, and ignores the rest."""

from __future__ import annotations

import numpy as np

from iree_fusion_ext.ir.bindings import Type, mlir
from iree_fusion_ext.ir.scalars import Apply, Constant, Scalar, apply, number, resized
from iree_fusion_ext.target.instructions import LOOK_UP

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


def looked_up(node: Scalar) -> Scalar:
    """Widens to f32, less any constant zero point, with one look-up in a register of sixteen floats."""
    if not isinstance(node, Apply) or not isinstance(node.type, mlir.F32Type):
        return node
    match node:
        case Apply("arith.sitofp", (Apply("arith.andi", (held, mask)),)) if mask == number(15, word()):
            return _table(held, np.arange(16))
        case Apply("arith.sitofp", (Apply("arith.shrsi", (Apply("arith.shli", (held, up)), down)),)):
            return _table(held, (np.arange(16) ^ 8) - 8) if up == down == number(28, word()) else node
        case Apply("arith.subf", (Apply(name, (held,)) as table, Constant(zero))) if name == LOOK_UP.name:
            return _table(held, np.asarray(dict(table.attributes)["values"]) - np.float32(zero.value))
    return node


def _table(held: Scalar, values: np.ndarray) -> Apply:
    floats = mlir.VectorType.get([16], mlir.F32Type.get())
    attribute = mlir.DenseElementsAttr.get(values.astype(np.float32), type=floats)
    return Apply(LOOK_UP.name, (held,), floats.element_type, (("values", attribute),))


def interleaved(array: np.ndarray) -> np.ndarray:
    """Of every sixteen, the even ones first. A load that repeats the two words then gives each lane its own."""
    return array.reshape(-1, 8, 2).swapaxes(1, 2).reshape(-1)


def packed(array: np.ndarray) -> np.ndarray:
    pairs = np.pad(array, (0, array.size % 2)).reshape(-1, 2)
    return (pairs[:, 0] & 15) | (pairs[:, 1] << 4)
