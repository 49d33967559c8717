"""Four-bit integers, two to a byte. In a kernel each sits in the low bits of an i32, with junk above."""

from __future__ import annotations

import numpy as np

from iree_fusion_ext.ir.bindings import Type, mlir
from iree_fusion_ext.ir.expr import Expr, terms
from iree_fusion_ext.ir.scalars import Apply, Scalar, apply, number
from iree_fusion_ext.kernels.code import Code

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
    return (
        value
        if cast.type.width == 32
        else Apply("arith.trunci" if cast.type.width < 32 else "arith.extsi", (value,), cast.type)
    )


def packed(array: np.ndarray) -> np.ndarray:
    pairs = np.pad(array, (0, array.size % 2)).reshape(-1, 2)
    return (pairs[:, 0] & 15) | (pairs[:, 1] << 4)


def load(code: Code, name: str, memref: str, address: Expr, step: Expr, lanes: int) -> str:
    kind = f"vector<{lanes}xi32>"
    if step == 1 and lanes % 8 == 0 and all(coefficient % 2 == 0 for _, coefficient in terms(address)):
        words = f"vector<{lanes // 8}xi32>"
        raw = code.let(
            f"vector.load {name}[{code.index(code.quotient(address, 2))}] : {memref}, vector<{lanes // 2}xi8>"
        )
        whole = code.let(f"vector.bitcast {raw} : vector<{lanes // 2}xi8> to {words}")
        repeated = code.let(
            f"vector.shuffle {whole}, {whole} {[lane // 8 for lane in range(lanes)]} : {words}, {words}"
        )
        shifts = code.let(f"arith.constant dense<{[lane % 8 * 4 for lane in range(lanes)]}> : {kind}")
        return code.let(f"arith.shrui {repeated}, {shifts} : {kind}")

    def one(at: Expr) -> str:
        byte = code.let(f"memref.load {name}[{code.index(code.quotient(at, 2))}] : {memref}")
        shift = code.let(f"arith.index_cast {code.index(code.remainder(at, 2) * 4)} : index to i32")
        return code.let(f"arith.shrui {code.let(f'arith.extui {byte} : i8 to i32')}, {shift} : i32")

    return code.let(f"vector.from_elements {', '.join(one(address + step * lane) for lane in range(lanes))} : {kind}")
