"""An encoding moves above the op that widens or broadcasts its operand."""

from __future__ import annotations

from functools import reduce

from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import build_linalg, graph, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.encoding import DispatchRegion, MatmulEncoding, SetEncoding
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Position, Read, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import bit_width
from iree_fusion_ext.rules.encodings import encoded_ops

# No target's tile is deeper than this, so a multiple of it is never padded.
_DEEPEST_TILE = 256
_KEEPS_ZERO = (
    "arith.ext",
    "arith.trunc",
    "arith.sitofp",
    "arith.uitofp",
    "arith.fpto",
    "arith.neg",
    "arith.bitcast",
    "arith.sh",
)


@rule("hoist-encodings", on=SetEncoding, stage="dispatch")
def bubble_up(op: SetEncoding) -> Plan | None:
    """set_encoding(dequantize(q, scale))  ->  dequantize(set_encoding(q), set_encoding(scale))"""
    producer = Structured.of(op.source)
    encoding = MatmulEncoding.of(op.result.type)
    if DispatchRegion.around(op.op) is None or producer is None or producer.op.block != op.op.block or encoding is None:
        return None
    nest = producer.nest
    if not nest.is_elementwise or not _grows(nest):
        return None
    require(
        len(nest.outputs) == 1 and graph.users(op.source) == [op.op], "other-users", "the plain result is needed too"
    )
    loops = encoded_ops.require_any_layout(nest)
    encoded_ops.require_no_broadcast_on_gpus([read for read in nest.reads if read.index], loops)
    summed = [loops[axis] for axis in encoding.summed_axes]
    harmful = [loop for loop in summed if _may_be_padded(loop) and not _is_zero_in_padding(nest, loop)]

    def build() -> list[Value]:
        return [encoded_ops.build_encoded(reduce(_zeroed_in_padding, harmful, nest), op.result.type, op.dims)]

    return Plan([op.op], build, f"moved an encoding above {producer.op.name}")


def _may_be_padded(loop: Loop) -> bool:
    return not isinstance(loop.size, int) or loop.size % _DEEPEST_TILE != 0


def _zeroed_in_padding(nest: Nest, loop: Loop) -> Nest:
    """The padding is summed too, and a zero point would make it count. A vector that is padded alike tells where it is.

    The vector counts from one. IREE would fold a splat into its encoding, padding and all.
    """
    i32 = mlir.IntegerType.get_signless(32)
    counting = Nest.elementwise([loop.size], lambda index: Apply("arith.index_cast", (Position(index[0] + 1),), i32))
    is_inside = scalars.compare("ne", Read(build_linalg.generic(counting)[0], (loop,)), scalars.number(0, i32))
    [value] = nest.values
    return nest.with_values([scalars.apply("arith.select", is_inside, value, scalars.number(0, value.type))])


def _grows(nest: Nest) -> bool:
    """Whether every operand is narrower than the result, or broadcast."""
    width = bit_width(nest.values[0].type)
    return bool(nest.reads) and all(
        bit_width(read.type) < width or len(read.index) < len(nest.loops) for read in nest.reads
    )


def _is_zero_in_padding(nest: Nest, loop: Loop) -> bool:
    """Operands that `loop` indexes are zero there; the others are anything."""
    zero: set[Scalar] = set()
    for node in scalars.walk(nest.values):
        known = [operand in zero for operand in node.operands]
        if not isinstance(node, Apply):
            holds = scalars.is_zero(node) or (isinstance(node, Read) and loop in node.index)
        elif node.name.startswith(("arith.mul", "arith.and")):
            # Zero times infinity is not zero, and dividing by the padding makes infinities.
            holds = any(known) and not any(
                inner.name == "arith.divf" or inner.name.startswith("math.")
                for inner in scalars.find(Apply, node.arguments)
            )
        elif node.name.startswith("arith.div"):
            holds = known[0] and not any(loop in read.index for read in scalars.find(Read, node.arguments[1:]))
        else:
            holds = (
                known[0]
                if node.name.startswith(_KEEPS_ZERO)
                else node.name.startswith(("arith.add", "arith.sub")) and all(known)
            )
        if holds:
            zero.add(node)
    return nest.values[0] in zero
