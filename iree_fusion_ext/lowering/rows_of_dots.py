"""Lowers a register tile to a CPU's matrix instructions, AMX or Arm's `mmla`, which sum several rows at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from iree_fusion_ext.ir.expr import Loop, stride
from iree_fusion_ext.kernel.nodes import Buffer, Load, SumOfProducts
from iree_fusion_ext.lowering import instructions
from iree_fusion_ext.lowering.builder import Builder, Held
from iree_fusion_ext.lowering.levels import Point
from iree_fusion_ext.lowering.program import TILE, Kind, Register
from iree_fusion_ext.schedule.schedule import MatrixShape


@dataclass(frozen=True)
class RowsOfSums:
    code: Builder
    shape: MatrixShape
    product: SumOfProducts
    row: Loop
    points: Sequence[Point]
    vectors: int

    @property
    def corners(self) -> list[int]:
        """The first point of each instruction."""
        starts = range(0, len(self.points), self.shape.rows * self.vectors)
        return [start + vector for start, vector in product(starts, range(self.vectors))]

    @property
    def factors(self) -> tuple[Load, Load]:
        data, weights = self.product.multiplied
        assert isinstance(data, Load) and isinstance(weights, Load)
        return data, weights

    def first(self, inits: Held) -> Held:
        raise NotImplementedError

    def added(self, held: Held, step: Point) -> Held:
        """With the words from `step` on."""
        raise NotImplementedError

    def results(self, held: Held, inits: Held) -> Held:
        raise NotImplementedError


class InTiles(RowsOfSums):
    """AMX. Its registers are loaded from memory and stored there, with a pitch from row to row."""

    @property
    def _sums(self) -> tuple[int, int]:
        """Rows, and words in each."""
        return self.shape.rows, self.points[0].lanes

    def first(self, inits: Held) -> Held:
        return [self.code.op("zero_tile", TILE, *self._sums, attribute=corner) for corner in self.corners]

    def added(self, held: Held, step: Point) -> Held:
        (data, weights), (rows, lanes), words = self.factors, self._sums, self.shape.words

        def loaded(factor: Load, point: Point, along: Loop, *size: int) -> Register:
            pitch = stride(factor.address, along)
            return self.code.load(factor.buffer, TILE, point.first(factor.address), pitch, *size, name="load_tile")

        def one(sums: Register, point: Point) -> Register:
            left = loaded(data, point, self.row, rows, words)
            right = loaded(weights, point, self.product.loops[-1], words, lanes)
            name = self.shape.instruction.call.name
            return self.code.op("multiply_tiles", TILE, rows, lanes, words, sums, left, right, attribute=name)

        return [one(sums, self.points[corner].moved(step)) for sums, corner in zip(held, self.corners, strict=True)]

    def results(self, held: Held, inits: Held) -> Held:
        code, kind = self.code, inits[0].kind
        scratch = Buffer(f"tile{len(inits)}", self.product.type, len(inits) * kind.lanes, is_scratch=True)
        for sums, corner in zip(held, self.corners, strict=True):
            code.store(scratch, corner * kind.lanes, self.vectors * kind.lanes, *self._sums, sums, name="store_tile")
        loads = (code.load(scratch, kind, number * kind.lanes) for number in range(len(inits)))
        return [code.apply(str(self.product.combiner), *pair) for pair in zip(inits, loads, strict=True)]


class InVectors(RowsOfSums):
    """NEON's `mmla`. A vector has two rows of two sums, or a long word from each of two rows or columns.

    A last row that has no partner is taken twice.
    """

    def first(self, inits: Held) -> Held:
        return self._exchanged([*inits, *inits[-self.vectors :]][: 2 * len(self.corners)])

    def results(self, held: Held, inits: Held) -> Held:
        return self._exchanged(held)[: len(inits)]

    def _exchanged(self, held: Held) -> Held:
        """The left halves of each two rows in one vector, and the right halves in the other; or the reverse."""
        turned = list(held)
        for upper in self.corners:
            for slot, lanes in ((upper, (0, 1, 4, 5)), (upper + self.vectors, (2, 3, 6, 7))):
                turned[slot] = self.code.shuffle(held[upper], held[upper + self.vectors], lanes)
        return turned

    def added(self, held: Held, step: Point) -> Held:
        code, (data, weights), held, words = self.code, self.factors, list(held), Kind("i32", 4)
        # Column by column, so that few vectors of weights are held at a time.
        for upper in sorted(self.corners, key=lambda corner: corner % self.vectors):
            slots = upper, upper + self.vectors
            points = [self.points[slot if slot < len(self.points) else upper].moved(step) for slot in slots]
            rows = code.from_elements(
                [code.load(data.buffer, Kind("i64"), point.first(data.address)) for point in points]
            )
            for half, slot in enumerate(slots):
                columns = code.load(weights.buffer, rows.kind, points[0].first(weights.address) + 2 * half)
                factors = (code.op("bitcast", words, factor) for factor in (rows, columns))
                held[slot] = instructions.applied(code, self.shape.instruction, [held[slot], *factors])
        return held
