"""A group that becomes one linalg op: elementwise producers are computed in their consumer's body."""

from __future__ import annotations

from iree_fusion_ext.engine.driver import prefer, prefer_gain
from iree_fusion_ext.engine.rule import Gain, Plan, Refusal, require
from iree_fusion_ext.fusion.partition import Fusion, Producer, partition
from iree_fusion_ext.ir import build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.contraction import WholeExtreme, is_fusible
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.nest_reader import OpaqueError, read_nest
from iree_fusion_ext.ir.scalars import Read, Scalar
from iree_fusion_ext.ir.structured import Structured, may_reduce
from iree_fusion_ext.ir.tensors import byte_count
from iree_fusion_ext.target.costs import Costs


class _OneOp:
    sees_through_views = False

    def __init__(self, consumer: Structured, costs: Costs) -> None:
        self.consumer = consumer
        self.costs = costs
        self.max_inputs: float = costs.max_fused_inputs
        self.max_operations: float = costs.max_fused_operations
        self.operations = scalars.operation_count(consumer.nest.values)
        self.inputs: dict[Read, None] = {}
        self.definitions: dict[Read, Scalar] = {}

    def read(self, reads: list[Read]) -> list[Value]:
        """Gives the tensors that are new."""
        fresh = [read for read in reads if read not in self.inputs and read not in self.definitions]
        for read in fresh:
            if (splat := constants.splat_of(read.source)) is not None:
                self.definitions[read] = splat
            else:
                self.inputs[read] = None
        return [read.source for read in fresh if read in self.inputs]

    def can_fuse(self, producer: Producer) -> Fusion | None:
        op = producer.op
        if op.name not in Structured.ROOTS:
            return None
        require(
            not producer.is_outside or producer.is_shared_by_layers,
            "other-block",
            "the consumer is inside control flow that the producer is outside of",
        )
        try:
            nest = read_nest(op)
        except OpaqueError as error:
            raise Refusal("opaque-producer", f"{op.name} cannot be fused: {error}") from None
        if not nest.is_elementwise:
            return None
        results = set(op.results)
        reads = [read for read in self.inputs if read.source in results]
        self._check_profit(producer, nest, reads)
        elements = _elements(nest, reads)
        new_inputs = scalars.find(Read, elements.values())
        operations = self.operations + scalars.operation_count(elements.values())

        def commit() -> list[Value]:
            self.operations = operations
            self.definitions |= elements
            for read in reads:
                del self.inputs[read]
            return self.read(new_inputs)

        inputs = len(self.inputs) - len(reads) + len(set(new_inputs) - set(self.inputs))
        is_repeated = producer.other_users or len({read.index for read in reads}) > 1
        return Fusion(commit, inputs, operations, repeats=nest if is_repeated else None)

    def _check_profit(self, producer: Producer, nest: Nest, reads: list[Read]) -> None:
        op, others = producer.op, producer.other_users
        if nest.only_moves_data:
            return
        stored = sum(byte_count(result) for result in op.results)
        prefer_at_each_call(Structured(op, nest), self.consumer)
        work = scalars.operation_count(nest.values)
        times = len({read.index for read in reads}) * self.consumer.nest.iterations / nest.iterations
        if times > 1:
            gain = Gain(dispatches=1, bytes=stored, operations=-work * nest.iterations * (times - 1))
            prefer_gain(gain, "recomputed", f"each element of the producer would be computed {times:.0f} times")
            prefer(
                work <= self.costs.max_repeated_operations,
                "recomputed",
                f"{work} operations would be repeated {times:.0f} times",
            )
        if others:
            cheap = work <= self.costs.max_repeated_operations and _loaded(nest) < 1.5 * stored
            worthwhile = (
                cheap and not producer.so_far.copies and all(map(could_absorb, others)) and not is_epilogue(nest)
            )
            prefer(
                worthwhile, "other-users", f"the producer has {len(others)} more users, so it would be computed again"
            )

    def nest(self) -> Nest:
        # Producers were decided last to first, so in reverse each definition only needs finished ones.
        done = {
            read: value
            for read, value in self.definitions.items()
            if not isinstance(value, Read) and not value.operands
        }
        rewritten: dict[Scalar, Scalar] = {}
        for read, value in reversed(self.definitions.items()):
            for node in scalars.walk([value]):
                if isinstance(node, Read):
                    rewritten[node] = done.get(node, node)
                elif node not in rewritten:
                    rewritten[node] = node.with_operands(tuple(rewritten[operand] for operand in node.operands))
            done[read] = rewritten[value]
        return self.consumer.nest.with_reads(done)


def _elements(nest: Nest, reads: list[Read]) -> dict[Read, Scalar]:
    return {read: nest.element(graph.result_number(read.source), read.index) for read in reads}


def _loaded(nest: Nest) -> int:
    return sum(byte_count(read.source) for read in nest.reads)


def prefer_at_each_call(producer: Structured, consumer: Structured) -> None:
    """What depends on constants alone is better computed ahead of time, unless that makes it larger."""
    ahead_of_time = (
        _loaded(producer.nest) >= sum(map(byte_count, producer.op.results))
        and constants.is_constant(producer.result)
        and (not constants.is_constant(consumer.result) or consumer.nest.iterations > producer.nest.iterations)
    )
    prefer(not ahead_of_time, "constant-producer", "the producer is computed ahead of time")


def could_absorb(op: Operation) -> bool:
    if op.name in Structured.ROOTS and not may_reduce(op):
        return True
    user = Structured.match(op)
    return user is not None and is_fusible(user.nest) and not WholeExtreme.accepts(user.nest)


def is_epilogue(nest: Nest) -> bool:
    """Whether the op runs for free at the end of a reduction's dispatch."""
    sources = (Structured.of(read.source) for read in nest.reads if nest.repeats(read) == 1)
    return any(source is not None and not source.nest.is_elementwise for source in sources)


def inline_producers(consumer: Structured, costs: Costs) -> Plan | None:
    group = _OneOp(consumer, costs)
    taken = partition(group, [consumer.op], group.read(consumer.nest.reads))
    live = consumer.nest.outputs_behind([n for n, result in enumerate(consumer.op.results) if graph.is_used(result)])
    if not live or (not group.definitions and len(live) == len(consumer.op.results)):
        return None
    nest = group.nest().with_outputs(live)
    joined = [*taken.members, *taken.copies]
    named = all(op.name != "linalg.generic" for op in joined)

    def build() -> list[Value | None]:
        results = dict(
            zip(live, build_linalg.map_or_generic(nest) if named else build_linalg.generic(nest), strict=True)
        )
        return [results.get(n) for n in range(len(consumer.op.results))]

    summary = (
        f"fused {len(joined)} ops into one" if len(joined) > 1 else "folded splat operands and dropped unused results"
    )
    return Plan([consumer.op], build, summary, members=len(joined))
