"""Running an elementwise op on encoded tensors, whose elements are reordered and padded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.ir import arrange, build, build_linalg, scalars
from iree_fusion_ext.ir.bindings import Type, Value
from iree_fusion_ext.ir.encoding import MatmulEncoding, set_encoding
from iree_fusion_ext.ir.expr import Loop, loops_in
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Position, Read, Scalar
from iree_fusion_ext.rules import cost


def require_any_layout(nest: Nest) -> tuple[Loop, ...]:
    """Refuses an op that the order of elements or their padding would upset. Gives the loops of its result."""
    loops = tuple(loops_in(*nest.outputs[0].index))
    simple = len(loops) == len(nest.loops) == len(nest.outputs[0].index) and all(
        map(arrange.reads_whole_axes, nest.reads)
    )
    require(
        simple and not any(0 in read.index for read in nest.reads),
        "not-a-broadcast",
        "an operand is not indexed by plain loops",
    )
    nodes = scalars.walk(nest.values)
    looks_up = any(isinstance(node, Position) or scalars.is_look_up(node) for node in nodes)
    require(not looks_up, "uses-position", "the op depends on where an element is, which the encoding changes")
    require(
        not any(_divides_by_data(node) for node in nodes),
        "divides-by-padding",
        "the op would divide an integer by the zeros of the padding",
    )
    return loops


def require_no_broadcast_on_gpus(reads: Sequence[Read], loops: Sequence[Loop]) -> None:
    require(
        not cost.current().is_gpu or all(set(read.index) == set(loops) for read in reads),
        "broadcast-on-gpus",
        "IREE cannot broadcast an operand into the layout of a matrix instruction",
    )


def _divides_by_data(node: Scalar) -> bool:
    return scalars.can_trap(node) and any(read.index for read in scalars.find(Read, node.operands[1:]))


def build_encoded(
    nest: Nest, result: Type, dims: Sequence[Value], ready: Mapping[Value, Value] = MappingProxyType({})
) -> Value:
    """`nest` with a result of that encoded type. Operands are encoded to match, or taken from `ready`."""
    loops, encoding = tuple(loops_in(*nest.outputs[0].index)), MatmulEncoding.of(result)
    assert encoding is not None

    def encoded(read: Read) -> Value:
        if read.source in ready:
            return ready[read.source]
        return set_encoding(read.source, encoding.through(read.index, loops), dims)

    # A scalar has no axes to lay out.
    reads = {read: Read(encoded(read), read.index) for read in nest.reads if read.index}
    sizes = [build.index_value(loop.size) for loop, size in zip(loops, result.shape, strict=True) if size < 0]
    init = build.create("tensor.empty", sizes, [result]).result
    return build_linalg.generic(Nest(loops, (Output(nest.with_reads(reads).values[0], loops, init),)))[0]
