"""The dataflow graph of a module, with its ops or its dispatches as nodes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.ir import graph, strings
from iree_fusion_ext.ir.bindings import Module, Operation, Value
from iree_fusion_ext.ir.module import all_ops, describe
from iree_fusion_ext.ir.tensors import byte_count, is_tensor


@dataclass(frozen=True)
class Node:
    label: str
    location: str
    ops: tuple[tuple[str, str], ...] = ()
    """For a dispatch, the name and location of each op in it."""
    site: str | None = None
    """For one of our kernels, that of its last op."""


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


def of_dispatches(module: Module, rewrites: Sequence[Decision]) -> Dataflow:
    """`rewrites` tell the ops of our kernels, whose executables no longer show them."""
    kernels_at: dict[str, list[Decision]] = defaultdict(list)
    for rewrite in rewrites:
        if rewrite.ops:
            kernels_at[rewrite.location].append(rewrite)

    def node(op: Operation) -> Node:
        entry = op.attributes["entry_points"][0]
        location = describe(op.location)
        inside = tuple(
            (each.name, describe(each.location))
            for each in graph.nested(strings.look_up(module.operation, entry))
            if _computes(each)
        )
        label = re.sub(r".*dispatch_\d+_?|_[0-9a-f]{12}$", "", strings.path_of(entry)[-1]) or "dispatch"
        if inside or not kernels_at[location]:
            return Node(label, location, inside)
        # One op can become several kernels, as in Winograd. A site's last operand tells the type that each makes.
        made = str(op.results[-1].type).removeprefix("tensor<").removesuffix(">")
        alike = [each for each in kernels_at[location] if each.site.endswith(f" {made}")] or kernels_at[location]
        kernel = alike[-1]
        if len(kernels_at[location]) > 1:
            kernels_at[location].remove(kernel)
        return Node(label, location, kernel.ops, kernel.site)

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
