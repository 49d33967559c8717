"""`fuse-extremes`: the range of a tensor, which dynamic quantization needs, is found by the kernel that stores it."""

from __future__ import annotations

from dataclasses import replace

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.fusion.kernels import check_op
from iree_fusion_ext.ir import build_linalg, constants
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import WholeExtreme
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.ir.scalars import Constant, Read
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import behind_reshapes, users_behind_reshapes
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.form_kernels import kernel_ending_in
from iree_fusion_ext.schedule.schedule import MAX_WORKGROUPS


@rule("fuse-extremes", on=WholeExtreme, stage="schedule")
def find_while_storing(op: WholeExtreme) -> Plan | None:
    """y = f(x), min(y), max(y)  ->  one kernel for y and each workgroup's extremes, then the extremes of those"""
    backend, producer = cost.backend(), Structured.of(behind_reshapes(op.data.source))
    if backend is None or cost.current().is_gpu or producer is None or len(producer.op.results) != 1:
        return None
    if constants.splat_of(producer.result) is not None or not _can_move(op, producer):
        return None
    users = list(dict.fromkeys(users_behind_reshapes(producer.result)))
    others = (WholeExtreme.match(user) for user in users if user != op.op)
    group = [op, *(other for other in others if other and _can_move(other, producer))]
    if len(group) != 2:  # One alone, as in a softmax, shares a kernel with what uses it.
        return None
    check_op(producer, backend)
    plan = kernel_ending_in(producer, backend, extremes=[extreme.combiner for extreme in group])

    def build_all() -> list[Value | None]:
        stored, *parts = plan.build()
        return [stored, *map(_over_the_parts, group, parts)]

    return replace(plan, replaces=[producer.op, *(extreme.op for extreme in group)], build=build_all, at=producer.op)


def _can_move(op: WholeExtreme, producer: Structured) -> bool:
    is_of_it = behind_reshapes(op.data.source) == producer.result and op.op.block == producer.op.block
    return is_of_it and isinstance(constants.splat_of(op.output.init), Constant)


def _over_the_parts(op: WholeExtreme, parts: Value) -> Value:
    part, start = Loop(MAX_WORKGROUPS, reduction=True), constants.splat_of(op.output.init)
    assert start is not None
    loops = (*op.nest.parallel_loops, part)
    return build_linalg.reduced(op.combiner, start, Read(parts, (part,)), op.output.index, loops).source
