"""Replaces the nodes that IREE lacks, gets wrong or runs slowly with standard ones that it takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, TypeAlias, TypeVar

import onnx_ir as ir

from iree_fusion_ext.importers import inference
from iree_fusion_ext.importers.ops import OURS, Ops, Unsupported, Value, expect

Results: TypeAlias = Value | Sequence[Value | None] | None
Expansion = TypeVar("Expansion", bound=Callable[..., Results])

_EXPANSIONS: dict[tuple[str, str], Callable[..., Results]] = {}
_SETTLED = "settled"
"""Marks a node that is offered to no further expansion."""


def expands(*op_types: str, domain: str = "") -> Callable[[Expansion], Expansion]:
    """The function takes the builder, the node's inputs, and its attributes as keywords.

    A node with any other input or attribute is unsupported. Giving None leaves a standard node to IREE.
    """

    def register(function: Expansion) -> Expansion:
        _EXPANSIONS.update({(domain, each): function for each in op_types})
        return function

    return register


def same_node_on(op: Ops, *operands: Value) -> Value:
    """The node that is being expanded, on other operands. It is then left to IREE."""
    attributes = {name: each.value for name, each in op.node.attributes.items()}
    [result] = op.make(op.node.op_type, operands, attributes)
    result.producer().meta[_SETTLED] = True
    return result


def fresh_names(model: ir.Model) -> Iterator[str]:
    taken = {name for graph in model.graphs() for name in ir.convenience.create_value_mapping(graph)}
    return (name for number in count() if (name := f"expanded_{number}") not in taken)


def expand(model: ir.Model) -> dict[ir.Node, str]:
    """Gives the nodes that neither we nor IREE can take, each with the reason, if there is one to give."""
    names = fresh_names(model)
    unsupported: dict[ir.Node, str] = {}
    model.opset_imports[OURS] = 1
    has_changed = True
    while has_changed:
        inference.infer_model(model)
        has_changed = False
        for node in model.graph.all_nodes():  # It also visits the nodes that are inserted on the way.
            if not all(inference.is_typed(each) for each in node.outputs if each.name) and not _subgraphs(node):
                inference.infer_node(node, model.opset_imports[""])
            has_changed |= inference.keep_unsliced_sizes(node)
            is_ready = all(inference.is_typed(each) for each in node.inputs if each is not None)
            if (node.domain, node.op_type) in _EXPANSIONS and is_ready and _SETTLED not in node.meta:
                node.meta[_SETTLED] = True
                try:
                    has_changed |= _replace(Ops(model, node, names))
                except Unsupported as reason:
                    unsupported[node] = str(reason)
    unknown = (node for node in model.graph.all_nodes() if (node.domain, node.op_type) not in _EXPANSIONS)
    return unsupported | {node: "" for node in unknown if node.domain not in ("", OURS)}


def _subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [each.value for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]


def _replace(op: Ops) -> bool:
    node, function = op.node, _EXPANSIONS[op.node.domain, op.node.op_type]
    inputs, attributes = _arguments(node, function)
    if (results := function(op, *inputs, **attributes)) is None:
        return False
    replace(op, [results] if isinstance(results, ir.Value) else results)
    return True


def replace(op: Ops, results: Sequence[Value | None]) -> None:
    """Puts what `op` has built in place of its node, whose results keep their names."""
    node = op.node
    used = [(number, each) for number, each in enumerate(node.outputs) if each.uses() or each.is_graph_output()]
    for number, _ in used:
        expect(number < len(results) and results[number] is not None, f"its output {number} is used")
    old, new = [each for _, each in used], [op.Identity(results[number]) for number, _ in used]
    for before, after in zip(old, new, strict=True):
        sizes = zip(before.shape or (), after.shape or (), strict=False)
        if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes):
            inference.forget_shapes_from(before)
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], op.nodes, old, new)


def _arguments(node: ir.Node, function: Callable[..., Results]) -> tuple[list[Value | None], dict[str, Any]]:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    kinds = {each.kind for each in parameters}
    inputs = list(node.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    positional = [each for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    is_variadic = inspect.Parameter.VAR_POSITIONAL in kinds
    expect(is_variadic or len(inputs) <= len(positional), f"it has more than {len(positional)} inputs")
    keywords = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
    for name in node.attributes:
        expect(name in keywords or inspect.Parameter.VAR_KEYWORD in kinds, f"it has the attribute {name}")
    return inputs, {name: each.value for name, each in node.attributes.items()}
