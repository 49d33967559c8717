"""Chooses the register tile of a compute, and the tails that go with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from iree_fusion_ext.ir.expr import Loop, estimate, is_open, iterations, stride
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.ir.scalars import Apply
from iree_fusion_ext.kernel import nibbles
from iree_fusion_ext.kernel.dots import summed_in_blocks
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.schedule.choices import Choices
from iree_fusion_ext.schedule.cpu import cycles
from iree_fusion_ext.schedule.cpu.packing import can_pack
from iree_fusion_ext.schedule.cpu.tile import Tile, can_interleave, can_transpose
from iree_fusion_ext.schedule.cpu.windows import Overlap
from iree_fusion_ext.schedule.schedule import MAX_POINTS_TO_SCALE_LATE, Level, Tail
from iree_fusion_ext.target.instructions import LOOK_UP
from iree_fusion_ext.target.machine import CACHE_LINE_BYTES, Machine

_CYCLES_PER_UNROLLED_POINT = 8
_MAX_ALIASING_ROWS = 6
_MAX_UNROLLED_OPERATIONS = 1500
_MAX_VECTORS, _MAX_VECTORS_IN_A_MAP = 8, 4
# Such points share few loads, so more than hide the latency of a step only take longer to compile.
_MAX_POINTS_WITHOUT_PRODUCTS = 8
# A hint is no promise, so a tile is never fitted to fewer iterations than this.
_MIN_ASSUMED_SIZE = 24


class Split(NamedTuple):
    size: int
    tail: Tail = "none"
    smaller: tuple[int, ...] = ()


@dataclass(frozen=True)
class _Candidate:
    cycles: float
    vector: Loop | None = None
    lanes: int = 1
    vectors: int = 1
    row: Loop | None = None
    rows: int = 1
    packing_cycles: float = 0


def choose_tile(compute: Compute, machine: Machine, choices: Choices, name: Callable[[Loop], str]) -> Tile:
    search = _Search(compute, machine, choices, name)
    best = min(search.candidates(), key=lambda candidate: candidate.cycles + candidate.packing_cycles)
    if best.vector is None:
        return Tile(best.cycles)
    vectors, estimated = best.vectors, best.cycles
    if compute.choosing_loops:
        # Its points share their loads and much of their arithmetic, and one vector of each fills the registers.
        vectors, estimated = 1, iterations(compute.loops) / best.lanes * _CYCLES_PER_UNROLLED_POINT
    across = Level((best.vector,), "serial", *search.vector_split(best.vector, best.lanes, vectors))
    down = Level((best.row,), "serial", *search.row_split(best.row, best.rows)) if best.row else None
    return Tile(estimated, across, best.lanes, down)


def _assumed(loop: Loop) -> int:
    return max(estimate(loop.size), _MIN_ASSUMED_SIZE if is_open(loop.size) else 1)


class _Search:
    def __init__(self, compute: Compute, machine: Machine, choices: Choices, name: Callable[[Loop], str]) -> None:
        self.compute, self.machine, self.choices, self.name = compute, machine, choices, name
        self.may_overlap = choices.overlap and not compute.reads_its_result

    def vector_split(self, loop: Loop, lanes: int, vectors: int) -> Split:
        if not isinstance(loop.size, int):
            return Split(vectors * lanes, "mask", (lanes,))
        width = min(vectors * lanes, loop.size if self.may_overlap else loop.size // lanes * lanes)
        if loop.size % width == 0:
            return Split(width)
        return Split(width, "overlap") if self.may_overlap else Split(width, "mask", (lanes,))

    def row_split(self, loop: Loop, rows: int) -> Split:
        if not isinstance(loop.size, int):
            middle = rows // 2 if rows <= 8 else 4
            return Split(rows, "peel", (middle, 1) if middle > 1 else (1,))
        rest = loop.size % rows
        return Split(rows) if not rest else Split(rows, "overlap") if self.may_overlap else Split(rows, "peel", (rest,))

    def candidates(self) -> Iterator[_Candidate]:
        compute, choices = self.compute, self.choices
        depends = cycles.dependence(compute)
        # A tile is skipped as a whole, so its points must share their condition.
        fixed = {*compute.choosing_loops, *(depends[compute.condition] if compute.condition else ())}
        loops = [loop for loop in compute.loops if loop not in fixed]
        if all(self.name(loop) != choices.vector for loop in loops):
            yield _Candidate(cycles.scalar_cycles(compute, self.machine.lanes, self.machine.core))
        for vector, lanes in (
            (loop, lanes) for loop in self._named(loops, choices.vector) for lanes in self._lanes(loop)
        ):
            packing = cycles.packing_cycles(compute, vector) if choices.pack else 0
            for row in self._named([None, *(loop for loop in loops if loop is not vector)], choices.row):
                if row is None or self._has_use_for(row, vector, lanes):
                    model = cycles.TileModel(compute, depends, vector, lanes, row, choices.pack)
                    for vectors, rows in self._shapes(vector, lanes, row):
                        cost = self._cycles(model, vector, lanes, vectors, row, rows)
                        yield _Candidate(cost, vector, lanes, vectors, row, rows, packing)

    def _named(self, loops: Sequence[Loop | None], wanted: str | None) -> list[Loop]:
        return [loop for loop in loops if loop and self.name(loop) == wanted] or loops  # type: ignore[return-value]

    def _lanes(self, vector: Loop) -> list[int]:
        """A short loop is one vector, or two of a power of two that overlap."""
        whole = min(self.machine.lanes, _assumed(vector))
        is_odd = whole.bit_count() > 1 and self.may_overlap and isinstance(vector.size, int)
        return [whole, 1 << whole.bit_length() - 1] if is_odd else [whole]

    def _has_use_for(self, row: Loop, vector: Loop, lanes: int) -> bool:
        """Without a reduction, rows serve only to be turned in registers."""
        compute = self.compute
        turns = any(can_transpose(compute, load, vector, row, lanes) for load in compute.loads)
        turns = turns or any(can_interleave(target, vector, row) for target in compute.targets)
        return bool(compute.reductions) or (turns and not compute.choosing_loops)

    def _shapes(self, vector: Loop, lanes: int, row: Loop | None) -> Iterator[tuple[int, int]]:
        """Each as its vectors and its rows."""
        reduces = bool(self.compute.reductions)
        operations = len(self.compute.nodes) + 2 * lanes * sum(
            not (self.choices.pack and can_pack(self.compute, load, vector))
            for reduction in self.compute.reductions
            for load in cycles.scattered_loads(reduction, vector)
        )
        for vectors in self._widths(vector, lanes, row):
            if row is not None and self.choices.rows and reduces:
                yield vectors, min(self.choices.rows, _assumed(row))
                continue
            for rows in [1] if row is None else range(2, self._most_rows(vector, lanes, vectors, row) + 1):
                if vectors * rows == 1 or vectors * rows * operations <= _MAX_UNROLLED_OPERATIONS:
                    yield vectors, rows

    def _widths(self, vector: Loop, lanes: int, row: Loop | None) -> Sequence[int]:
        in_a_line = ceil(CACHE_LINE_BYTES / 4 / lanes)  # A transposing tile should store whole lines.
        most = _MAX_VECTORS if self.compute.reductions else in_a_line if row else _MAX_VECTORS_IN_A_MAP
        widest = min(most, ceil(_assumed(vector) / lanes))
        if self.choices.vectors and self.compute.reductions:
            return [min(self.choices.vectors, widest)]
        return range(min(1 + self._is_tight(vector), widest), widest + 1)

    def _most_rows(self, vector: Loop, lanes: int, vectors: int, row: Loop) -> int:
        compute, registers = self.compute, self.machine.registers
        if not compute.reductions:
            return min(_assumed(row), max(lanes, 4))
        held = sum(vector in load.loops for load in compute.block_constants)
        room = (registers - self._spare) // vectors - 1 - held
        if any(map(summed_in_blocks, compute.reductions)):  # Each point then has a sum of integers too.
            room = max(2, (room + held) // 2)
        elif held and self._is_tight(vector):  # A scale that is applied late takes no register.
            room = min(room + 1, MAX_POINTS_TO_SCALE_LATE // vectors)
        overlaps = (Overlap.of(reduction, vector, row) for reduction in compute.reductions if reduction.factors)
        limits = [
            _assumed(row),
            room,
            *((registers - self._spare - 1) // vectors - overlap.live_taps for overlap in overlaps if overlap),
        ]
        if not compute.is_product:
            limits.append(max(1, _MAX_POINTS_WITHOUT_PRODUCTS // vectors))
        if self._rows_share_a_cache_set(row):
            limits.append(_MAX_ALIASING_ROWS)
        if self._widens_each_point(vector, row):
            limits.append(registers // 2 // vectors)
        return min(limits)

    def _is_tight(self, vector: Loop) -> bool:
        """With sixteen registers, LLVM sums into that of a broadcast which is used once, and then spills sums."""
        return self.machine.registers <= 16 and self._widens_weights(vector)

    @lazy
    def _spare(self) -> int:
        """The registers that are needed beside the sums and a row of weights."""
        names = {node.name for node in self.compute.nodes if isinstance(node, Apply)}
        if any(nibbles.is_nibble(load.element) for load in self.compute.loads):
            return self.machine.core.spare_registers + (2 if LOOK_UP.name in names else 3)
        return self.machine.core.spare_registers + sum(
            dot.temporaries for dot in self.machine.dots if dot.name in names
        )

    def _widens_weights(self, vector: Loop) -> bool:
        sums = (reduction for reduction in self.compute.reductions if reduction.combiner == "arith.addf")
        return any(load.bytes < 4 and vector in load.loops for reduction in sums for load in reduction.factors)

    def _widens_each_point(self, vector: Loop, row: Loop) -> bool:
        """As a depthwise convolution of bytes does, whose neighbouring rows then share registers of widened data."""
        return any(load.bytes < 4 and vector in load.loops and row in load.loops for load in self.compute.factors)

    def _rows_share_a_cache_set(self, row: Loop) -> bool:
        steps = ((stride(load.address, row), load.bytes) for load in self.compute.factors)
        way = self.machine.core.cache_way_bytes
        return any(isinstance(step, int) and step and size * step % way == 0 for step, size in steps)

    def _cycles(
        self, model: cycles.TileModel, vector: Loop, lanes: int, vectors: int, row: Loop | None, rows: int
    ) -> float:
        across = _tiles(vector, self.vector_split(vector, lanes, vectors), lanes)
        down = [(1.0, 1)] if row is None else _tiles(row, self.row_split(row, rows), 1)
        others = iterations(loop for loop in self.compute.loops if loop not in (vector, row))
        if row is not None and self.choices.rows is None and is_open(row.size) and estimate(row.size) < rows:
            others *= 2  # Where another loop has the rows, they are better taken from there.
        return others * sum(
            n * m * model.cycles(ceil(width / lanes), height, self.machine.core)
            for n, width in across
            for m, height in down
        )


def _tiles(loop: Loop, split: Split, lanes: int) -> list[tuple[float, int]]:
    """How many tiles there are of each size."""
    size = estimate(loop.size)
    if split.tail in ("none", "overlap"):
        return [(ceil(size / split.size), split.size)]
    smaller = split.smaller
    if is_open(loop.size) and size >= lanes:
        # Over all sizes near this one, the rest is half a tile.
        rest = min((split.size - 1) / 2, size / 2)
        return [((size - rest) / split.size, split.size), *((rest / len(smaller) / step, step) for step in smaller)]
    tiles, left = [(float(size // split.size), split.size)], size % split.size
    for step in smaller:
        count = ceil(left / step) if step == smaller[-1] else left // step
        tiles, left = [*tiles, (count, step)], left - count * step
    return tiles
