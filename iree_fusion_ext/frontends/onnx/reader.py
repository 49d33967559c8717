"""Walks a graph, and has each node's operator build its results."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from iree_fusion_ext.frontends.onnx import operators  # noqa: F401  (importing them registers them)
from iree_fusion_ext.frontends.onnx.operands import NO_STRINGS
from iree_fusion_ext.frontends.onnx.operators.control import tensors_of
from iree_fusion_ext.frontends.onnx.registry import OPERATORS, Call, Operand, Results, widened
from iree_fusion_ext.frontends.tensors import control, sizes
from iree_fusion_ext.frontends.tensors.control import RanksDiffer
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, HALVES
from iree_fusion_ext.frontends.tensors.errors import Unsupported, ensure, expect
from iree_fusion_ext.frontends.tensors.tensor import Constant, Tensor
from iree_fusion_ext.ir.bindings import mlir

_MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, StopIteration, TypeError, ValueError)
"""What an operator's function raises on operands that its schema rules out."""


class Refused(Exception):
    def __init__(self, reasons: Mapping[ir.Node, str]) -> None:
        self.reasons = reasons


@dataclass(frozen=True)
class Reader:
    opsets: Mapping[str, int]
    values: ChainMap[ir.Value, Operand] = field(default_factory=ChainMap)
    caller: ir.Node | None = None
    """The node that is being read through its function in ONNX's schema."""
    references: Mapping[str, ir.Attr] = field(default_factory=dict)
    """That node's attributes, to which the function refers by name."""

    def read_model(self, graph: ir.Graph, inputs: Sequence[Operand]) -> Results:
        """Raises `Refused` with every node at fault. Of one whose inputs are missing, only the form is checked."""
        self.values.update(zip(graph.inputs, inputs, strict=True))
        nodes, reasons, missing = _needed(graph), dict[ir.Node, str](), set[ir.Value]()
        for number, node in enumerate(nodes):
            try:
                if not missing.isdisjoint(_captured(node)):
                    missing.update(node.outputs)
                    self._check_form(node)
                elif (results := self._step(nodes, number, graph.outputs)) is not None:
                    break
            except Unsupported as error:
                reasons[getattr(error, "node", node)] = str(error)
                missing.update(node.outputs)
        else:
            results = () if reasons else tuple(map(self._value, graph.outputs))
        if reasons:
            raise Refused(reasons)
        return results

    def read(self, graph: ir.Graph | ir.Function, *inputs: Operand) -> Results:
        """A subgraph or a function, which sees the values around it."""
        ensure(len(inputs) <= len(graph.inputs), "its body has too few inputs")
        given = dict(zip(graph.inputs, [*inputs, *[None] * len(graph.inputs)], strict=False))
        return self._with(given)._rest(_needed(graph), 0, graph.outputs)

    def _with(self, values: dict[ir.Value, Operand]) -> Reader:
        return replace(self, values=self.values.new_child(values))

    def _rest(self, nodes: Sequence[ir.Node], start: int, outputs: Sequence[ir.Value]) -> Results:
        for number in range(start, len(nodes)):
            if (results := self._step(nodes, number, outputs)) is not None:
                return results
        return tuple(map(self._value, outputs))

    def _step(self, nodes: Sequence[ir.Node], number: int, outputs: Sequence[ir.Value]) -> Results | None:
        """Reads one node. It gives the graph's results if it has had to read all later nodes too."""
        node = nodes[number]
        try:
            with mlir.Location.name((self.caller or node).name):
                try:
                    self.values.update(zip(node.outputs, self._results(node), strict=True))
                except RanksDiffer as fork:
                    return tuple(self._both_ways(fork, nodes, number, outputs))
        except Unsupported as error:
            vars(error).setdefault("node", self.caller or node)
            raise
        except _MALFORMED as error:
            refusal = Unsupported(f"its operands are not as ONNX defines them ({type(error).__name__}: {error})")
            vars(refusal)["node"] = self.caller or node
            raise refusal from error
        return None

    def _both_ways(
        self, fork: RanksDiffer, nodes: Sequence[ir.Node], number: int, outputs: Sequence[ir.Value]
    ) -> Sequence[Tensor]:
        """No tensor can have either of two ranks, so each arm gets its own copy of the rest of the graph."""

        def continued(arm: control.Arm) -> Sequence[Tensor]:
            try:
                taken: dict[ir.Value, Operand] = dict(zip(nodes[number].outputs, arm(), strict=True))
            except RanksDiffer as further:
                return self._both_ways(further, nodes, number, outputs)
            results = tensors_of(self._with(taken)._rest(nodes, number + 1, outputs))
            for declared, result in zip(outputs, results, strict=True):
                is_as_declared = declared.shape is None or len(declared.shape) == result.rank
                ensure(is_as_declared, f"the result {declared.name!r} would not have its declared rank")
            return results

        try:
            return control.branch(fork.condition, *(partial(continued, arm) for arm in fork.arms))
        except RanksDiffer as last:
            # A result whose rank is not declared has the one that it has where no dynamic size is 1.
            expect(nodes[number].op_type == "Squeeze", str(last))
            sizes.require((~fork.condition).node, "a result would lose a dynamic axis of size 1")
            return continued(fork.arms[1])

    def _value(self, value: ir.Value | None) -> Operand:
        if value is not None and value not in self.values:
            expect(value.const_value is not None, f"nothing defines its input {value.name!r}")
            self.values.maps[-1][value] = _constant(value.const_value)
        return None if value is None else self.values[value]

    def _results(self, node: ir.Node) -> Results:
        used = [bool(output.uses()) or output.is_graph_output() for output in node.outputs]
        if (operator := OPERATORS.get((node.domain, node.op_type))) is None:
            return self._through_function(node, _schema_of(node, self.opsets))
        _check_attributes(node, self.opsets)
        call = Call(node.op_type, self.opsets.get("", onnx.defs.onnx_opset_version()), used)
        return operator(call, list(map(self._value, node.inputs)), self._attributes(node))

    def _check_form(self, node: ir.Node) -> None:
        if (operator := OPERATORS.get((node.domain, node.op_type))) is None:
            _schema_of(node, self.opsets)
        else:
            operator.bind(node.inputs, self._attributes(node))

    def _resolved(self, node: ir.Node) -> dict[str, ir.Attr]:
        found = {
            name: self.references.get(attribute.ref_attr_name) if attribute.is_ref() else attribute
            for name, attribute in node.attributes.items()
        }
        return {name: ir.Attr(name, given.type, given.value) for name, given in found.items() if given is not None}

    def _attributes(self, node: ir.Node) -> dict[str, Any]:
        return {name: self._attribute(attribute) for name, attribute in self._resolved(node).items()}

    def _attribute(self, attribute: ir.Attr) -> Any:
        match attribute.type:
            case ir.AttributeType.GRAPH:
                return partial(self.read, attribute.value)
            case ir.AttributeType.TENSOR:
                return _constant(attribute.value)
        return list(attribute.value) if isinstance(attribute.value, tuple) else attribute.value

    def _through_function(self, node: ir.Node, schema: onnx.defs.OpSchema) -> Results:
        """An operator that we have no function for, as ONNX defines it in terms of others."""
        _check_attributes(node, self.opsets)
        given = list(map(self._value, node.inputs))
        inputs = list(map(widened, given))
        attributes, proto = self._resolved(node), ir.to_proto(node)
        proto.ClearField("attribute")
        proto.attribute.extend(map(ir.serde.serialize_attribute, attributes.values()))
        function = _function_of(proto, schema, inputs, self.opsets[node.domain])
        defaults = (formal.default_value for formal in schema.attributes.values() if formal.default_value.name)
        references = {default.name: ir.from_proto(default) for default in defaults} | attributes
        opsets = {**self.opsets, **function.opset_imports}
        results = Reader(opsets, self.values, self.caller or node, references).read(function, *inputs)

        # A result has the type of the inputs that the schema gives the same type as it, or else of the first.
        dtypes = {
            formal.type_str: x.dtype for formal, x in zip(schema.inputs, given, strict=False) if isinstance(x, Tensor)
        }
        first = next(iter(dtypes.values()), FLOAT32)
        return tuple(
            x.cast(dtypes.get(formal.type_str, first if x.dtype == FLOAT32 and first in HALVES else x.dtype)).settled()
            if isinstance(x, Tensor)
            else x
            for formal, x in zip(schema.outputs, results, strict=False)
        )


