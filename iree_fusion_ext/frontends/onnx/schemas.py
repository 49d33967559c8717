"""What ONNX's schemas say of an operator: its attributes, its types, and its definition in terms of others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import onnx
import onnx_ir as ir

from iree_fusion_ext.frontends.onnx.operands import NO_STRINGS
from iree_fusion_ext.frontends.onnx.registry import Operand, Results
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, HALVES
from iree_fusion_ext.frontends.tensors.errors import Unsupported, expect
from iree_fusion_ext.frontends.tensors.tensor import Tensor


def check_attributes(node: ir.Node, opsets: Mapping[str, int]) -> None:
    """One function may serve several operators and operator sets, and so take more than this node may have."""
    if node.attributes and onnx.defs.has(node.op_type, opsets.get(node.domain, 0), node.domain):
        known = _attributes_in(node.op_type, opsets[node.domain], node.domain)
        for name in node.attributes.keys() - known:
            raise Unsupported(f"it has the attribute {name}")


@cache
def _attributes_in(op_type: str, opset: int, domain: str) -> set[str]:
    return set(onnx.defs.get_schema(op_type, opset, domain).attributes)


def schema_of(node: ir.Node, opsets: Mapping[str, int]) -> onnx.defs.OpSchema:
    """Refuses an operator that ONNX does not define in terms of others."""
    expect(node.domain != "ai.onnx.ml", "ai.onnx.ml is out of scope")
    is_known = node.domain in opsets and onnx.defs.has(node.op_type, opsets[node.domain], node.domain)
    expect(is_known, "we do not know this operator")
    schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
    formals = [*schema.inputs, *schema.outputs]
    expect(not any(formal.types == {"tensor(string)"} for formal in formals), NO_STRINGS)
    expect(schema.has_function or schema.has_context_dependent_function, "it is not implemented")
    return schema


def function_of(
    node: ir.Node, attributes: Iterable[ir.Attr], schema: onnx.defs.OpSchema, inputs: Sequence[Operand], opset: int
) -> ir.Function:
    """The definition of the node's operator, which may depend on its attributes and on the types of its inputs."""

    def latest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    def type_of(x: Operand) -> bytes:
        if not isinstance(x, Tensor):
            return b""
        shape = [size if isinstance(size, int) else None for size in x.shape]
        return onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(x.dtype), shape).SerializeToString()

    if schema.has_context_dependent_function:
        proto, types = ir.to_proto(node), list(map(type_of, inputs))
        proto.ClearField("attribute")
        proto.attribute.extend(map(ir.serde.serialize_attribute, attributes))
        version = latest(schema.context_dependent_function_opset_versions)
        body = schema.get_context_dependent_function_with_opset_version(version, proto.SerializeToString(), types)
    else:
        body = schema.get_function_with_opset_version(latest(schema.function_opset_versions))
    expect(body, "ONNX does not define it for these operands")
    function = onnx.FunctionProto.FromString(body)
    del function.output[len(node.outputs) :]  # The body leaves out what the node does not ask for.
    return ir.from_proto(function)


def defaults_in(schema: onnx.defs.OpSchema) -> dict[str, ir.Attr]:
    defaults = (formal.default_value for formal in schema.attributes.values())
    return {default.name: ir.from_proto(default) for default in defaults if default.name}


def rounded(results: Results, schema: onnx.defs.OpSchema, inputs: Sequence[Operand]) -> Results:
    """A result takes the type of the inputs that share its type in the schema, or else that of the first input."""
    pairs = zip(schema.inputs, inputs, strict=False)
    dtypes = {formal.type_str: x.dtype for formal, x in pairs if isinstance(x, Tensor)}
    first = next(iter(dtypes.values()), FLOAT32)

    def typed(x: Tensor, name: str) -> Tensor:
        return x.cast(dtypes.get(name, first if x.dtype == FLOAT32 and first in HALVES else x.dtype)).settled()

    pairs = zip(schema.outputs, results, strict=False)
    return tuple(typed(x, formal.type_str) if isinstance(x, Tensor) else x for formal, x in pairs)
