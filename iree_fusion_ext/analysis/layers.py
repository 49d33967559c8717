"""Finds the layers that a function repeats: runs of the same ops, wired the same way, on other weights."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from operator import attrgetter

import numpy as np

from iree_fusion_ext.ir import constants, graph, memo, scalars
from iree_fusion_ext.ir.bindings import Block, Operation, Value
from iree_fusion_ext.ir.contraction import Convolution, WholeExtreme, is_dequantization, is_fusible
from iree_fusion_ext.ir.expr import Dynamic, variables
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import behind_reshapes, byte_count, is_plain, is_tensor, shape_of, users_behind_reshapes

_MIN_LAYERS = 3
_MIN_OPS, _MAX_OPS = 3, 2048
# Each try walks the whole stretch. A run that is missed only takes longer to compile.
_MAX_STRETCHES, _MAX_CUTS = 8, 2
# Products whose weights fit a core's cache may share one kernel with the sums before and after them.
_MIN_WEIGHT_BYTES = 1 << 20
LEAVES = ("arith.constant", "flow.tensor.constant", "util.global.load")


@dataclass(frozen=True)
class _Step:
    op: Operation
    form: int
    """Ops of equal form compute the same function of what they need."""
    needs: Sequence[Value]
    results: Sequence[Value]


@dataclass(frozen=True)
class Layer:
    start: int
    steps: Sequence[_Step]
    inputs: Sequence[Value]
    """What the ops need from outside, in the order of first use."""
    carried: dict[int, int]
    """For each residual tensor from the layer before, its place in that one's `results`, counted from the end."""
    form: Hashable

    @property
    def ops(self) -> list[Operation]:
        return [step.op for step in self.steps]

    @cached_property
    def results(self) -> list[Value]:
        return [result for step in self.steps for result in step.results]


def runs_in(block: Block) -> list[list[Layer]]:
    """In the block's order. Only those count that can be rewritten apart from their neighbours to the same kernels."""
    forms: dict[Hashable, int] = {}
    steps = [_step(op.operation, forms) for op in block.operations if not _is_leaf(op.operation)]
    runs: dict[range, list[Layer]] = {}

    def is_free(stretch: range) -> bool:
        return all(stretch.stop <= taken.start or taken.stop <= stretch.start for taken in runs)

    stretches = _periodic_stretches(np.array([step.form for step in steps]))
    for stretch, period in islice((entry for entry in stretches if is_free(entry[0])), _MAX_STRETCHES):
        runs |= _run_in(steps, stretch, period)
    return [runs[taken] for taken in sorted(runs, key=min)]


def _is_leaf(op: Operation) -> bool:
    return op.name in LEAVES and graph.is_pure(op)


class _Numbering(dict[Value, int]):
    """Counts up from 0 for values that are defined, and down from -1 for those that come from outside."""

    def __init__(self) -> None:
        self.outside: list[Value] = []

    def __missing__(self, value: Value) -> int:
        self.outside.append(value)
        return self.setdefault(value, -len(self.outside))

    def define(self, values: Iterable[Value]) -> None:
        for value in values:
            self[value] = len(self)


def _step(op: Operation, forms: dict[Hashable, int]) -> _Step:
    numbers = _Numbering()

    def form_of(op: Operation) -> Hashable:
        operands = tuple([numbers[operand] for operand in op.operands])
        # This does not follow branches, so a region of several blocks is like no other.
        regions = [
            form_of_block(region.blocks[0]) if len(region.blocks) == 1 else len(region.blocks) and object()
            for region in op.regions
        ]
        numbers.define(results := op.results)
        return op.name, scalars.attributes_of(op), operands, *results.types, *regions

    def form_of_block(block: Block) -> Hashable:
        numbers.define(block.arguments)
        return *block.arguments.types, *[form_of(inner.operation) for inner in block.operations]

    form = form_of(op), *map(_number_in, numbers.outside)
    return _Step(op, forms.setdefault(form, len(forms)), numbers.outside, list(op.results))


@memo.of_unchanged_ir
def _number_in(value: Value) -> Hashable:
    """Of a scalar constant or a splat, which is compiled into its kernel."""
    op = graph.producer(value, "arith.constant")
    return op.attributes["value"] if op and (not is_tensor(value) or constants.splat_of(value)) else None


