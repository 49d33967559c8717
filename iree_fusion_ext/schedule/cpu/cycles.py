"""Estimates the cycles of a compute, for each shape of its register tile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Loop, estimate, iterations, loops_in, stride
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Scalar
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import InBounds, Load, Reduce, positions_in
from iree_fusion_ext.schedule.cpu.packing import CYCLES_PER_TURNED_ELEMENT, can_pack
from iree_fusion_ext.schedule.cpu.tile import can_transpose, is_contiguous
from iree_fusion_ext.schedule.schedule import MIN_ROWS_TO_TRANSPOSE
from iree_fusion_ext.target.machine import CACHE_LINE_BYTES, Core

_HORIZONTAL_CYCLES = 20
_CYCLES_PER_STREAMED_VECTOR = 3
_LOADS_PER_TRANSPOSED_VECTOR = 5
_LOADS_PER_WIDENED_SCALAR = 6

_Counts = Counter[tuple[bool, bool]]


def scattered_loads(reduction: Reduce, vector: Loop) -> list[Load]:
    """Those that take a vector lane by lane, which is much code to unroll."""
    return [load for load in reduction.loads if not is_contiguous(load, vector)]


def along(reduction: Reduce, lanes: int) -> Loop | None:
    """The loop of a reduction that vectors can run along."""
    loops = [
        loop
        for loop in (reduction.loops if reduction.combiner else ())
        if all(is_contiguous(load, loop) for load in reduction.loads if not load.gathered)
        and (not isinstance(loop.size, int) or loop.size >= lanes)
    ]
    return max(loops, key=lambda loop: estimate(loop.size), default=None)


def scalar_cycles(compute: Compute, lanes: int, core: Core) -> float:
    """With one point at a time."""
    cycles = float(len(compute.nodes))
    for reduction in compute.reductions:
        steps = iterations(reduction.loops)
        work = max(len(reduction.loads) / core.loads, scalars.operation_count(reduction.updates) / core.operations)
        is_serial = along(reduction, lanes) is None
        cycles += steps * max(work, core.latency) if is_serial else steps / lanes * max(work, 1.5) + _HORIZONTAL_CYCLES
    return iterations(compute.loops) * cycles


def packing_cycles(compute: Compute, vector: Loop) -> float:
    """Of the copies that each call must make first, for vectors to run along that loop."""
    turned = [load for load in compute.loads if not is_contiguous(load, vector) and can_pack(compute, load, vector)]
    return CYCLES_PER_TURNED_ELEMENT * sum(iterations(load.loops) for load in turned if not load.buffer.is_constant)


def dependence(compute: Compute) -> dict[Scalar, set[Loop]]:
    depends: dict[Scalar, set[Loop]] = {}
    for node in (*compute.nodes, *compute.targets):
        own = compute.loops if isinstance(node, Accumulator | InBounds) else loops_in(*positions_in(node))
        depends[node] = set(own).union(*(depends[operand] for operand in node.operands))
    return depends


class TileModel:
    """The work of one tile, counted by whether it repeats for each vector and for each row."""

    def __init__(
        self,
        compute: Compute,
        depends: dict[Scalar, set[Loop]],
        vector: Loop,
        lanes: int,
        row: Loop | None,
        may_pack: bool,
    ) -> None:
        quantized = [load for load in compute.factors if load.bytes <= 1]

        def access(load: Load, transposing: bool) -> int:
            if load in quantized and vector not in load.loops:
                return _LOADS_PER_WIDENED_SCALAR
            if is_contiguous(load, vector) or (may_pack and can_pack(compute, load, vector)):
                return 1
            if transposing and can_transpose(compute, load, vector, row, lanes):
                return _LOADS_PER_TRANSPOSED_VECTOR
            # Lanes that lie far apart each need a cache line of their own.
            return (3 if estimate(stride(load.address, vector)) * load.bytes >= CACHE_LINE_BYTES else 2) * lanes

        def count(nodes: Sequence[Scalar], transposing: bool = False) -> tuple[_Counts, _Counts]:
            loads, operations = _Counts(), _Counts()
            for node in nodes:
                kind = vector in depends[node], row in depends[node]
                if isinstance(node, Load):
                    loads[kind] += access(node, transposing)
                elif isinstance(node, Apply):
                    operations[kind] += 1
            return loads, operations

        self.reductions = []
        for reduction in compute.reductions:
            loads, operations = count(scalars.walk(reduction.updates))
            if reduction.factors:
                operations[True, row is not None] -= 1  # The product and the sum are one instruction.
            streamed = sum(vector in load.loops and compute.reuse(load) == 1 for load in reduction.factors)
            self.reductions.append((iterations(reduction.loops), loads, operations, streamed))
        inside = {node for reduction in compute.reductions for node in scalars.walk(reduction.updates)}
        rest = [*(node for node in compute.nodes if node not in inside), *compute.targets]
        self.rest = {transposing: count(rest, transposing) for transposing in (False, True)}

    def cycles(self, vectors: int, rows: int, core: Core) -> float:
        def total(counts: _Counts) -> float:
            return sum(n * (vectors if v else 1) * (rows if r else 1) for (v, r), n in counts.items())

        rest = self.rest[rows % MIN_ROWS_TO_TRANSPOSE == 0]
        cycles = 4 + 2 * total(rest[0]) / core.loads + total(rest[1]) / core.operations
        for steps, loads, operations, streamed in self.reductions:
            # Loads are never quite free, which favours the squarer of two tiles that both keep the ports busy.
            loading = total(loads) / core.loads
            busy = max(loading, total(operations) / core.operations, core.latency) + 0.15 * loading + 0.1 * vectors
            cycles += steps * max(busy, _CYCLES_PER_STREAMED_VECTOR * streamed * vectors if rows == 1 else 0)
        return cycles
