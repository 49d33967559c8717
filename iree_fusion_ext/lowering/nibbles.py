"""Loads four-bit integers. Each lands in the low bits of an i32, whose other bits are undefined."""

from __future__ import annotations

from iree_fusion_ext.ir.expr import Expr, terms
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.lowering.builder import Builder
from iree_fusion_ext.lowering.program import Kind, Register


def load(code: Builder, buffer: Buffer, address: Expr) -> Register:
    byte = code.load(buffer, Kind("i8"), code.let("byte", "div", address, 2))
    shift = code.op("cast", Kind("i32"), code.let("half", "mod", address, 2) * 4)
    return code.apply("arith.shrui", code.op("arith.extui", Kind("i32"), byte), shift)


def load_vector(code: Builder, buffer: Buffer, address: Expr, lanes: int, is_full: bool) -> Register | None:
    """None unless the nibbles lie in whole words."""
    is_aligned = is_full and lanes % 8 == 0 and all(coefficient % 2 == 0 for _, coefficient in terms(address))
    if not (buffer.is_interleaved or is_aligned):
        return None
    kind, raw = Kind("i32", lanes), code.load(buffer, Kind("i8", lanes // 2), code.let("byte", "div", address, 2))
    if buffer.is_interleaved:
        words = code.op("bitcast", kind, code.broadcast(code.op("bitcast", Kind("i64"), raw), lanes // 2))
        shifts = code.op("constant", kind, attribute=tuple(lane // 2 * 4 for lane in range(lanes)))
        return code.apply("arith.shrui", words, shifts)
    words = code.op("bitcast", Kind("i32", lanes // 8), raw)
    repeated = (
        code.broadcast(words, 8) if lanes == 8 else code.shuffle(words, words, (lane // 8 for lane in range(lanes)))
    )
    # By way of the top bits, since LLVM then folds the cast that follows, signed or not, into the second shift.
    up = code.op("constant", kind, attribute=tuple(28 - lane % 8 * 4 for lane in range(lanes)))
    return code.apply("arith.shrsi", code.apply("arith.shli", repeated, up), code.constant(28, kind))
