"""Chooses the register tile of a stage by estimating the cycles of each candidate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import ceil

from iree_fusion_ext.ir import constants, scalars
from iree_fusion_ext.ir.contraction import split_step
from iree_fusion_ext.ir.expr import Loop, bounds, estimate, iterations, loops_in, stride
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Position, Scalar
from iree_fusion_ext.kernels import nibbles
from iree_fusion_ext.kernels.kernel import Buffer, Fold, Inside, Load, Stage
from iree_fusion_ext.kernels.machine import Machine

REDUCTION_KINDS = {
    "arith.addf": "add",
    "arith.addi": "add",
    "arith.maximumf": "maximumf",
    "arith.minimumf": "minimumf",
    "arith.maxnumf": "maxnumf",
    "arith.minnumf": "minnumf",
    "arith.maxsi": "maxsi",
    "arith.minsi": "minsi",
    "arith.maxui": "maxui",
    "arith.minui": "minui",
}

# A core starts two loads and two vector operations a cycle, and an accumulator is ready again after four cycles.
_PORTS = 2
_LATENCY = 4
_HORIZONTAL_CYCLES = 20
_CYCLES_PER_UNROLLED_POINT = 8
# Rows this far apart compete for the eight ways of one set of the first-level cache.
_CACHE_WAY_BYTES = 4096
_MAX_ALIASING_ROWS = 6
_CYCLES_PER_STREAMED_VECTOR = 3
_MIN_REUSE_TO_PACK = 8
_MAX_UNROLLED_OPERATIONS = 1500


@dataclass(frozen=True)
class Schedule:
    """A tile of `rows` by `width` points, the latter in vectors of `lanes`. Without `vector`, folds are vectorized."""

    vector: Loop | None = None
    lanes: int = 1
    width: int = 1
    row: Loop | None = None
    rows: int = 1
    cycles: float = 0
    panel: Loop = field(default_factory=lambda: Loop(0))
    """In a packed operand's address, the number of the tile along `vector`."""
    lane: Loop = field(default_factory=lambda: Loop(0))
    """In a packed operand's address, the place within that tile."""

    def step(self, loop: Loop) -> int:
        return self.width if loop is self.vector else self.rows if loop is self.row else 1

    def for_short_loops(self) -> Schedule:
        """The schedule for when a loop of run-time size turns out shorter than the tile."""
        short = self
        if self.vector is not None and not isinstance(self.vector.size, int):
            short = replace(short, lanes=1, width=1)
        if self.row is not None and not isinstance(self.row.size, int):
            short = replace(short, rows=1)
        return short


def can_pack(stage: Stage, load: Load, vector: Loop) -> bool:
    """Whether the operand can be copied into the order of its use, and is used often enough for that to pay."""
    source, fold = load.source, stage.fold_around(load)
    assert isinstance(source, Buffer)
    if (
        fold is None
        or source.value is None
        or load.guard
        or vector not in load.loops
        or not set(load.loops) & set(fold.loops)
    ):
        return False
    # Nibbles are packed ahead of time or not at all, since no kernel stores them.
    if nibbles.is_nibble(source.element) and not (constants.is_literal(source.value) and bounds(load.address)):
        return False
    overlaps = iterations(load.loops) > estimate(source.size)
    return not overlaps and (
        source.is_constant
        or stage.reuse(load) >= _MIN_REUSE_TO_PACK
        or (load in fold.factors and stage.reuse(load) > 1)
    )


def along(fold: Fold, lanes: int) -> Loop | None:
    """The loop of a fold that vectors can run along."""
    step = split_step(fold.step)
    if step is None or step[0] not in REDUCTION_KINDS:
        return None
    contiguous = [loop for loop in fold.loops if all(stride(load.address, loop) in (0, 1) for load in fold.loads)]
    return max(
        (loop for loop in contiguous if estimate(loop.size) >= lanes),
        key=lambda loop: estimate(loop.size),
        default=None,
    )


def choose(stage: Stage, machine: Machine) -> Schedule:
    best = min(_candidates(stage, machine), key=lambda schedule: schedule.cycles)
    if not stage.unrolled:
        return best
    # Its points share their loads and much of their arithmetic, and one vector of each fills the registers.
    return replace(best, width=best.lanes, cycles=iterations(stage.loops) / best.lanes * _CYCLES_PER_UNROLLED_POINT)


