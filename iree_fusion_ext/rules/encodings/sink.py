"""A contraction's result stays encoded through its epilogue, which IREE then runs on tiles still in registers."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import build_linalg, graph
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.encoding import DispatchRegion, MatmulEncoding, UnsetEncoding
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.rules.encodings import encoded_ops


@rule("hoist-encodings", on=Elementwise, stage="dispatch")
def encode_epilogue(epilogue: Elementwise) -> Plan | None:
    """add(unset_encoding(y), bias)  ->  unset_encoding(add(y, set_encoding(bias)))"""
    region = DispatchRegion.around(epilogue.op)
    op = next(filter(None, map(UnsetEncoding.of, epilogue.op.operands)), None)
    if region is None or op is None or op.op.block != epilogue.op.block or not MatmulEncoding.of(op.source.type):
        return None
    nest = epilogue.nest
    if not any(read.source == op.result for read in nest.reads):
        return None
    alone = graph.users(op.result) == [epilogue.op] and len(nest.outputs) == 1
    require(alone, "other-users", "the plain result is needed too")
    loops = encoded_ops.require_any_layout(nest)
    order, *more = {read.index: None for read in nest.reads if read.source == op.result}
    require(
        not more and set(order) == set(loops) and not nest.only_moves_data,
        "not-a-broadcast",
        "the epilogue broadcasts the contraction's result, or only moves it",
    )
    others = [read.source for read in nest.reads if read.index and read.source != op.result]
    require(
        not any(graph.defined_inside(other, region.op) for other in others),
        "needed-inside",
        "an operand of the epilogue is made in the dispatch, so its encoding could not leave",
    )
    encoded_ops.require_no_broadcast_on_gpus(nest.reads, loops)

    def build_both() -> list[Value]:
        in_order = Nest(nest.loops, (Output(nest.values[0], order),))
        encoded = mlir.RankedTensorType.get(op.result.type.shape, nest.values[0].type, op.source.type.encoding)
        plain = op.build_like(encoded_ops.build_encoded(in_order, encoded, op.dims, {op.result: op.source}))
        return [build_linalg.transpose_op(plain, [order.index(loop) for loop in loops])]

    return Plan([epilogue.op], build_both, f"kept a result encoded through {epilogue.op.name}")