def _constant(tensor: ir.TensorProtocol) -> Constant:
    expect(tensor.dtype != ir.DataType.STRING, NO_STRINGS)
    return Constant(np.asarray(tensor.numpy()))


def _captured(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and all that its subgraphs use."""
    graphs = [attribute.value for attribute in node.attributes.values() if isinstance(attribute.value, ir.Graph)]
    inner = [value for graph in graphs for child in graph for value in _captured(child)]
    return [*filter(None, node.inputs), *inner, *(output for graph in graphs for output in graph.outputs)]


def _needed(graph: ir.Graph | ir.Function) -> list[ir.Node]:
    live, nodes = set(graph.outputs), []
    for node in reversed(graph):
        if not live.isdisjoint(node.outputs):
            nodes.append(node)
            live.update(_captured(node))
    return nodes[::-1]


def _check_attributes(node: ir.Node, opsets: Mapping[str, int]) -> None:
    """One function may serve several operators and operator sets, and so take more than this node may have."""
    if node.attributes and onnx.defs.has(node.op_type, opsets.get(node.domain, 0), node.domain):
        known = _attributes_in(node.op_type, opsets[node.domain], node.domain)
        for name in node.attributes.keys() - known:
            raise Unsupported(f"it has the attribute {name}")


@cache
def _attributes_in(op_type: str, opset: int, domain: str) -> set[str]:
    return set(onnx.defs.get_schema(op_type, opset, domain).attributes)


def _schema_of(node: ir.Node, opsets: Mapping[str, int]) -> onnx.defs.OpSchema:
    """Refuses an operator that ONNX does not define in terms of others."""
    expect(node.domain != "ai.onnx.ml", "ai.onnx.ml is out of scope")
    is_known = node.domain in opsets and onnx.defs.has(node.op_type, opsets[node.domain], node.domain)
    expect(is_known, "we do not know this operator")
    schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
    formals = [*schema.inputs, *schema.outputs]
    expect(not any(formal.types == {"tensor(string)"} for formal in formals), NO_STRINGS)
    expect(schema.has_function or schema.has_context_dependent_function, "it is not implemented")
    return schema


def _function_of(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, inputs: Sequence[Operand], opset: int
) -> ir.Function:
    def latest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    def type_of(x: Operand) -> bytes:
        if not isinstance(x, Tensor):
            return b""
        shape = [size if isinstance(size, int) else None for size in x.shape]
        return onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(x.dtype), shape).SerializeToString()

    if schema.has_context_dependent_function:
        version, proto = latest(schema.context_dependent_function_opset_versions), node.SerializeToString()
        body = schema.get_context_dependent_function_with_opset_version(version, proto, list(map(type_of, inputs)))
    else:
        body = schema.get_function_with_opset_version(latest(schema.function_opset_versions))
    expect(body, "ONNX does not define it for these operands")
    function = onnx.FunctionProto.FromString(body)
    del function.output[len(node.output) :]  # The body leaves out what the node does not ask for.
    return ir.from_proto(function)
