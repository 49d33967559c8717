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
    # By way of the top bits, since LLVM then folds the cast that follows, signed or not, into the second shift.
    up = code.let(f"arith.constant dense<{[28 - lane % 8 * 4 for lane in range(lanes)]}> : {kind}")
    raised = code.let(f"arith.shli {repeated}, {up} : {kind}")
    return code.let(f"arith.shrsi {raised}, {code.let(f'arith.constant dense<28> : {kind}')} : {kind}")


def load_interleaved(code: Code, name: str, memref: str, address: Expr) -> str:
    kind = "vector<16xi32>"
    raw = code.let(f"vector.load {name}[{code.index(code.quotient(address, 2))}] : {memref}, vector<8xi8>")
    pair = code.let(f"vector.bitcast {raw} : vector<8xi8> to vector<1xi64>")
    repeated = code.let(f"vector.broadcast {pair} : vector<1xi64> to vector<8xi64>")
    words = code.let(f"vector.bitcast {repeated} : vector<8xi64> to {kind}")
    shifts = code.let(f"arith.constant dense<{[lane // 2 * 4 for lane in range(16)]}> : {kind}")
    return code.let(f"arith.shrui {words}, {shifts} : {kind}")


def look_up(code: Code, table: str, held: str, lanes: int) -> str:
    """The instruction ignores the junk. It takes a whole register, so a shorter vector is repeated to fill one."""
    floats, words, short = "vector<16xf32>", "vector<16xi32>", f"vector<{lanes}xi32>"
    if lanes < 16:
        held = code.let(f"vector.shuffle {held}, {held} {[lane % lanes for lane in range(16)]} : {short}, {short}")
    operands = f"({code.let(f'arith.constant {table}')}, {held}) : ({floats}, {words}) -> {floats}"
    found = code.let(f'llvm.call_intrinsic "llvm.x86.avx512.permvar.sf.512"{operands}')
    if lanes < 16:
        return code.let(f"vector.shuffle {found}, {found} {list(range(lanes))} : {floats}, {floats}")
    return found


def load_each(code: Code, name: str, memref: str, addresses: Sequence[Expr]) -> str:
    def one(at: Expr) -> str:
        byte = code.let(f"memref.load {name}[{code.index(code.quotient(at, 2))}] : {memref}")
        shift = code.let(f"arith.index_cast {code.index(code.binary('remui', at, 2) * 4)} : index to i32")
        return code.let(f"arith.shrui {code.let(f'arith.extui {byte} : i8 to i32')}, {shift} : i32")

    return code.let(f"vector.from_elements {', '.join(map(one, addresses))} : vector<{len(addresses)}xi32>")
