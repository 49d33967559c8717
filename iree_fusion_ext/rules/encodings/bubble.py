"""An encoding moves above the op that widens or broadcasts its operand."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import arrange, build, build_linalg, graph, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.encoding import DispatchRegion, MatmulEncoding, SetEncoding, set_encoding
from iree_fusion_ext.ir.expr import Loop, loops_in
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Apply, Position, Read, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import bit_width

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
    loops = tuple(loops_in(*nest.outputs[0].index))
    simple = len(loops) == len(nest.loops) == op.source.type.rank and all(map(arrange.reads_whole_axes, nest.reads))
    require(
        simple and not any(0 in read.index for read in nest.reads),
        "not-a-broadcast",
        "an operand is not indexed by plain loops",
    )
    nodes = scalars.walk(nest.values)
    looks_up = any(
        isinstance(node, Position) or (isinstance(node, Apply) and node.name == "tensor.extract") for node in nodes
    )
    require(not looks_up, "uses-position", "the op depends on where an element is, which the encoding changes")
    require(
        not any(_divides_by_data(node) for node in nodes),
        "divides-by-padding",
        "the op would divide an integer by the zeros of the padding",
    )
    for axis in encoding.summed_axes:
        padded = not isinstance(loops[axis].size, int) or loops[axis].size % _DEEPEST_TILE != 0  # type: ignore[operator]
        require(
            not padded or _is_zero_in_padding(nest, loops[axis]),
            "padding-not-zero",
            "the op does not map zero to zero, so padding would be summed into the result",
        )

    def build_encoded() -> list[Value]:
        # A scalar has no axes to lay out.
        encoded = {
            read: Read(set_encoding(read.source, encoding.through(read.index, loops), op.dims), read.index)
            for read in nest.reads
            if read.index
        }
        sizes = [
            build.index_value(loop.size) for loop, size in zip(loops, op.result.type.shape, strict=True) if size < 0
        ]
        init = build.create("tensor.empty", sizes, [op.result.type]).result
        return build_linalg.generic(Nest(loops, (Output(nest.with_reads(encoded).values[0], loops, init),)))

    return Plan([op.op], build_encoded, f"moved an encoding above {producer.op.name}")


def _grows(nest: Nest) -> bool:
    """Whether every operand is narrower than the result, or broadcast."""
    width = bit_width(nest.values[0].type)
    return bool(nest.reads) and all(
        bit_width(read.type) < width or len(read.index) < len(nest.loops) for read in nest.reads
    )


def _divides_by_data(node: Scalar) -> bool:
    return scalars.can_trap(node) and any(read.index for read in scalars.find(Read, node.operands[1:]))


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