def _candidates(stage: Stage, machine: Machine) -> Iterator[Schedule]:
    depends = _dependence(stage)
    yield Schedule(cycles=_scalar_cycles(stage, machine))
    for vector in (loop for loop in stage.loops if loop not in stage.unrolled):
        size = estimate(vector.size)
        lanes = min(machine.lanes, size)
        others = [loop for loop in stage.loops if loop is not vector]
        for row in [None, *others] if stage.folds else [None]:
            model = _Model(stage, depends, vector, lanes, row)
            widest = min(8 if stage.folds else 4, ceil(size / lanes))
            for vectors in [min(machine.vectors, widest)] if machine.vectors and stage.folds else range(1, widest + 1):
                most_rows = 1 if row is None else min(estimate(row.size), (machine.registers - 1) // vectors - 1)
                if row is not None and _rows_share_a_cache_set(stage, row):
                    most_rows = min(most_rows, _MAX_ALIASING_ROWS)
                for rows in range(1 if row is None else 2, most_rows + 1):
                    if vectors * rows > 1 and vectors * rows * len(stage.nodes) > _MAX_UNROLLED_OPERATIONS:
                        break
                    schedule = Schedule(vector, lanes, min(size, vectors * lanes), row, rows)
                    tiles = 1
                    for loop in stage.loops:
                        tiles *= ceil(estimate(loop.size) / schedule.step(loop))
                    yield replace(schedule, cycles=tiles * model.tile_cycles(vectors, rows))


def _rows_share_a_cache_set(stage: Stage, row: Loop) -> bool:
    steps = (stride(load.address, row) for fold in stage.folds for load in fold.factors)
    return any(isinstance(step, int) and step and 4 * step % _CACHE_WAY_BYTES == 0 for step in steps)


def _dependence(stage: Stage) -> dict[Scalar, set[Loop]]:
    depends: dict[Scalar, set[Loop]] = {}
    for node in stage.nodes:
        match node:
            case Load():
                depends[node] = set(node.loops)
            case Position():
                depends[node] = set(loops_in(node.expr))
            case Accumulator() | Inside():
                depends[node] = set(stage.loops)
            case _:
                depends[node] = set().union(*(depends[operand] for operand in node.operands))
    return depends


def _scalar_cycles(stage: Stage, machine: Machine) -> float:
    cycles = float(len(stage.nodes))
    for fold in stage.folds:
        steps = iterations(fold.loops)
        work = max(len(fold.loads), scalars.operation_count([fold.step])) / _PORTS
        cycles += (
            steps * max(work, _LATENCY)
            if along(fold, machine.lanes) is None
            else steps / machine.lanes * max(work, 1.5) + _HORIZONTAL_CYCLES
        )
    return iterations(stage.loops) * cycles


class _Model:
    """The work of one tile, counted by whether it repeats for each vector and for each row."""

    def __init__(
        self, stage: Stage, depends: dict[Scalar, set[Loop]], vector: Loop, lanes: int, row: Loop | None
    ) -> None:
        def kind(loops: set[Loop]) -> tuple[bool, bool]:
            return vector in loops, row in loops

        def access(load: Load) -> float:
            whole = stride(load.address, vector) in (0, 1) or can_pack(stage, load, vector)
            return 1 if whole else 2 * lanes

        def count(nodes: list[Scalar]) -> tuple[Counter[tuple[bool, bool]], Counter[tuple[bool, bool]]]:
            loads: Counter[tuple[bool, bool]] = Counter()
            operations: Counter[tuple[bool, bool]] = Counter()
            for node in nodes:
                if isinstance(node, Load):
                    loads[kind(depends.get(node) or set(node.loops))] += access(node)  # type: ignore[assignment]
                elif isinstance(node, Apply):
                    operations[kind(depends[node])] += 1
            return loads, operations

        self.folds = []
        for fold in stage.folds:
            loads, operations = count(scalars.walk([fold.step]))
            if fold.factors:
                operations[True, row is not None] -= 1  # The product and the sum are one instruction.
            streamed = sum(vector in load.loops and stage.reuse(load) == 1 for load in fold.factors)
            self.folds.append((iterations(fold.loops), loads, operations, streamed))
        inside = {node for fold in stage.folds for node in scalars.walk([fold.step])}
        self.rest = count(
            [*(node for node in stage.nodes if node not in inside), *(store.target for store in stage.stores)]
        )

    def tile_cycles(self, vectors: int, rows: int) -> float:
        def issue(counts: Counter[tuple[bool, bool]]) -> float:
            return sum(n * (vectors if v else 1) * (rows if r else 1) for (v, r), n in counts.items()) / _PORTS

        cycles = 4 + 2 * issue(self.rest[0]) + issue(self.rest[1])
        for steps, loads, operations, streamed in self.folds:
            # Loads are never quite free, which favours the squarer of two tiles that both keep the ports busy.
            busy = max(issue(loads), issue(operations), _LATENCY) + 0.15 * issue(loads) + 0.1 * vectors
            cycles += steps * max(busy, _CYCLES_PER_STREAMED_VECTOR * streamed * vectors if rows == 1 else 0)
        return cycles
