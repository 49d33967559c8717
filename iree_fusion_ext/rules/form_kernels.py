"""`form-kernels`: on CPUs, ops are grouped into dispatches whose loops are already tiled and vectorized."""

from __future__ import annotations

from dataclasses import replace

from iree_fusion_ext.engine.driver import considering, prefer
from iree_fusion_ext.engine.rule import Plan, Refusal, require, rule
from iree_fusion_ext.ir import constants, graph
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Pad, Reshape, Slice, View, element_count
from iree_fusion_ext.kernels import support
from iree_fusion_ext.kernels.dispatch import dispatch
from iree_fusion_ext.kernels.group import group_behind
from iree_fusion_ext.kernels.kernel import Boundary
from iree_fusion_ext.rules import cost


@rule("form-kernels", on=Structured, stage="schedule")
def form_kernel(
    root: Structured, *, vectors: int | None = None, workgroup_cycles: int | None = None, cache_bytes: int | None = None
) -> Plan | None:
    """relu(x @ W + b)  ->  one dispatch that keeps a tile of the result in registers"""
    if cost.current().machine is None or constants.splat_of(root.result) is not None:
        return None
    obstacle = support.obstacle(root.nest)
    require(obstacle is None, "left-to-iree", f"IREE schedules this op: {obstacle}")
    return kernel_ending_in(root, vectors=vectors, workgroup_cycles=workgroup_cycles, cache_bytes=cache_bytes)


@rule("form-kernels", on=Pad, stage="schedule")
def form_padding_kernel(root: Pad) -> Plan | None:
    """pad(x)  ->  one dispatch, in place of a fill and a copy"""
    return (
        kernel_ending_in(root)
        if cost.current().machine and support.is_storable(root.result.type.element_type)
        else None
    )


@rule("form-kernels", on=Slice, stage="schedule")
def form_slice_kernel(root: Slice) -> Plan | None:
    """return slices of (x @ W)  ->  each is computed into its own result, and none is copied"""
    source = Structured.of(root.source)
    if cost.current().machine is None or source is None or support.obstacle(source.nest):
        return None
    parts = [Slice.match(user) for user in graph.users(root.source)]
    returned = [
        part for part in parts if part and all(user.name.startswith("hal.") for user in graph.users(part.result))
    ]
    if len(returned) < len(parts) or sum(element_count(part.result) for part in returned) > element_count(root.source):
        return None
    return kernel_ending_in(root)


def kernel_ending_in(root: View, **tuning: int | None) -> Plan:
    machine = cost.current().machine
    assert machine is not None
    machine = replace(machine, **{name: value for name, value in tuning.items() if value})
    prefer(not constants.is_constant(root.result), "constant-result", "the op is computed ahead of time")
    # With kernels in it, IREE moves such a loop into an initializer, and can then fail to schedule that.
    require(not constants.in_constant_loop(root.op), "left-to-iree", "IREE schedules this op: its loop is constant")
    try:
        group = group_behind(root.op, machine)
    except Boundary as boundary:
        raise Refusal(boundary.code, boundary.reason) from None
    for op, refusal in group.left_out:
        with considering(op):
            raise Refusal(refusal.code, refusal.reason, legal=True)
    summary = f"made one kernel of {len(group.members)} ops"
    return Plan(
        [root.op],
        lambda: dispatch(group.kernel, root.op, machine),
        summary,
        members=len(group.members),
        absorbs=[op for op in reversed(group.members) if op.name not in Reshape.ROOTS],
    )
