"""Inlining the elementwise ops behind a consumer, which the fusion rules share."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field

from iree_fusion_ext.engine.driver import considering, prefer, prefer_gain
from iree_fusion_ext.engine.rule import Gain, Plan, Refusal, require
from iree_fusion_ext.ir import build_linalg, constants, graph, rounding, scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.contraction import is_fusible
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read, Scalar
from iree_fusion_ext.ir.structured import OpaqueError, Structured, read_nest
from iree_fusion_ext.ir.tensors import byte_count
from iree_fusion_ext.rules import cost

# Bounds the copies of producers that stay alive, which could otherwise grow with the square of the model.
_MAX_COPIED_PRODUCERS = 64


@dataclass
class _Pending:
    """A producer and the reads of it. The latest op comes first, so all of its users have been decided by then."""

    op: Operation
    reads: list[Read] = field(default_factory=list)

    def __lt__(self, other: _Pending) -> bool:
        return other.op.is_before_in_block(self.op)


class _Fusion:
    def __init__(self, consumer: Structured) -> None:
        self.consumer = consumer
        self.absorbed = {consumer.op}
        self.copied: list[Operation] = []
        self.operations = scalars.operation_count(consumer.nest.values)
        self.inputs: set[Read] = set()
        self.definitions: dict[Read, Scalar] = {}
        self._queue: list[_Pending] = []
        self._pending: dict[Operation, _Pending] = {}
        self._notice(consumer.nest.reads)
        while self._queue:
            candidate = heapq.heappop(self._queue)
            with considering(candidate.op):
                self._inline(candidate.op, candidate.reads)

    def _notice(self, reads: list[Read]) -> None:
        for read in reads:
            if read in self.inputs or read in self.definitions:
                continue
            if (splat := constants.splat_of(read.source)) is not None:
                self.definitions[read] = splat
                continue
            self.inputs.add(read)
            op = graph.producer(read.source, *Structured.ROOTS)
            if op is None:
                continue
            with considering(op):
                require(
                    op.block == self.consumer.op.block,
                    "other-block",
                    "the consumer is inside control flow that the producer is outside of",
                )
                if op not in self._pending:
                    self._pending[op] = _Pending(op)
                    heapq.heappush(self._queue, self._pending[op])
                self._pending[op].reads.append(read)

    def _inline(self, op: Operation, reads: list[Read]) -> None:
        try:
            nest = read_nest(op)
        except OpaqueError as error:
            raise Refusal("opaque-producer", f"{op.name} cannot be fused: {error}") from None
        if not nest.is_elementwise:
            return
        others = [user for user in graph.users(*op.results) if user not in self.absorbed]
        require(
            not others or len(self.copied) < _MAX_COPIED_PRODUCERS,
            "too-many-copies",
            "too many producers would be computed twice",
        )
        require(
            not (others or len({read.index for read in reads}) > 1) or not rounding.exposed_products(nest.values),
            "rounds-twice",
            "a product would be computed twice, and could be rounded in one place and not in the other",
        )
        elements = _elements(nest, reads)
        new_inputs = scalars.find(Read, elements.values())
        operations = scalars.operation_count(elements.values())
        self._check_profit(op, nest, reads, others)
        costs = cost.current()
        prefer(
            len(self.inputs) - len(reads) + len(set(new_inputs) - self.inputs) <= costs.max_fused_inputs
            and self.operations + operations <= costs.max_fused_operations,
            "too-large",
            "the fused op would have more inputs or a longer body than compiles well",
        )

        if others:
            self.copied.append(op)
        else:
            self.absorbed.add(op)
        self.operations += operations
        self.inputs -= set(reads)
        self.definitions |= elements
        self._notice(new_inputs)

    def _check_profit(self, op: Operation, nest: Nest, reads: list[Read], others: list[Operation]) -> None:
        if nest.only_moves_data:
            return
        stored = sum(byte_count(result) for result in op.results)
        loaded = sum(byte_count(read.source) for read in nest.reads)
        ahead_of_time = (
            loaded >= stored
            and constants.is_constant(op.results[0])
            and not constants.is_constant(self.consumer.result)
        )
        prefer(not ahead_of_time, "constant-producer", "the producer is computed ahead of time")
        work = scalars.operation_count(nest.values)
        times = len({read.index for read in reads}) * self.consumer.nest.iterations / nest.iterations
        if times > 1:
            gain = Gain(dispatches=1, bytes=stored, operations=-work * nest.iterations * (times - 1))
            prefer_gain(gain, "recomputed", f"each element of the producer would be computed {times:.0f} times")
            prefer(
                work <= cost.current().max_repeated_operations,
                "recomputed",
                f"{work} operations would be repeated {times:.0f} times",
            )
        if others:
            cheap = work <= cost.current().max_repeated_operations and loaded < 1.5 * stored
            worthwhile = cheap and not self.copied and all(map(_could_absorb, others)) and not _is_epilogue(nest)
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


def _could_absorb(op: Operation) -> bool:
    user = Structured.match(op)
    return user is not None and is_fusible(user.nest)


def _is_epilogue(nest: Nest) -> bool:
    """Whether the op runs for free at the end of a reduction's dispatch."""
    sources = (Structured.of(read.source) for read in nest.reads if nest.repeats(read) == 1)
    return any(source is not None and not source.nest.is_elementwise for source in sources)


def inline_producers(consumer: Structured) -> Plan | None:
    fusion = _Fusion(consumer)
    live = consumer.nest.outputs_behind(
        [n for n, result in enumerate(consumer.op.results) if any(True for _ in result.uses)]
    )
    if not live or (not fusion.definitions and len(live) == len(consumer.op.results)):
        return None
    nest = fusion.nest().with_outputs(live)
    joined = [*fusion.absorbed, *fusion.copied]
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
