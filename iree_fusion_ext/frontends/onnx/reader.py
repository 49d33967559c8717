"""Walks a graph, and has each node's operator build its results."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from iree_fusion_ext.frontends.onnx import operators, schemas  # noqa: F401  (importing the operators registers them)
from iree_fusion_ext.frontends.onnx.operands import NO_STRINGS
from iree_fusion_ext.frontends.onnx.operators.control import tensors_of
from iree_fusion_ext.frontends.onnx.registry import ASSERT, OPERATORS, Call, Operand, Results, widened
from iree_fusion_ext.frontends.tensors import control, sizes
from iree_fusion_ext.frontends.tensors.control import RanksDiffer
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
                reasons[error.place or node] = str(error)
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
            error.place = error.place or self.caller or node
            raise
        except _MALFORMED as error:
            refusal = Unsupported(f"its operands are not as ONNX defines them ({type(error).__name__}: {error})")
            refusal.place = self.caller or node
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
        schemas.check_attributes(node, self.opsets)
        if (operator := OPERATORS.get((node.domain, node.op_type))) is None:
            return self._through_function(node, schemas.schema_of(node, self.opsets))
        call = Call(node.op_type, self.opsets.get("", onnx.defs.onnx_opset_version()), used)
        return operator(call, list(map(self._value, node.inputs)), self._attributes(node))

    def _check_form(self, node: ir.Node) -> None:
        if (operator := OPERATORS.get((node.domain, node.op_type))) is None:
            schemas.schema_of(node, self.opsets)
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
        given, attributes = list(map(self._value, node.inputs)), self._resolved(node)
        inputs = list(map(widened, given))
        function = schemas.function_of(node, attributes.values(), schema, inputs, self.opsets[node.domain])
        opsets, references = {**self.opsets, **function.opset_imports}, schemas.defaults_in(schema) | attributes
        results = Reader(opsets, self.values, self.caller or node, references).read(function, *inputs)
        return schemas.rounded(results, schema, given)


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
        if not live.isdisjoint(node.outputs) or (node.domain, node.op_type) == ASSERT:
            nodes.append(node)
            live.update(_captured(node))
    return nodes[::-1]
