"""How the subgroups of a workgroup share a tile of a product with matrix instructions, and where that is staged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product as combinations
from math import ceil

from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.target.matrices import Matrix

CHUNK_BYTES = 16
"""The widest load or store."""
_SIZES = (128, 64, 32, 16)
_MAX_SUMS_EACH, _MAX_CHUNKS_EACH = 64, 8
# Estimates for one multiprocessor: the bytes that it moves in a cycle from the last cache, and in shared memory.
_CACHE_RATE, _SHARED_RATE = 24, 128


@dataclass(frozen=True)
class MatrixTile:
    """Factors are staged in planes. Each has a chunk of the depth for every row, so that no access meets a conflict."""

    instruction: Matrix
    sizes: tuple[int, int]
    """Its rows and columns."""
    subgroups: tuple[int, int]
    """Along each of those."""
    depth: int

    @property
    def fragments(self) -> tuple[int, int]:
        """For each subgroup."""
        down, across = (
            size // (count * own)
            for size, count, own in zip(self.sizes, self.subgroups, self.instruction.shape, strict=False)
        )
        return down, across

    @property
    def chunk(self) -> int:
        return CHUNK_BYTES // self.instruction.bytes if self.instruction.registers else self.instruction.shape[2]

    @property
    def span(self) -> int:
        """The depth that lanes load at once, each a whole chunk. It serves one instruction or several."""
        registers = self.instruction.registers
        return max(self.instruction.shape[2], self.chunk * (registers.rows.group.size if registers else 1))

    def address(self, side: int, line: Expr, plane: Expr) -> Expr:
        """Of a chunk of the rows (0) or of the columns (1)."""
        before = self.depth * (self.sizes[0] + 2) * side
        return before + (plane * (self.sizes[side] + 2) + line) * self.chunk

    @property
    def slab(self) -> int:
        """The rows of sums that go through shared memory at a time, to the threads that finish them."""
        return self.subgroups[0] * self.instruction.shape[0]

    @property
    def pitch(self) -> int:
        """From one of those rows to the next, such that the lanes of one store hit different banks."""
        sums = self.instruction.registers.sums if self.instruction.registers else None
        return self.sizes[1] + (min(sums.run, 4) * (sums.group.size if sums.run < 4 else 1) if sums else 4)

    @property
    def workspace(self) -> Counter[str]:
        staged = Counter({self.instruction.stored: self.depth * (sum(self.sizes) + 4)})
        return staged | Counter({self.instruction.summed: self.slab * self.pitch})

    @property
    def bytes(self) -> list[int]:
        """Of each type's workspace."""
        return [count * int(element[1:]) // 8 for element, count in self.workspace.items()]

    def cycles(self, steps: int) -> float:
        """That a tile keeps a multiprocessor busy, by whichever of its parts takes the longest."""
        instruction, (height, width) = self.instruction, self.sizes
        rows, columns, depth = instruction.shape
        multiplying = height * width * instruction.cycles / (rows * columns * depth)
        staged, read = height + width, height * self.subgroups[1] + width * self.subgroups[0]
        step = max(multiplying, instruction.bytes * max(staged / _CACHE_RATE, (staged + read) / _SHARED_RATE))
        return ceil(steps / self.depth) * self.depth * step + 8 * height * width / _SHARED_RATE


def matrix_tiles(instruction: Matrix, threads: int) -> Iterator[MatrixTile]:
    rows, columns, _ = instruction.shape
    count = threads // instruction.threads
    # Without chunks, each element that waits to be staged takes a register.
    most = _MAX_CHUNKS_EACH * (CHUNK_BYTES // instruction.bytes if instruction.registers else 4)
    for height, width in combinations(_SIZES, _SIZES):
        shares = [(1 << power, count >> power) for power in range(count.bit_length())]
        fitting = [(down, across) for down, across in shares if down * rows <= height and across * columns <= width]
        if not fitting or height * width > _MAX_SUMS_EACH * threads:
            continue
        subgroups = min(fitting, key=lambda share: height * share[1] + width * share[0])
        for depth in (size // instruction.bytes for size in (64, 128, 256)):
            tile = MatrixTile(instruction, (height, width), subgroups, depth)
            is_whole = tile.slab * min(width, threads) >= threads and depth % tile.span == 0
            if is_whole and (height + width) * depth <= threads * most:
                yield tile
