"""Types and shapes, from ONNX's own inference."""

from __future__ import annotations

from contextlib import suppress

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

_MAX_SHAPE_ELEMENTS = 64
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Less", "Greater", "Where", "Expand")


def is_typed(value: ir.Value) -> bool:
    return value.type is not None and (value.shape is not None or not isinstance(value.type, ir.TensorType))


def infer_model(model: ir.Model) -> None:
    """It follows the values of shapes, and sees into loops and branches."""
    passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def infer_node(node: ir.Node, opset: int) -> None:
    """Of a standard operator whose inputs have types. What fails is left without one, for IREE to name."""
    inputs = [each for each in node.inputs if each is not None]
    if node.domain or not all(map(is_typed, inputs)):
        return
    types = {each.name: ir.serde.serialize_value(each).type for each in inputs}
    constants = {each.name: ir.convenience.get_const_tensor(each) for each in inputs}
    data = {
        name: ir.serde.serialize_tensor(each)
        for name, each in constants.items()
        if each is not None and each.size <= _MAX_SHAPE_ELEMENTS
    }
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError):
        schema = onnx.defs.get_schema(node.op_type, opset)
        found = onnx.shape_inference.infer_node_outputs(schema, ir.serde.serialize_node(node), types, data)
        for each in (each for each in node.outputs if each.name in found):
            each.type = ir.serde.deserialize_type_proto_for_type(found[each.name])
            each.shape = ir.serde.deserialize_type_proto_for_shape(found[each.name])


def keep_unsliced_sizes(node: ir.Node) -> bool:
    """ONNX forgets every size of a slice with run-time ends, and IREE broadcasts only what is known to be 1."""
    if node.op_type != "Slice" or node.domain or len(node.inputs) < 4 or node.inputs[3] is None:
        return False
    whole, part, axes = node.inputs[0].shape, node.outputs[0].shape, ir.convenience.get_const_tensor(node.inputs[3])
    if whole is None or part is None or axes is None or len(whole) != len(part):
        return False
    sliced = set(axes.numpy() % len(whole))
    kept = [whole[a] if a not in sliced and isinstance(whole[a], int) else part[a] for a in range(len(whole))]
    if len(sliced) == 1 and not isinstance(kept[min(sliced)], int) and _takes_one_end_to_broadcast(node):
        kept[min(sliced)] = 1
    node.outputs[0].shape = ir.Shape(kept)
    return kept != list(part)


def _takes_one_end_to_broadcast(part: ir.Node) -> bool:
    """As in `x / x[:, -1:]`. The size is 1 unless the axis is empty, which a check of the module then refuses."""
    given = [each and ir.convenience.get_const_tensor(each) for each in (*part.inputs[1:3], *part.inputs[4:5])]
    if any(each is None for each in given):
        return False
    start, end, *step = (each.numpy().item() for each in given)
    is_one = step in ([], [1]) and ((start, end) == (0, 1) or (start == -1 and end >= 2**31 - 1))
    return is_one and all(user.op_type in _BROADCASTING for user in part.outputs[0].consumers())


def forget_shapes_from(value: ir.Value) -> None:
    """For where inference was wrong, as it is for a pooling that rounds up before operator set 22."""
    pending = [value]
    while pending:
        if (each := pending.pop()).shape is not None:
            each.shape = None
            pending += (result for user in each.consumers() for result in user.outputs)
