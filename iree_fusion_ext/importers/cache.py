"""Keeps a language model's keys and values in the caller's buffers, so that a step reads them and appends.

A cache is an input that is joined with new rows and returned. It becomes a buffer with room to spare, of which a new
input gives the rows in use. The result is dropped.
"""

from __future__ import annotations

import onnx_ir as ir

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.importers import own_operators
from iree_fusion_ext.importers.expanding import fresh_names, replace
from iree_fusion_ext.importers.ops import Ops, Value, rank
from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.bindings import Module, mlir
from iree_fusion_ext.ir.module import ops_named

IN_PLACE = "iree_fusion.cache_in_place"
"""In a model's `meta`, it tells the expansions what is to come."""
LENGTH = "past_sequence_length"
CAPACITY = "cache_capacity"


def keep_in_place(model: ir.Model) -> list[int]:
    """Gives the numbers of the inputs that are caches. The last outputs are then their new contents, in order."""
    graph, names = model.graph, fresh_names(model)
    joins = {result: join for result in graph.outputs if (join := _join_behind(result)) is not None}
    if not joins:
        raise UsageError(
            "--cache-in-place needs an input that is joined with new rows and returned; the model has none"
        )
    if any(each.name == LENGTH for each in graph.inputs):
        raise UsageError(f"--cache-in-place adds an input {LENGTH}, which the model has already")
    length = ir.val(LENGTH, ir.DataType.INT64, [])
    graph.inputs.append(length)
    numbers = []
    for result, join in joins.items():
        past, axis = join.inputs[0], join.attributes["axis"].value % rank(result)
        buffer = ir.val(past.name, past.dtype, [*past.shape[:axis], CAPACITY, *past.shape[axis + 1 :]])
        numbers.append(graph.inputs.index(past))
        graph.inputs[numbers[-1]] = buffer
        graph.outputs.remove(result)

        op = Ops(model, join, names)
        past.replace_all_uses_with(own_operators.window(op, buffer, axis, 0, op.Unsqueeze(length, [0])))
        graph.insert_before(graph[0], op.nodes)

        op = Ops(model, join, names)
        whole = own_operators.updated(op, buffer, axis, length, join.inputs[1], f"the cache has no room after {LENGTH}")
        total = op.plus(op.Unsqueeze(length, [0]), op.size(join.inputs[1], axis))
        replace(op, [own_operators.window(op, whole, axis, 0, total)])
        graph.outputs.append(whole)
    return numbers


def _join_behind(result: Value) -> ir.Node | None:
    node = result.producer()
    while node is not None and node.op_type == "Identity":
        node = node.inputs[0].producer()
    if node is None or node.op_type != "Concat" or len(node.inputs) != 2 or not node.inputs[0].is_graph_input():
        return None
    past, axis = node.inputs[0], node.attributes["axis"].value
    is_joined_once = sum(user.op_type == "Concat" for user, _ in past.uses()) == 1
    return node if is_joined_once and not isinstance(past.shape[axis], int) and not past.is_graph_output() else None


def overwrite_inputs(module: Module, numbers: list[int]) -> None:
    """Says it as Torch programs do: the inputs are mutable tensors, which the last results are stored into."""
    function = ops_named(module, "func.func")[0]
    block = function.regions[0].blocks[0]
    end = block.operations[len(block.operations) - 1].operation
    kept = list(end.operands)[: -len(numbers)]
    with module.context, function.location:
        for number, contents in zip(numbers, list(end.operands)[len(kept) :], strict=True):
            argument = block.arguments[number]
            with mlir.InsertionPoint.at_block_begin(block):
                value = build.create("torch.copy.to_vtensor", [argument], [argument.type]).result
            argument.replace_all_uses_except(value, value.owner.operation)
            argument.set_type(mlir.Type.parse(str(argument.type).replace("vtensor", "tensor")))
            with mlir.InsertionPoint(end):
                build.create("torch.overwrite.tensor.contents", [contents, argument], [])
        with mlir.InsertionPoint(end):
            build.create("func.return", kept, [])
        end.erase()
        kind = mlir.FunctionType.get([each.type for each in block.arguments], [each.type for each in kept])
        function.attributes["function_type"] = mlir.TypeAttr.get(kind)