def _periodic_stretches(forms: np.ndarray) -> list[tuple[range, int]]:
    """With their periods. Those that would save the most come first."""
    found = []
    for period in range(_MIN_OPS, min(_MAX_OPS, len(forms) // _MIN_LAYERS) + 1):
        repeats, least = forms[:-period] == forms[period:], (_MIN_LAYERS - 1) * period
        if np.count_nonzero(repeats) >= least:
            ends = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
            found += [(range(start, stop + period), period) for start, stop in ends[np.diff(ends)[:, 0] >= least]]
    return sorted(found, key=lambda entry: entry[1] - len(entry[0]))


def _run_in(steps: Sequence[_Step], stretch: range, period: int) -> dict[range, list[Layer]]:
    """The stretch is cut at a residual tensor. Gives at most one run."""
    ops = (op for place in stretch[:period] for op in (steps[place].op, *graph.nested(steps[place].op)))
    # Layouts are chosen for a whole convolutional network, and its kernels reach across residual sums.
    if any(map(Convolution.match, ops)):
        return {}
    cuts = (first for first in stretch[:period] if any(map(_is_residual, steps[first + period - 1].results)))
    for first in islice(cuts, _MAX_CUTS):
        layers = (_layer(steps, start, period) for start in range(first, stretch.stop - period + 1, period))
        run = max((list(alike) for _, alike in groupby(layers, attrgetter("form"))), key=len)
        if len(run) >= _MIN_LAYERS and _stands_apart(run):
            return {range(run[0].start, run[-1].start + period): run}
    return {}


def _is_residual(value: Value) -> bool:
    """Whether a kernel is sure to end there: the tensor ends a product, and is needed across large weights."""
    users = list(users_behind_reshapes(value))
    if len(users) < 2 or any(user.block != graph.defining_block(value) for user in users):
        return False
    if any(map(WholeExtreme.match, users)):
        return False  # The kernel that computes a tensor also finds its extremes.
    first, *_, last = graph.in_order(users)
    between = graph.late_definitions(last.operands, first)
    weights = {operand for op in between for operand in op.operands if _is_weight(operand)}
    return sum(map(byte_count, weights)) >= _MIN_WEIGHT_BYTES and _ends_a_product(value)


def _ends_a_product(value: Value) -> bool:
    """Through sums, activations and norms. A quantized product ends before its result is widened again."""
    if (view := Structured.of(value)) is None or view.nest.only_moves_data or is_dequantization(view.nest):
        return False
    pending, seen = [view], {view.op}
    for view in pending:
        if not is_fusible(view.nest):
            return True
        for source in (Structured.of(behind_reshapes(read.source)) for read in view.nest.reads):
            if source and source.op not in seen and set(users_behind_reshapes(source.result)) <= seen:
                seen.add(source.op)
                pending.append(source)
    return False


def _is_weight(value: Value) -> bool:
    op = graph.producer(value)
    return op is not None and _is_leaf(op) and is_tensor(value) and is_plain(value)


def _layer(all_steps: Sequence[_Step], start: int, period: int) -> Layer:
    steps, before = all_steps[start : start + period], all_steps[max(0, start - period) : start]
    numbers, wiring = _Numbering(), []
    for step in steps:
        wiring.append((step.form, *[numbers[value] for value in step.needs]))
        numbers.define(step.results)
    earlier = [result for step in before for result in step.results]
    inputs = numbers.outside
    places = {
        value: place for place, value in enumerate(earlier, -len(earlier)) if value in numbers and _is_residual(value)
    }
    carried = {number: places[value] for number, value in enumerate(inputs) if value in places}
    sources = [(places[value], _shape(value)) if value in places else _source(value) for value in inputs]
    return Layer(start, steps, inputs, carried, (*wiring, *sources))


def _shape(value: Value) -> Hashable:
    return value.type, is_tensor(value) and shape_of(value)


def _source(value: Value) -> Hashable:
    """Equal for inputs that no rule would tell apart: weights of one shape, or inputs of the function."""
    if (op := graph.producer(value)) is None or (number := _number_in(value)) is not None:
        return value if op is None else number
    is_opaque = _is_weight(value) or (op.name == "hal.tensor.import" and is_plain(value))
    return (op.name, constants.is_literal(value), _shape(value)) if is_opaque else (value,)


def _stands_apart(run: Sequence[Layer]) -> bool:
    """Whether only residual tensors and results of the function leave the layers, with sizes that are known outside."""
    carried, inside = set(run[0].carried.values()), {op for layer in run for op in layer.ops}
    if not carried:
        return False
    for layer in run:
        for place, users in leaving(layer, inside):
            sizes = variables(*shape_of(layer.results[place])) if is_tensor(layer.results[place]) else ()
            if any(isinstance(size, Dynamic) and graph.producer(size.value) in inside for size in sizes):
                return False
            if place not in carried and not all(map(graph.is_export, users)):
                return False
    return True


def leaving(layer: Layer, inside: Collection[Operation]) -> Iterator[tuple[int, list[Operation]]]:
    """The results that other ops than those `inside` use: their places, counted from the end, and those ops."""
    block = layer.steps[0].op.block
    for place, result in enumerate(layer.results, -len(layer.results)):
        users = (graph.ancestor_in(block, use.owner.operation) or use.owner.operation for use in result.uses)
        if outside := [user for user in users if user not in inside]:
            yield place, outside
