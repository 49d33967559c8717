"""Groups reductions and the elementwise ops over the same rows into a `flow.dispatch.region`, for IREE to schedule."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import inf

from iree_fusion_ext.engine.driver import prefer_gain
from iree_fusion_ext.engine.rule import Gain, require
from iree_fusion_ext.fusion.partition import Fusion, Producer, partition
from iree_fusion_ext.ir import arrange, build, build_flow, build_linalg, constants, graph, rounding
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.contraction import is_fusible, split_step
from iree_fusion_ext.ir.expr import Index, Loop, iterations, loops_in
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar, apply, find, is_look_up, number, operation_count, walk
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.target.costs import Costs

_MAX_MEMBERS = 24


class Rows:
    """Each loop of a member is labelled with the root's loop for it."""

    max_inputs: float = inf
    max_operations: float = inf
    sees_through_views = False

    def __init__(self, root: Structured, costs: Costs) -> None:
        self.root = root
        self.costs = costs
        self.members = {root.op: root}
        self.labels = {root.op: {loop: loop for loop in root.nest.parallel_loops}}
        self.row_loops = (
            None if root.nest.is_elementwise else {loop for loop in root.nest.parallel_loops if loop.size != 1}
        )
        partition(self, [root.op], (read.source for read in root.nest.reads))

    @property
    def reductions(self) -> list[Structured]:
        return [view for view in self.members.values() if not view.nest.is_elementwise]

    @property
    def look_up(self) -> bool:
        return any(is_look_up(node) for view in self.members.values() for node in walk(view.nest.values))

    @property
    def line_up(self) -> bool:
        """IREE tiles the ops of a dispatch alike, loop by loop. Where they differ, Vulkan gives wrong numbers."""
        rows, columns = self._rows_and_columns(self.root)
        widths = {tuple(loop.size for loop in self._rows_and_columns(view)[1]) for view in self.reductions}
        return len(widths | ({tuple(loop.size for loop in columns)} - {()})) == 1 and all(
            [self.labels[view.op][loop] for loop in loops_in(*output.index) if loop.size != 1] == rows
            for view in self.reductions
            for output in view.nest.outputs
        )

    def _rows_and_columns(self, view: Structured) -> tuple[list[Loop], list[Loop]]:
        """The loops of a stored op, but for those of size one, with the rows in the root's order."""
        own = {label: loop for loop, label in self.labels[view.op].items()}
        rows = [own[label] for label in self.root.nest.loops if label in (self.row_loops or ())]
        return rows, [loop for loop in view.nest.loops if loop not in rows and loop.size != 1]

    def can_fuse(self, producer: Producer) -> Fusion | None:
        view = None if producer.is_outside or len(self.members) == _MAX_MEMBERS else Structured.match(producer.op)
        if view is None or not is_fusible(view.nest) or constants.is_constant(view.result):
            return None
        inits = {init for member in self.members.values() for init in _inits(member)}
        if not all(user in self.members for user in graph.users(*view.op.results)) or inits & set(view.op.results):
            require(
                view.nest.is_elementwise, "used-outside", "the reduction's result is also needed outside the dispatch"
            )
            return None
        if (labels := self._labels_for(view)) is None:
            return None
        rows = self.row_loops
        if view.nest.is_elementwise and rows and rows.isdisjoint(labels.values()):
            repeated = operation_count(view.nest.values) * view.nest.iterations * (iterations(rows) - 1)
            prefer_gain(Gain(dispatches=1, operations=-repeated), "recomputed", "every row would compute it again")
        if not view.nest.is_elementwise:
            kept = [loop for loop in view.nest.parallel_loops if loop.size != 1]
            rows = {labels[loop] for loop in kept if loop in labels}
            require(
                len(rows) == len(kept) and self.row_loops in (None, rows),
                "different-axes",
                "the reductions do not keep the same axes",
            )

        def commit() -> list[Value]:
            self.row_loops, self.members[view.op], self.labels[view.op] = rows, view, labels
            return [read.source for read in view.nest.reads]

        return Fusion(commit)

    def _labels_for(self, view: Structured) -> dict[Loop, Loop] | None:
        """The root's loop for each of a producer's on which all its reads agree. None unless they read whole axes."""
        reads = [
            (read, self.labels[user.op])
            for user in self.members.values()
            for read in user.nest.reads
            if graph.is_made_by(read.source, view.op)
        ]
        if not reads or not all(arrange.reads_whole_axes(read) for read, _ in reads):
            return None
        first, *others = (_labelled(view.nest, read, labels) for read, labels in reads)
        return {loop: label for loop, label in first.items() if all(other.get(loop) is label for other in others)}

    def build(self) -> list[Value]:
        """IREE folds no unit axes inside a region, and its GPU backends fail on them, so they go before it."""
        nests = self._stored_nests()
        operands = [read.source for nest in nests.values() for read in nest.reads]
        operands += [init for op in nests for init in _inits(self.members[op]) if constants.splat_of(init) is None]
        squeezed = {
            value: build.reshape(value, _off_unit_axes(value, shape_of(value)))
            for value in dict.fromkeys(operands)
            if not graph.is_made_by(value, *nests)
        }
        roots = self.root.op.results

        def body() -> list[Value]:
            for op, nest in nests.items():
                squeezed.update(zip(op.results, build_linalg.generic(_squeezed(op, nest, squeezed)), strict=True))
            return [squeezed[root] for root in roots]

        results = build_flow.dispatch_region([_off_unit_axes(root, shape_of(root)) for root in roots], body)
        return [build.reshape(result, shape_of(root)) for result, root in zip(results, roots, strict=True)]

    def _stored_nests(self) -> dict[Operation, Nest]:
        """Only reductions are stored. A stored row would sit on the stack, and overrun IREE's limit when long."""
        elements: dict[Value, Nest] = {}
        stored: dict[Operation, Nest] = {}

        def inlined(node: Scalar) -> Scalar:
            if isinstance(node, Read) and node.source in elements:
                return elements[node.source].element(graph.result_number(node.source), node.index)
            return node

        repeated = self._repeated()
        for op in graph.in_order(self.members):
            nest = self.members[op].nest
            if op in repeated:
                nest = nest.with_values(rounding.with_rounded_products(nest.values, op))
            nest = nest.rewritten(inlined)
            if nest.is_elementwise and op != self.root.op:
                elements |= dict.fromkeys(op.results, nest)
            else:
                rows, columns = self._rows_and_columns(self.members[op])
                if self.costs.is_gpu:
                    nest = nest.rewritten(partial(_unlike_a_dot_product, columns=columns))
                stored[op] = nest.with_loops([*rows, *columns], {loop: 0 for loop in nest.loops if loop.size == 1})
        return stored

    def _repeated(self) -> set[Operation]:
        """The members that more than one stored op computes."""
        computed_in: dict[Operation, set[Operation]] = {}
        for op in reversed(graph.in_order(self.members)):
            is_stored = op == self.root.op or not self.members[op].nest.is_elementwise
            users = graph.users(*op.results)
            computed_in[op] = {op} if is_stored else {holder for user in users for holder in computed_in[user]}
        return {op for op, stored in computed_in.items() if len(stored) > 1}


