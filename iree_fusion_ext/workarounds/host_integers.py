"""IREE's virtual machine keeps an i8 or an i16 in 32 bits, and takes it for unsigned in every op but an extension."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Module, Operation, Type, mlir
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.scalars import Apply, Scalar
from iree_fusion_ext.workarounds.scalar_ops import as_node, is_on_the_host, replace_with

_SIGNED = tuple(f"arith.{name}si" for name in ("div", "ceildiv", "floordiv", "rem", "min", "max", "shr"))


@legalization
def widen_narrow_integers_on_the_host(module: Module) -> Changes:
    for op in all_ops(module):
        if _reads_a_sign(op) and _is_narrow(op.operands[0].type) and is_on_the_host(op):
            yield op, "the host would take its operands for unsigned"
            with op.context, op.location:
                node, result = as_node(op), op.result.type
                operands = tuple(map(_with_its_sign, node.arguments))
                wide = Apply(node.name, operands, operands[0].type if _is_narrow(result) else result, node.attributes)
                replace_with(op, scalars.resized(wide, result, is_signed=True) if _is_narrow(result) else wide)


def _reads_a_sign(op: Operation) -> bool:
    if op.name == "arith.cmpi":
        return scalars.PREDICATES[op.attributes["predicate"].value].startswith("s")
    return op.name in (*_SIGNED, "arith.index_cast")


def _is_narrow(kind: Type) -> bool:
    return isinstance(kind, mlir.IntegerType) and kind.width in (8, 16)


def _with_its_sign(node: Scalar) -> Scalar:
    """By two shifts, since MLIR would fold an extension back into the op."""
    word = mlir.IntegerType.get_signless(32)
    spare = scalars.number(word.width - node.type.width, word)
    return scalars.apply("arith.shrsi", scalars.apply("arith.shli", scalars.resized(node, word, False), spare), spare)
