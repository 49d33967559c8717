"""One message for all the operators of a model that cannot be compiled."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

import onnx_ir as ir

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.importers.inference import is_typed

_MAX_NODES_NAMED = 3
_MAX_ROUNDS = 12


def error_for(name: str, nodes: Mapping[ir.Node, str]) -> FusionError:
    """`nodes` each have a reason, which may be empty."""
    groups: dict[tuple[str, str], dict[str, None]] = {}
    for node, reason in nodes.items():
        groups.setdefault((".".join(filter(None, [node.domain, node.op_type])), reason), {})[node.name] = None
    lines = [f"{name} has operators that cannot be compiled:"]
    for (operator, reason), names in groups.items():
        listed = ", ".join(map(repr, list(names)[:_MAX_NODES_NAMED]))
        more = f" and {len(names) - _MAX_NODES_NAMED} more" if len(names) > _MAX_NODES_NAMED else ""
        lines.append(f"  {operator}, in node{'s' * (len(names) > 1)} {listed}{more}{f': {reason}' * bool(reason)}")
    return FusionError("\n".join(lines))


def without_ir(name: str, message: str) -> FusionError:
    """The first of IREE's errors, whose location is a node's name."""
    place, _, problem = next((each for each in message.splitlines() if "error: " in each), message).rpartition(
        "error: "
    )
    node = re.search(r'"([^"]+)"', place + problem if problem.startswith("loc(") else place)
    problem = re.split(r": [%(\"]", re.sub(r"^loc\(.*?\): ", "", problem))[0]
    return FusionError(f"IREE cannot compile {name}{f', at the node {node[1]!r}' if node else ''}: {problem}")


def refused_by_iree(model: ir.Model, ours: Mapping[ir.Node, str], attempt: Callable[[], str | None]) -> list[str]:
    """The names of the nodes that IREE fails on. `attempt` imports `model`, and gives IREE's message if that fails.

    IREE stops at the first, so each is cut out, with all that are like it, and the rest is tried again.
    """
    names: list[str] = []
    refused = list(ours)
    for _ in range(_MAX_ROUNDS):
        _cut_out(model.graph, refused)
        if not len(model.graph) or (message := attempt()) is None or (blamed := _blamed(model, message)) is None:
            break
        refused = [node for node in model.graph.all_nodes() if _kind(node) == _kind(blamed)]
        names += [node.name for node in refused]
    return names


def _blamed(model: ir.Model, message: str) -> ir.Node | None:
    """A node's name is its location. Several nodes have it after an expansion."""
    quoted = re.findall(r'"((?:[^"\\]|\\.)*)"', message.partition(": error:")[0] + message)
    names = [
        re.sub(rb"\\([0-9A-F]{2})", lambda found: bytes.fromhex(found[1].decode()), each.encode()) for each in quoted
    ]
    nodes = [node for name in names for node in model.graph.all_nodes() if node.name.encode() == name]
    return next((node for node in nodes if f'"onnx.{node.op_type}"' in message), next(iter(nodes), None))


def _kind(node: ir.Node) -> object:
    operands = [each and (each.dtype, each.shape and len(each.shape)) for each in node.inputs]
    return node.op_type, operands, [(each.name, str(each.value)) for each in node.attributes.values()]


def _cut_out(graph: ir.Graph, nodes: list[ir.Node]) -> None:
    """Their results become inputs. Where one has no type, its users go too."""
    gone = set(nodes)
    for node in list(graph):
        inner = [
            node,
            *(
                each
                for body in node.attributes.values()
                if body.type == ir.AttributeType.GRAPH
                for each in body.value.all_nodes()
            ),
        ]
        inputs = [each for part in inner for each in part.inputs if each is not None]
        if not gone.isdisjoint(inner) or any(each.producer() in gone and not is_typed(each) for each in inputs):
            gone.add(node)
    gone = {node for node in gone if node.graph is graph}
    for value in (each for node in gone for each in node.outputs):
        while value in graph.outputs:
            graph.outputs.remove(value)
        if is_typed(value) and value.uses():
            graph.inputs.append(stand_in := ir.val(value.name, shape=value.shape, type=value.type))
            value.replace_all_uses_with(stand_in)
    for node in gone:
        node.resize_inputs(0)
    graph.remove(gone)
    graph.outputs.extend(
        each
        for node in graph
        for each in node.outputs
        if each.name and is_typed(each) and not each.uses() and not each.is_graph_output()
    )
