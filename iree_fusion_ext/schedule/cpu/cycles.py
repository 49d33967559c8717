"""Estimates the cycles of a compute, for each shape of its register tile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from math import ceil, prod
from typing import TypeAlias

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Loop, estimate, iterations, loops_in, stride
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Scalar
from iree_fusion_ext.kernel.dots import summed_in_blocks
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import InBounds, Load, Reduce, positions_in
from iree_fusion_ext.schedule.cpu.packing import CYCLES_PER_TURNED_ELEMENT, can_pack
from iree_fusion_ext.schedule.cpu.tile import can_interleave, can_transpose, is_contiguous, is_shuffled
from iree_fusion_ext.schedule.cpu.windows import Overlap
from iree_fusion_ext.schedule.schedule import MIN_ROWS_TO_TRANSPOSE
from iree_fusion_ext.target.machine import CACHE_LINE_BYTES, Core

_HORIZONTAL_CYCLES = 20
_CYCLES_PER_STREAMED_VECTOR = 3
_LOADS_PER_TRANSPOSED_VECTOR = 5
_LOADS_PER_WIDENED_SCALAR = 6
_LOADS_PER_UNCACHED_VECTOR = 3
_OPERATIONS_PER_TEST = 2
# To convert, shift and scale the sum of a block, and to widen a vector of weights.
_OPERATIONS_PER_BLOCK, _OPERATIONS_TO_UNPACK = 4, 2

Dependence: TypeAlias = dict[Scalar, set[Loop]]


def scattered_loads(reduction: Reduce, vector: Loop) -> list[Load]:
    """Those that take a vector lane by lane, which is much code to unroll."""
    return [load for load in reduction.loads if not is_contiguous(load, vector) and not is_shuffled(load, vector)]


def along(reduction: Reduce, lanes: int, core: Core) -> Loop | None:
    """The loop of a reduction that vectors run along, if that is faster than one step at a time."""
    loops = [loop for loop in reduction.loops if not isinstance(loop.size, int) or loop.size >= lanes]
    return min([None, *(loops if reduction.combiner else ())], key=lambda loop: _reducing(reduction, loop, lanes, core))


def _reducing(reduction: Reduce, along: Loop | None, lanes: int, core: Core) -> float:
    """The cycles for one point."""
    steps, operations = iterations(reduction.loops), scalars.operation_count(reduction.updates) / core.operations
    if along is None:
        return steps * max(len(reduction.loads) / core.loads, operations, core.latency)
    loads = sum(_loads_for_a_vector(load, along, lanes) for load in reduction.loads)
    length = max(1, estimate(along.size))
    vectors = steps / length * (ceil(length / lanes) if isinstance(along.size, int) else length / lanes)
    return vectors * max(loads / core.loads, operations, 1.5)


def _loads_for_a_vector(load: Load, vector: Loop, lanes: int) -> float:
    if is_contiguous(load, vector):
        return 1
    step = abs(estimate(stride(load.address, vector)))
    if is_shuffled(load, vector):
        return 2 * step
    # Lanes that lie far apart each need a cache line of their own.
    return (3 if step * load.bytes >= CACHE_LINE_BYTES else 2) * lanes


def scalar_cycles(compute: Compute, lanes: int, core: Core) -> float:
    """With one point at a time."""
    cycles = float(len(compute.nodes))
    for reduction in compute.reductions:
        loop = along(reduction, lanes, core)
        cycles += _reducing(reduction, loop, lanes, core) + _HORIZONTAL_CYCLES * (loop is not None)
    return iterations(compute.loops) * cycles


def packing_cycles(compute: Compute, vector: Loop) -> float:
    """Of the copies that each call must make first, for vectors to run along that loop."""
    turned = [load for load in compute.loads if not is_contiguous(load, vector) and can_pack(compute, load, vector)]
    return CYCLES_PER_TURNED_ELEMENT * sum(iterations(load.loops) for load in turned if not load.buffer.is_constant)


def dependence(compute: Compute) -> Dependence:
    depends: Dependence = {}
    for node in (*compute.nodes, *compute.targets):
        own = compute.loops if isinstance(node, Accumulator | InBounds) else loops_in(*positions_in(node))
        depends[node] = set(own).union(*(depends[operand] for operand in node.operands))
    return depends


class _Work:
    """Loads and operations, counted by whether they repeat for each vector and for each row."""

    def __init__(self) -> None:
        self.loads, self.operations, self.tests = (defaultdict[tuple[bool, bool], float](float) for _ in range(3))

    def totals(self, vectors: int, rows: int, at_borders: float) -> tuple[float, float]:
        loads, operations, tests = (
            sum(count * (vectors if across else 1) * (rows if down else 1) for (across, down), count in counts.items())
            for counts in (self.loads, self.operations, self.tests)
        )
        return loads, operations + at_borders * tests


class TileModel:
    """The work of one tile of any shape, with its lanes along `vector` and its rows along `row`."""

    def __init__(
        self, compute: Compute, depends: Dependence, vector: Loop, lanes: int, row: Loop | None, may_pack: bool
    ) -> None:
        self.compute, self.depends, self.vector, self.lanes, self.row = compute, depends, vector, lanes, row
        self.may_pack = may_pack
        self.reductions = []
        for reduction in compute.reductions:
            blocks = summed_in_blocks(reduction)
            work = self._work(scalars.walk([blocks.integer] if blocks else reduction.updates), reduction)
            if blocks:
                work.operations[True, row is not None] += _OPERATIONS_PER_BLOCK / iterations(reduction.loops[-1:])
                for narrow in (word for word in blocks.integer.operands if word.type.width < 32):
                    work.operations[vector in depends[narrow], row in depends[narrow]] += _OPERATIONS_TO_UNPACK
            elif reduction.factors:
                work.operations[True, row is not None] -= 1  # The product and the sum are one instruction.
            streamed = sum(vector in load.loops and compute.reuse(load) == 1 for load in reduction.factors)
            overlap = Overlap.of(reduction, vector, row)
            shared = self._loads(overlap.image, reduction) if overlap else 0
            self.reductions.append((iterations(reduction.loops), work, streamed, overlap, shared))
        inside = {node for reduction in compute.reductions for node in scalars.walk(reduction.updates)}
        self._rest = [*(node for node in compute.nodes if node not in inside), *compute.targets]
        self._rest_by_shape: dict[tuple[bool, bool], _Work] = {}
        self._bounds = [
            (*(abs(estimate(stride(position, loop))) if loop else 0 for loop in (vector, row)), estimate(size))
            for position, size in dict.fromkeys(
                bound for part in compute.reductions for load in part.loads for bound in load.guard
            )
        ]

    def _work(self, nodes: Sequence[Scalar], reduction: Reduce | None, turned: Collection[Load] = ()) -> _Work:
        work = _Work()
        for node in nodes:
            kind = self.vector in self.depends[node], self.row in self.depends[node]
            if isinstance(node, Load):
                # LLVM takes a vector of an odd length in pieces.
                pieces = self.lanes.bit_count() if self.vector in node.loops else 1
                work.loads[kind] += (
                    _LOADS_PER_TRANSPOSED_VECTOR if node in turned else pieces * self._loads(node, reduction)
                )
                work.tests[kind] += _OPERATIONS_PER_TEST * bool(node.guard and reduction)
            elif isinstance(node, Apply):
                work.operations[kind] += 1
        return work

    def _loads(self, load: Load, reduction: Reduce | None) -> float:
        compute, vector = self.compute, self.vector
        if load.bytes <= 1 and load in compute.factors and vector not in load.loops:
            return _LOADS_PER_WIDENED_SCALAR
        if self.may_pack and can_pack(compute, load, vector):
            return 1
        if reduction is None or vector not in load.loops or not is_contiguous(load, vector):
            is_scatter = load in compute.targets and is_shuffled(load, vector)
            return 2 * self.lanes if is_scatter else _loads_for_a_vector(load, vector, self.lanes)
        # A window that slides along the lanes starts anywhere, and so mostly lies in two cache lines.
        if any(stride(load.address, tap) in range(1, self.lanes) for tap in reduction.loops):
            return 1 + self.lanes * load.bytes / CACHE_LINE_BYTES
        # Each few channels of a window's pixels lie in lines of their own, which the last tile did not bring in.
        is_window = reduction.slides and not load.buffer.is_constant and compute.reuse(load) == 1
        return _LOADS_PER_UNCACHED_VECTOR if is_window else 1

    def _after_the_reductions(self, rows: int) -> _Work:
        compute, vector, row = self.compute, self.vector, self.row
        shape = transposes, is_whole = rows % MIN_ROWS_TO_TRANSPOSE == 0, row is not None and rows == row.size
        if shape not in self._rest_by_shape:
            accesses = (*compute.loads, *compute.targets)
            turned = [load for load in accesses if transposes and can_transpose(compute, load, vector, row, self.lanes)]
            turned += [target for target in compute.targets if is_whole and can_interleave(target, vector, row)]
            self._rest_by_shape[shape] = self._work(self._rest, None, turned)
        return self._rest_by_shape[shape]

    def _at_borders(self, vectors: int, rows: int) -> float:
        """The share of the tiles that a guard cuts through. Only those test their loads."""
        spans = ((max(1, across * vectors * self.lanes + down * rows), size) for across, down, size in self._bounds)
        return 1 - prod(max(0, 1 - 2 * span / max(1, size)) for span, size in spans)

    def cycles(self, vectors: int, rows: int, core: Core) -> float:
        loads, operations = self._after_the_reductions(rows).totals(vectors, rows, 0)
        cycles, at_borders = 4 + 2 * loads / core.loads + operations / core.operations, self._at_borders(vectors, rows)
        for steps, work, streamed, overlap, shared in self.reductions:
            share = overlap.share(rows) if overlap else 1
            loads, operations = work.totals(vectors, rows, at_borders * share)
            loads -= shared * vectors * rows * (1 - share)
            # Loads are never quite free, which favours the squarer of two tiles that both keep the ports busy.
            loading = loads / core.loads
            busy = max(loading, operations / core.operations, core.latency) + 0.15 * loading + 0.1 * vectors
            cycles += steps * max(busy, _CYCLES_PER_STREAMED_VECTOR * streamed * vectors if rows == 1 else 0)
        return cycles
