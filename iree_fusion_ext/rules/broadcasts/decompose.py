"""Broadcasts and transposes leave an op's indexing maps, so that reshapes can move through it."""

from __future__ import annotations

from dataclasses import replace

from iree_fusion_ext.engine.driver import is_forced, prefer_gain
from iree_fusion_ext.engine.rule import Gain, Plan, require, rule
from iree_fusion_ext.ir import arrange, build_linalg
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import loops_in
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import behind_reshapes, byte_count
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.propagate_reshapes import blocked_expand


@rule("decompose-broadcasts", on=Elementwise)
def decompose(op: Elementwise) -> Plan | None:
    """f(x, y[h])  ->  f(x, broadcast(y)), with identity maps throughout"""
    nest = op.nest
    written = loops_in(*nest.outputs[0].index)
    loops = (*written, *(loop for loop in nest.loops if loop not in written))
    if nest.only_moves_data or all(access.index == nest.loops for access in (*nest.reads, *nest.outputs)):  # type: ignore[attr-defined]
        return None
    if not is_forced():
        blocked = blocked_expand(op)
        source = None if blocked is None else Structured.of(behind_reshapes(blocked.source))
        if source is None or source.nest.is_elementwise:
            return None
        # The op joins its producer's dispatch, and the broadcasts take one of their own.
        saved = 0 if cost.will_be_in_a_kernel(source.nest) else 2 * byte_count(source.result)
        prefer_gain(
            Gain(dispatches=-0.5, bytes=saved), "not-worth-it", "the epilogue gains nothing from the merged shape"
        )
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
