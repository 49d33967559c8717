"""A subgroup's fragments of a tile: it loads the factors from shared memory, multiplies them, and stores the sums."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product as combinations

from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.lowering.builder import Builder, Held
from iree_fusion_ext.lowering.program import Kind, Register
from iree_fusion_ext.lowering.threads import Threads
from iree_fusion_ext.schedule.gpu.matrix_tiles import MatrixTile
from iree_fusion_ext.target.instructions import Immediate
from iree_fusion_ext.target.matrices import Registers


@dataclass(frozen=True)
class Fragments:
    """As Vulkan's cooperative matrices, which are loaded and stored whole. The sums are listed row by row."""

    code: Builder
    threads: Threads
    tile: MatrixTile

    def _first(self, side: int, number: int) -> Expr:
        """The row or column at which a fragment starts. Neighbouring ones belong to different subgroups."""
        instruction, counts = self.tile.instruction, self.tile.subgroups
        subgroup = self.threads.digit(instruction.threads * (1 if side else counts[1]), counts[side])
        return (number * counts[side] + subgroup) * instruction.shape[side]

    def _kind(self, element: str, role: str, *axes: int) -> Kind:
        sizes = (self.tile.instruction.shape[axis] for axis in axes)
        return Kind(f'!gpu.mma_matrix<{"x".join(map(str, sizes))}x{element}, "{role}Op">')

    def zeros(self) -> Held:
        down, across = self.tile.fragments
        return [self._zero()] * (down * across)

    def _zero(self) -> Register:
        summed = self.tile.instruction.summed
        return self.code.op("fill_matrix", self._kind(summed, "C", 0, 1), self.code.constant(0, Kind(summed)))

    def multiplied(self, staged: Buffer, sums: Held) -> Held:
        for plane in range(0, self.tile.depth // self.tile.chunk, self.tile.span // self.tile.chunk):
            rows, columns = (
                [self._factors(staged, side, self._first(side, number), plane) for number in range(count)]
                for side, count in enumerate(self.tile.fragments)
            )
            for step in range(len(rows[0])):
                pairs = zip(combinations(rows, columns), sums, strict=True)
                sums = [self._multiply(row[step], column[step], held) for (row, column), held in pairs]
        return sums

    def _factors(self, staged: Buffer, side: int, first: Expr, plane: int) -> list[Held]:
        """The registers of one side, for each instruction in a span."""
        kind = self._kind(self.tile.instruction.element, *(("B", 2, 1) if side else ("A", 0, 2)))
        address = self.tile.address(side, first, plane)
        return [[self.code.load(staged, kind, address, self.tile.chunk, side, name="load_matrix")]]

    def _multiply(self, rows: Held, columns: Held, sums: Register) -> Register:
        return self.code.op("multiply_matrices", sums.kind, *rows, *columns, sums)

    def store_slab(self, space: Buffer, sums: Held, slab: int) -> None:
        across = self.tile.fragments[1]
        for number, fragment in enumerate(sums[slab * across : (slab + 1) * across]):
            self._store(space, self._first(0, 0) * self.tile.pitch + self._first(1, number), fragment)

    def _store(self, space: Buffer, corner: Expr, sums: Register) -> None:
        self.code.store(space, corner, sums, self.tile.pitch, name="store_matrix")


@dataclass(frozen=True)
class InRegisters(Fragments):
    """Where it is known which lane holds what.

    Both factors may have the depth in any one order. So a lane loads a whole chunk, wherever its runs would lie.
    """

    registers: Registers

    def _zero(self) -> Register:
        sums = self.registers.sums
        return self.code.constant(0, Kind(self.tile.instruction.summed, sums.run * len(sums.places)))

    def _factors(self, staged: Buffer, side: int, first: Expr, plane: int) -> list[Held]:
        code, tile, fragment = self.code, self.tile, self.registers.columns if side else self.registers.rows
        planes = tile.span // tile.chunk // fragment.group.size
        first, own = first + self.threads.digit(*fragment.line), plane + self.threads.digit(*fragment.group) * planes

        def line(offset: int) -> Iterator[Register]:
            kind = Kind(tile.instruction.stored, tile.chunk)
            chunks = [code.load(staged, kind, tile.address(side, first + offset, own + n)) for n in range(planes)]
            return self._split(chunks[0] if planes == 1 else code.shuffle(chunks[0], chunks[1], range(2 * tile.chunk)))

        lines = {offset: line(offset) for offset, _ in fragment.places}
        steps = range(tile.span // tile.instruction.shape[2])
        return [[next(lines[offset]) for offset, _ in fragment.places] for _ in steps]

    def _split(self, loaded: Register) -> Iterator[Register]:
        element, lanes = self.registers.element, self.registers.lanes
        kind = Kind(element, loaded.kind.lanes * self.tile.instruction.bytes * 8 // int(element[1:]))
        whole = loaded if loaded.kind == kind else self.code.op("bitcast", kind, loaded)
        return (self._part(whole, start, lanes) for start in range(0, kind.lanes, lanes))

    def _part(self, whole: Register, start: int, lanes: int) -> Register:
        return (
            self.code.extract(whole, start)
            if lanes == 1
            else self.code.shuffle(whole, whole, range(start, start + lanes))
        )

    def _multiply(self, rows: Held, columns: Held, sums: Register) -> Register:
        code, registers = self.code, self.registers
        apart = [code.extract(sums, lane) for lane in range(sums.kind.lanes)] if registers.sums_are_scalars else [sums]
        given = {"rows": rows, "columns": columns, "sums": apart}
        arguments = (
            [code.constant(argument.value, Kind(argument.element))]
            if isinstance(argument, Immediate)
            else given[argument]
            for argument in registers.arguments
        )
        name = "call_for_scalars" if registers.sums_are_scalars else "call"
        return code.op(
            name, sums.kind, *(value for values in arguments for value in values), attribute=registers.intrinsic
        )

    def _store(self, space: Buffer, corner: Expr, sums: Register) -> None:
        fragment, pitch, digit = self.registers.sums, self.tile.pitch, self.threads.digit
        own = corner + digit(*fragment.line) * pitch + digit(*fragment.group) * fragment.run
        for number, (line, start) in enumerate(fragment.places):
            self.code.store(space, own + line * pitch + start, self._part(sums, number * fragment.run, fragment.run))


def fragments_of(threads: Threads, tile: MatrixTile) -> Fragments:
    registers = tile.instruction.registers
    return InRegisters(threads.code, threads, tile, registers) if registers else Fragments(threads.code, threads, tile)
