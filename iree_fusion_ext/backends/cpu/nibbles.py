"""Loads of four-bit integers. Each lands in the low bits of an i32, with junk above."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.backends.cpu.code import Code
from iree_fusion_ext.ir.expr import Expr, terms


def is_aligned(address: Expr, lanes: int) -> bool:
    return lanes % 8 == 0 and all(coefficient % 2 == 0 for _, coefficient in terms(address))


def load_vector(code: Code, name: str, memref: str, address: Expr, lanes: int) -> str:
    kind, words = f"vector<{lanes}xi32>", f"vector<{lanes // 8}xi32>"
    raw = code.let(f"vector.load {name}[{code.index(code.quotient(address, 2))}] : {memref}, vector<{lanes // 2}xi8>")
    whole = code.let(f"vector.bitcast {raw} : vector<{lanes // 2}xi8> to {words}")
    repeated = code.let(f"vector.shuffle {whole}, {whole} {[lane // 8 for lane in range(lanes)]} : {words}, {words}")
    shifts = code.let(f"arith.constant dense<{[lane % 8 * 4 for lane in range(lanes)]}> : {kind}")
    return code.let(f"arith.shrui {repeated}, {shifts} : {kind}")


def load_each(code: Code, name: str, memref: str, addresses: Sequence[Expr]) -> str:
    def one(at: Expr) -> str:
        byte = code.let(f"memref.load {name}[{code.index(code.quotient(at, 2))}] : {memref}")
        shift = code.let(f"arith.index_cast {code.index(code.binary('remui', at, 2) * 4)} : index to i32")
        return code.let(f"arith.shrui {code.let(f'arith.extui {byte} : i8 to i32')}, {shift} : i32")

    return code.let(f"vector.from_elements {', '.join(map(one, addresses))} : vector<{len(addresses)}xi32>")
