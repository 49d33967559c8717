"""The dataflow graph of a module, with its ops or its dispatches as nodes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.engine.rule import Gain
from iree_fusion_ext.ir import constants, graph, strings
from iree_fusion_ext.ir.bindings import Module, Operation, Value
from iree_fusion_ext.ir.labels import COPIES, label_of, work_of
from iree_fusion_ext.ir.module import all_ops, describe
from iree_fusion_ext.ir.tensors import byte_count, is_tensor
from iree_fusion_ext.target.costs import Costs


@dataclass(frozen=True)
class Node:
    label: str
    location: str
    ops: tuple[tuple[str, str], ...] = ()
    """For a dispatch, what each op in it computes, and its location."""
    site: str | None = None
    """For one of our kernels, that of its last op."""
    type: str = ""
    kernel: str = ""
    """The name that a profile has for it."""
    microseconds: float = 0

    @property
    def places(self) -> list[str]:
        """The model's own nodes that it computes."""
        return list(dict.fromkeys(at for _, at in self.ops)) or [self.location]

    @property
    def only_copies(self) -> bool:
        return all(label in COPIES for label, _ in self.ops or [(self.label, "")])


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


def _of_op(op: Operation) -> Node:
    return Node(label_of(op), describe(op.location), type=str(op.results[-1].type))


def of_ops(module: Module) -> Dataflow:
    with module.context:
        return _connect({op: _of_op(op) for op in all_ops(module) if _computes(op)})


def of_dispatches(module: Module, rewrites: Sequence[Decision], costs: Costs) -> Dataflow:
    """`rewrites` tell the ops of our kernels, whose executables no longer show them.

    Before IREE has formed its own dispatches, each op that is left to it is a node.
    """
    kernels_at: dict[str, list[Decision]] = defaultdict(list)
    for rewrite in rewrites:
        if rewrite.ops:
            kernels_at[rewrite.location].append(rewrite)

    def dispatch(op: Operation) -> tuple[Node, int]:
        entry = op.attributes["entry_points"][0]
        name, executable = strings.path_of(entry)[-1], strings.look_up(module.operation, entry)
        label = re.sub(r".*dispatch_\d+_?|_[0-9a-f]{12}$", "", name) or "dispatch"
        node = Node(label, describe(op.location), type=str(op.results[-1].type) if op.results else "", kernel=name)
        if executable.name != "stream.executable" or not kernels_at[node.location]:
            inside = list(filter(_computes, graph.nested(executable)))
            ops = tuple((label_of(inner), describe(inner.location)) for inner in inside)
            return replace(node, ops=ops or (("copy", node.location),)), sum(map(work_of, inside))
        kernel = _take(kernels_at[node.location], node.type)
        ops = tuple((label, at) for label, (_, at) in zip(kernel.computes, kernel.ops, strict=True) if label != "fill")
        return replace(node, ops=ops, site=kernel.site), kernel.work

    def priced(op: Operation) -> Node:
        node, work = dispatch(op) if op.name == "flow.dispatch" else (_of_op(op), work_of(op))
        sizes = [byte_count(value) for value in {*op.operands, *op.results} if is_tensor(value)]
        # A gather reads little of its table.
        gathers = any("gather" in label for label in (node.label, *(label for label, _ in node.ops)))
        moved = sum(sizes) - gathers * max(sizes, default=0)
        return replace(node, microseconds=costs.nanoseconds(Gain(1, moved, work)) / 1000)

    functions = (op.operation for op in module.body.operations if op.operation.name == "util.func")
    ops = [op for function in functions for op in graph.nested(function)]
    with module.context:
        return _connect({op: priced(op) for op in ops if _runs_on_each_call(op)})


def _runs_on_each_call(op: Operation) -> bool:
    if op.name == "flow.dispatch":
        return not (op.operands and all(map(constants.is_constant, op.operands)))
    return _computes(op) and not constants.is_constant(op.results[0])


def _take(kernels: list[Decision], made: str) -> Decision:
    """One op can become several kernels, as in Winograd. A site's last operand tells the type that each makes."""
    ending = " " + made.removeprefix("tensor<").removesuffix(">")
    kernel = ([kernel for kernel in kernels if kernel.site.endswith(ending)] or kernels)[-1]
    if len(kernels) > 1:
        kernels.remove(kernel)
    return kernel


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
                pending += [operand for operand in source.operands if operand not in seen]
                seen.update(source.operands)
    return Dataflow(list(nodes.values()), list(edges))
