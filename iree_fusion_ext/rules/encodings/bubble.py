"""An encoding moves above the op that widens or broadcasts its operand."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import graph, scalars
from iree_fusion_ext.ir.encoding import DispatchRegion, MatmulEncoding, SetEncoding
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar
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
    for axis in encoding.summed_axes:
        padded = not isinstance(loops[axis].size, int) or loops[axis].size % _DEEPEST_TILE != 0  # type: ignore[operator]
        require(
            not padded or _is_zero_in_padding(nest, loops[axis]),
            "padding-not-zero",
            "the op does not map zero to zero, so padding would be summed into the result",
        )

    return Plan(
        [op.op],
        lambda: [encoded_ops.build_encoded(nest, op.result.type, op.dims)],
        f"moved an encoding above {producer.op.name}",
    )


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
                each.name == "arith.divf" or each.name.startswith("math.")
                for each in scalars.find(Apply, node.arguments)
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