def _labelled(nest: Nest, read: Read, labels: Mapping[Loop, Loop]) -> dict[Loop, Loop]:
    places = nest.loops_for(graph.result_number(read.source), read.index)
    return {loop: labels[at] for loop, at in places.items() if isinstance(at, Loop) and at in labels and loop.size != 1}


def _inits(view: Structured) -> list[Value]:
    return [output.init for output in view.nest.outputs if output.init is not None]


def _unlike_a_dot_product(node: Scalar, columns: list[Loop]) -> Scalar:
    """sum(x * r) as sum(x * r + 0), where r is the same for a whole row.

    IREE's GPU backends take the first for a contraction, and fail to distribute r over its threads.
    """
    combiner, term = split_step(node) or (None, None)
    if combiner != "arith.addf" or not isinstance(term, Apply) or term.name != "arith.mulf":
        return node
    if all(
        any(set(columns) & set(loops_in(*read.index)) for read in find(Read, [argument])) for argument in term.arguments
    ):
        return node
    padded = apply("arith.addf", term, number(0, term.type))
    return node.with_operands(tuple(padded if operand is term else operand for operand in node.operands))


def _off_unit_axes(value: Value, entries: Index) -> Index:
    return tuple(entry for entry, size in zip(entries, value.type.shape, strict=True) if size != 1)


def _squeezed(op: Operation, nest: Nest, values: Mapping[Value, Value]) -> Nest:
    """The nest of `op` with no unit axes, on the squeezed `values` and with fills of its own."""
    nest = nest.with_reads(
        {read: Read(values[read.source], _off_unit_axes(read.source, read.index)) for read in nest.reads}
    )

    def squeezed_output(output: Output, result: Value) -> Output:
        bare = Output(output.value, _off_unit_axes(result, output.index))
        if output.init is None:
            return bare
        splat = constants.splat_of(output.init)
        return replace(bare, init=values[output.init] if splat is None else build.fill(bare.shape, splat))

    return Nest(nest.loops, tuple(map(squeezed_output, nest.outputs, op.results)))
