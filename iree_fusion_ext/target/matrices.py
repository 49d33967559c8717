"""A GPU's matrix instructions, as rows of a table. Each multiplies small matrices that a subgroup holds."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from iree_fusion_ext.target.instructions import Immediate

_BYTES = {"f32": 4, "f16": 2, "bf16": 2, "i8": 1}


class Digit(NamedTuple):
    """A part of a lane's number: one of `size` values, which changes every `spacing` lanes."""

    spacing: int
    size: int


@dataclass(frozen=True)
class Fragment:
    """Which elements of a matrix a lane holds: a `run` of neighbours in a line, at each of the `places`.

    A factor's lines run along the depth, and those of the sums along the columns.
    """

    line: Digit
    group: Digit
    """Which of a line's runs it is."""
    run: int
    places: tuple[tuple[int, int], ...] = ((0, 0),)
    """Added to the line, and to the position in it."""


@dataclass(frozen=True)
class Registers:
    """How an intrinsic takes its operands."""

    intrinsic: str
    arguments: tuple[Literal["rows", "columns", "sums"] | Immediate, ...]
    element: str
    lanes: int
    """A factor is passed as one or more vectors of that many such elements."""
    rows: Fragment
    columns: Fragment
    sums: Fragment
    sums_are_scalars: bool = False


@dataclass(frozen=True, eq=False)
class Matrix:
    feature: str
    """IREE's name for it, or for one that the same devices have."""
    element: str
    """Of the factors. Floats are summed in f32, and signed bytes in i32."""
    shape: tuple[int, int, int]
    """Rows, columns and depth."""
    threads: int
    cycles: float
    """On a multiprocessor that does nothing else."""
    registers: Registers | None = None
    """None for Vulkan's cooperative matrices, whose layout is the driver's secret."""

    @property
    def bytes(self) -> int:
        return _BYTES[self.element]

    @property
    def stored(self) -> str:
        """Kernels hold bf16 as its bits."""
        return "i16" if self.element == "bf16" else self.element

    @property
    def summed(self) -> str:
        return "i32" if self.element == "i8" else "f32"


_SIXTEEN = Digit(1, 16)


# AMD's instructions give a lane a part of a column. With the factors exchanged it is part of a row, as NVIDIA's is.
def _mfma(element: str, depth: int, suffix: str, register: str, lanes: int, cycles: int) -> Matrix:
    summed = "i32" if element == "i8" else "f32"
    factor, sums = (Fragment(_SIXTEEN, Digit(16, 4), run) for run in (depth // 4, 4))
    intrinsic, no_broadcasts = f"llvm.amdgcn.mfma.{summed}.16x16x{depth}{suffix}", [Immediate(0, "i32")] * 3
    registers = Registers(intrinsic, ("columns", "rows", "sums", *no_broadcasts), register, lanes, factor, factor, sums)
    return Matrix(
        f"MFMA_{summed}_16x16x{depth}_{element}".upper().replace("X", "x"),
        element,
        (16, 16, depth),
        64,
        cycles,
        registers,
    )


def _wmma(generation: int, element: str, register: str) -> Matrix:
    """On RDNA 3 both halves of a subgroup hold the whole factors, and take the sums in turn."""
    is_whole, yes, no = generation == 3, Immediate(1, "i1"), Immediate(0, "i1")
    factor = Fragment(_SIXTEEN, Digit(16, 1), 16) if is_whole else Fragment(_SIXTEEN, Digit(16, 2), 8)
    in_turn = Fragment(_SIXTEEN, Digit(16, 2), 1, tuple((0, column) for column in range(0, 16, 2)))
    is_byte = element == "i8"
    registers = Registers(
        f"llvm.amdgcn.wmma.{'i32.16x16x16.iu8' if is_byte else f'f32.16x16x16.{element}'}",
        (yes, "columns", yes, "rows", "sums", no) if is_byte else ("columns", "rows", "sums"),
        register,
        factor.run // (4 if is_byte else 1),
        factor,
        factor,
        in_turn if is_whole else factor,
    )
    feature = f"WMMAR{generation}_{'I32' if is_byte else 'F32'}_16x16x16_{element.upper()}"
    return Matrix(feature, element, (16, 16, 16), 32, 8 if is_whole else 4, registers)


def _mma_sync(element: str, suffix: str, register: str, lanes: int) -> Matrix:
    run = 4 // _BYTES[element]

    def fragment(run: int, lines: Collection[int], starts: Collection[int]) -> Fragment:
        return Fragment(Digit(4, 8), Digit(1, 4), run, tuple((line, start) for start in starts for line in lines))

    rows, columns, sums = (
        fragment(run, (0, 8), (0, 4 * run)),
        fragment(run, [0], (0, 4 * run)),
        fragment(2, (0, 8), [0]),
    )
    intrinsic = f"llvm.nvvm.mma.m16n8k{8 * run}.row.col.{suffix}"
    registers = Registers(intrinsic, ("rows", "columns", "sums"), register, lanes, rows, columns, sums, True)
    # IREE also lists its f16 instruction for the GPUs before Ampere, which lack it.
    return Matrix("NV_MMA_SYNC_F32_16x8x16_BF16", element, (16, 8, 8 * run), 32, 2, registers)


MATRICES = (
    _mfma("f32", 4, "f32", "f32", 1, cycles=8),
    _mfma("f16", 16, "f16", "f16", 4, cycles=4),
    _mfma("bf16", 16, "bf16.1k", "i16", 4, cycles=4),
    _mfma("i8", 32, ".i8", "i64", 1, cycles=4),
    _mfma("i8", 16, "i8", "i32", 1, cycles=8),
    *(
        _wmma(generation, element, register)
        for generation in (3, 4)
        for element, register in (("f16", "f16"), ("bf16", "i16"), ("i8", "i32"))
    ),
    _mma_sync("f16", "f32.f32", "f16", 2),
    _mma_sync("bf16", "bf16", "i32", 1),
    _mma_sync("i8", "s8", "i32", 1),
)
"""The best come first."""


def cooperative(shape: tuple[int, int, int], threads: int) -> Matrix:
    return Matrix("x".join(map(str, shape)), "f16", shape, threads, shape[0] * shape[1] * shape[2] / 1024)
