"""The dataflow graph of a module, with its ops or its dispatches as nodes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import all_ops, describe
from iree_fusion_ext.ir.tensors import byte_count, is_tensor


@dataclass(frozen=True)
class Node:
    label: str
    location: str
    ops: tuple[tuple[str, str], ...] = ()
    """For a dispatch, the name and location of each op in it."""


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    type: str
    bytes: int


@dataclass
class Dataflow:
    nodes: list[Node] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)


def _computes(op: Operation) -> bool:
    return (
        op.name.startswith(("linalg.", "iree_linalg_ext.", "tensor.pad", "tensor.concat"))
        and op.name != "linalg.fill"
        and any(map(is_tensor, op.results))
    )


def of_ops(module: Module) -> Dataflow:
    return _connect({op: Node(op.name, describe(op.location)) for op in all_ops(module) if _computes(op)})


def of_dispatches(module: Module, members_at: Mapping[str, tuple[tuple[str, str], ...]]) -> Dataflow:
    """`members_at` gives the ops of our kernels, whose executables no longer show them."""
    symbols = mlir.SymbolTable(module.operation)

    def node(op: Operation) -> Node:
        executable, *_, export = op.attributes["entry_points"][0].value
        location = describe(op.location)
        inside = tuple(
            (each.name, describe(each.location))
            for each in graph.nested(symbols[executable].operation)
            if _computes(each)
        )
        label = re.sub(r".*dispatch_\d+_?|_[0-9a-f]{12}$", "", export) or "dispatch"
        return Node(label, location, inside or members_at.get(location, ()))

    def at_load(op: Operation) -> bool:
        return any(each.name == "util.initializer" for each in graph.ancestors(op))

    return _connect({op: node(op) for op in all_ops(module) if op.name == "flow.dispatch" and not at_load(op)})


def _connect(nodes: Mapping[Operation, Node]) -> Dataflow:
    numbers = {op: number for number, op in enumerate(nodes)}
    edges: dict[Edge, None] = {}
    for op, number in numbers.items():
        pending: list[Value] = graph.needs(op)
        seen = set(pending)
        while pending:
            value = pending.pop()
            source = graph.producer(value) if is_tensor(value) else None
            if source in numbers:
                edges[Edge(numbers[source], number, str(value.type), byte_count(value))] = None
            elif source is not None:
                pending += [each for each in source.operands if each not in seen]
                seen.update(source.operands)
    return Dataflow(list(nodes.values()), list(edges))
