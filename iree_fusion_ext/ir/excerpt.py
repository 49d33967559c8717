"""Copies a few ops of a model into a function of their own, as a small reproducer."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.ir import build, constants, graph, stand_ins
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.tensors import element_count, is_tensor

_MAX_COPIED_ELEMENTS = 4096


def excerpt(ops: Sequence[Operation], depth: int) -> str:
    """`ops` and `depth` levels of their producers. What is further back, and large weights, become arguments."""
    module = mlir.Module.create()
    with mlir.InsertionPoint(module.body):
        no_type = mlir.TypeAttr.get(mlir.FunctionType.get([], []))
        function = build.create("func.func", [], [], 1, sym_name=mlir.StringAttr.get("main"), function_type=no_type)
    block = function.regions[0].blocks.append()
    copies: dict[Value, Value] = {}

    def copy(op: Operation, levels: int) -> None:
        for value in graph.needs(op):
            provide(value, levels)
        graph.clone(op, copies)

    def provide(value: Value, levels: int) -> Value:
        op = graph.producer(value)
        if value in copies:
            pass
        elif op is not None and op.name == "hal.buffer_view.dim":
            tensor = next(user.result for user in graph.users(op.operands[0]) if user.name == "hal.tensor.import")
            copies[value] = build.create(
                "tensor.dim", [provide(tensor, 0), build.index_value(op.attributes["index"].value)], [value.type]
            ).result
        elif op is not None and graph.is_pure(op) and not _is_weight(op) and (levels > 0 or _is_trivial(value, op)):
            copy(op, levels - 1)
        else:
            copies[value] = block.add_argument(value.type, value.location)
        return copies[value]

    with mlir.InsertionPoint(block):
        for op in graph.in_order(ops):
            copy(op, depth)
        results = [copies[result] for op in ops for result in op.results]
        build.create("func.return", results, [])
    kind = mlir.FunctionType.get([argument.type for argument in block.arguments], [result.type for result in results])
    function.attributes["function_type"] = mlir.TypeAttr.get(kind)
    return str(module)


def _is_weight(op: Operation) -> bool:
    large = op.name == "arith.constant" and is_tensor(op.result) and element_count(op.result) > _MAX_COPIED_ELEMENTS
    return op.name in ("util.global.load", "flow.tensor.constant", stand_ins.OF_LAYER) or (
        large and constants.splat_of(op.result) is None
    )


def _is_trivial(value: Value, op: Operation) -> bool:
    return not is_tensor(value) or op.name in ("arith.constant", "tensor.empty", "linalg.fill")
