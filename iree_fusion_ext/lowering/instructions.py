"""Emits the intrinsics that a row of `target/instructions.py` lists for a dot product."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.lowering.builder import Builder
from iree_fusion_ext.lowering.program import Kind, Register
from iree_fusion_ext.target.instructions import Call, Immediate, Instruction, Operand


def applied(code: Builder, instruction: Instruction, operands: Sequence[Register]) -> Register:
    """The result has as many lanes as the first operand."""

    def register_of(element: str) -> Kind:
        return Kind(element, instruction.lanes * 32 // int(element.lstrip("bfi")))

    def value(term: Call | Operand | Immediate) -> Register:
        kind = register_of(term.element)
        match term:
            case Immediate():
                return code.constant(term.value, kind if term.fills_a_register else Kind(term.element))
            case Operand(number, _, widened_from):
                whole = code.resized(operands[number], instruction.lanes)
                if widened_from is not None:
                    return code.op(widened_from.cast, kind, code.op("split", kind.of(widened_from.element), whole))
                return (
                    whole
                    if whole.kind == kind
                    else code.op("split" if kind.element == "bf16" else "bitcast", kind, whole)
                )
            case Call(name, _, arguments) if not name.startswith("llvm."):
                return code.op(name, kind, *map(value, arguments))
        return code.op("call", kind, *map(value, term.arguments), attribute=term.name)

    return code.resized(value(instruction.call), operands[0].kind.lanes)


def from_one_lane(code: Builder, repeated: Register) -> Register:
    """The same vector of words, in a form that LLVM cannot turn into a load to every lane."""
    kind = repeated.kind
    alone = code.from_elements([code.extract(repeated, 0), *[code.constant(0, Kind(kind.element))] * (kind.lanes - 1)])
    hidden = code.op("arith.bitcast", kind, code.apply("fence", code.op("arith.bitcast", kind.of("f32"), alone)))
    return code.shuffle(hidden, hidden, [0] * kind.lanes)
