"""`decompose-broadcasts`: takes broadcasts out of an op's indexing maps, so that a reshape can move through the op."""

from __future__ import annotations

from dataclasses import replace

from iree_fusion_ext.engine.driver import is_forced, prefer
from iree_fusion_ext.engine.rule import Gain, Plan, require, rule
from iree_fusion_ext.ir import arrange, build_linalg
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import loops_in
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Outer, Position, Read
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import behind_reshapes, byte_count
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.propagate_reshapes import blocked_expand, reads_that_block


@rule("decompose-broadcasts", on=Elementwise)
def look_up_broadcasts(op: Elementwise) -> Plan | None:
    """f(expand(x @ w), y[n])  ->  f(expand(x @ w), look_up(y, n)), so that the expand can move below f

    IREE would fold an explicit broadcast back into the op's maps, and then part the op from the product again.
    """
    blocked = blocked_expand(op)
    source = None if blocked is None else Structured.of(behind_reshapes(blocked.source))
    if source is None or source.nest.is_elementwise or not (partial := reads_that_block(op)):
        return None
    saved = 0 if cost.will_be_in_a_kernel(source.nest) else 2 * byte_count(source.result)
    prefer(saved, "not-worth-it", "our kernels read through the reshape anyway")
    nest = op.nest.with_reads(
        {read: Apply("tensor.extract", (Outer(read.source), *map(Position, read.index)), read.type) for read in partial}
    )
    summary = "made a broadcast a look-up, so that the op can join the product before it"
    return Plan([op.op], lambda: build_linalg.generic(nest), summary, gain=Gain(dispatches=1, bytes=saved))


@rule("decompose-broadcasts", on=Elementwise)
def decompose(op: Elementwise) -> Plan | None:
    """f(x, y[h])  ->  f(x, broadcast(y)), with identity maps throughout. It only applies when it is forced."""
    if not is_forced():
        return None
    nest = op.nest
    written = loops_in(*nest.outputs[0].index)
    loops = (*written, *(loop for loop in nest.loops if loop not in written))
    if nest.only_moves_data or all(access.index == nest.loops for access in (*nest.reads, *nest.outputs)):  # type: ignore[attr-defined]
        return None
    require(
        all(map(arrange.reads_whole_axes, nest.reads)),
        "not-a-broadcast",
        "an operand is read through a window, a stride or a diagonal",
    )

    def build() -> list[Value]:
        explicit = nest.with_reads({read: Read(arrange.broadcast_to(read, loops), loops) for read in nest.reads})
        results = build_linalg.generic(Nest(loops, tuple(replace(output, index=loops) for output in explicit.outputs)))
        return [
            arrange.unmerged(result, [[loop] for loop in loops], output)
            for result, output in zip(results, nest.outputs, strict=True)
        ]

    return Plan([op.op], build, "made an op's broadcasts and transposes explicit")
