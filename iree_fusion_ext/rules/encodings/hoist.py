"""Encodings leave their dispatch, so that IREE can fuse them with their producer or run them ahead of time."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.encoding import DispatchRegion, SetEncoding
from iree_fusion_ext.ir.tensors import size_from
from iree_fusion_ext.rules import regions


@rule("hoist-encodings", on=SetEncoding, stage="dispatch")
def leave_the_region(op: SetEncoding) -> Plan | None:
    """region { matmul(set_encoding(x), w) }  ->  set_encoding(x), region { matmul }"""
    # Outside, the encoding of a scalar would be a dispatch that does nothing.
    if DispatchRegion.around(op.op) is None or op.source.type.rank == 0:
        return None
    require(
        not str(op.result.type.encoding).startswith("#iree_encoding.padding"),
        "pads-in-place",
        "a padding encoding costs nothing in the dispatch that stores the tensor, and a copy outside it",
    )
    return regions.hoist_out(op.op)


@rule("hoist-encodings", on=SetEncoding, stage="dispatch")
def share_encoding(op: SetEncoding) -> Plan | None:
    """set_encoding(x), set_encoding(x)  ->  one, when the encodings are equal"""
    if DispatchRegion.around(op.op) is not None:
        return None
    twins = (SetEncoding.match(user) for user in graph.users(op.source) if user != op.op and user.block == op.op.block)
    twin = next(
        (twin for twin in twins if twin and twin.result.type == op.result.type and _sizes(twin) == _sizes(op)), None
    )
    if twin is None:
        return None
    both = graph.in_order([op.op, twin.op])
    return Plan(both, lambda: [graph.clone(both[0], {}).result] * 2, "shared an encoding", at=both[0], members=2)


def _sizes(op: SetEncoding) -> list[object]:
    return [size_from(dim) for dim in op.dims]


@rule("hoist-encodings", on=DispatchRegion, stage="dispatch")
def drop_dead_results(region: DispatchRegion) -> Plan | None:
    """a, unused = region { ... }  ->  a = region { ... }"""
    return regions.without_dead_results(region)
