"""The CPU instructions that LLVM does not select by itself, such as dot products of bytes, as rows of a table."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Narrow:
    """A type that is stored, and the op that widens it."""

    element: str
    cast: str

    @property
    def bits(self) -> int:
        return int(self.element.lstrip("bfi"))

    @property
    def is_signed(self) -> bool:
        return self.cast != "arith.extui"


U4, U8 = Narrow("i4", "arith.extui"), Narrow("i8", "arith.extui")
S8, S16 = Narrow("i8", "arith.extsi"), Narrow("i16", "arith.extsi")
BF16 = Narrow("bf16", "arith.extf")


@dataclass(frozen=True)
class Operand:
    """One of an instruction's operands, as a register of `element`s."""

    number: int
    element: str
    widened_from: Narrow | None = None


@dataclass(frozen=True)
class Immediate:
    value: int
    element: str
    fills_a_register: bool = False


@dataclass(frozen=True)
class Call:
    """An LLVM intrinsic, an op of `arith` or a `split` of the same bits, which gives a register of `element`s."""

    name: str
    element: str
    arguments: tuple[Call | Operand | Immediate, ...]


@dataclass(frozen=True, eq=False)
class Instruction:
    name: str
    """That of the scalar op which stands for it in a kernel."""
    feature: str
    lanes: int
    """Of 32 bits. A shorter vector is repeated to fill them."""
    call: Call


@dataclass(frozen=True, eq=False)
class Dot(Instruction):
    """Adds the products of `depth` elements of data and as many of weights to each lane.

    Its operands are the sums, the data and the weights.
    """

    data: Narrow = U8
    weights: Narrow = S8
    saturates: bool = False
    """It adds neighbouring products in 16 bits, so it takes only weights that cannot overflow those."""
    temporaries: int = 0
    """The registers that it needs beside its operands."""
    max_unroll: int | None = None
    """LLVM regroups the plain additions of a loop that is unrolled further, and then runs out of registers."""
    takes_one_lane: bool = False
    """It can read a factor from one lane, where loading that into every lane would take a vector port."""

    @property
    def depth(self) -> int:
        return 32 // self.data.bits


@dataclass(frozen=True, eq=False)
class RowsOfDots(Instruction):
    """A matrix instruction. It does the work of a dot product for some `rows` of data and `words` of each."""

    dot: str
    rows: int
    words: int
    cycles: float
    """For those rows and words, and one vector of sums in each row. That includes bringing the operands."""
    stacked: int
    vectors: int
    """The registers hold this many of those blocks, one below another and side by side."""
    is_in_tiles: bool = False
    """It has registers of its own, and also takes fewer rows or words. Any other loads its words as one."""


_SUMS, _DATA, _WEIGHTS = Operand(0, "i32"), Operand(1, "i8"), Operand(2, "i8")


def _nibbles_as_bytes() -> Call:
    pairs = Operand(2, "i16", widened_from=U8)
    four, low_halves = (Immediate(value, "i16", fills_a_register=True) for value in (4, 0x0F0F))
    spread = Call("arith.ori", "i16", (pairs, Call("arith.shli", "i16", (pairs, four))))
    return Call("split", "i8", (Call("arith.andi", "i16", (spread, low_halves)),))


def _vnni(feature: str, lanes: int) -> tuple[Dot, Dot]:
    def call(unsigned: Call | Operand, signed: Operand) -> Call:
        return Call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", "i32", (_SUMS, unsigned, signed))

    return (
        Dot("x86.vpdpbusd", feature, lanes, call(_DATA, _WEIGHTS)),
        Dot("x86.vpdpbusd.u4", feature, lanes, call(_nibbles_as_bytes(), _DATA), S8, U4, temporaries=2),
    )


def _in_pairs(feature: str, lanes: int, of_bytes: str, of_halves: str) -> tuple[Dot, Dot, Dot]:
    def added(a: Call | Operand, b: Operand | Immediate) -> Call:
        return Call("arith.addi", "i32", (_SUMS, Call(f"llvm.x86.{of_halves}", "i32", (a, b))))

    def narrow(unsigned: Call | Operand, signed: Operand) -> Call:
        ones = Immediate(1, "i16", fills_a_register=True)
        return added(Call(f"llvm.x86.{of_bytes}", "i16", (unsigned, signed)), ones)

    wide = added(Operand(1, "i16"), Operand(2, "i16", widened_from=S8))
    return (
        Dot("x86.pmaddubsw", feature, lanes, narrow(_DATA, _WEIGHTS), saturates=True, temporaries=2, max_unroll=2),
        Dot("x86.pmaddwd", feature, lanes, wide, S16, temporaries=1, max_unroll=2),
        Dot("x86.pmaddubsw.u4", feature, lanes, narrow(_nibbles_as_bytes(), _DATA), S8, U4, False, 3, max_unroll=2),
    )


def _sdot(name: str, weights: Narrow, as_bytes: Call | Operand) -> Dot:
    call = Call("llvm.aarch64.neon.sdot", "i32", (_SUMS, as_bytes, _DATA))
    return Dot(name, "+dotprod", 4, call, S8, weights, takes_one_lane=True)


_BYTES, _BFLOATS = (_SUMS, _DATA, _WEIGHTS), (Operand(0, "f32"), Operand(1, "bf16"), Operand(2, "bf16"))


def _of_bfloats(feature: str, lanes: int, intrinsic: str) -> Dot:
    return Dot("dot.bf16", feature, lanes, Call(f"llvm.{intrinsic}", "f32", _BFLOATS), BF16, BF16)


def _amx(name: str, feature: str, dot: str, sums: str) -> RowsOfDots:
    call = Call(f"llvm.x86.{name}.internal", sums, ())
    return RowsOfDots(f"amx.{name}", feature, 16, call, dot, 16, 16, cycles=32, stacked=2, vectors=2, is_in_tiles=True)


def _mmla(name: str, feature: str, dot: str, operands: tuple[Operand, ...]) -> RowsOfDots:
    call = Call(f"llvm.aarch64.neon.{name}", operands[0].element, operands)
    return RowsOfDots(f"neon.{name}", feature, 4, call, dot, 2, 2, cycles=0.6, stacked=4, vectors=3)


DOTS = (
    Dot("neon.usdot", "+i8mm", 4, Call("llvm.aarch64.neon.usdot", "i32", _BYTES), takes_one_lane=True),
    _sdot("neon.sdot", S8, _WEIGHTS),
    _sdot("neon.sdot.u4", U4, _nibbles_as_bytes()),
    *_vnni("+avx512vnni", 16),
    *_vnni("+avx512vnni", 8),
    *_vnni("+avxvnni", 8),
    *_in_pairs("+avx512bw", 16, "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    *_in_pairs("+avx2", 8, "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    *_in_pairs("+ssse3", 4, "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    _of_bfloats("+avx512bf16", 16, "x86.avx512bf16.dpbf16ps.512"),
    _of_bfloats("+avx512bf16", 8, "x86.avx512bf16.dpbf16ps.256"),
    _of_bfloats("+bf16", 4, "aarch64.neon.bfdot"),
)
"""The best come first."""
ROWS_OF_DOTS = (
    _amx("tdpbusd", "+amx-int8", "x86.vpdpbusd", "i32"),
    _amx("tdpbf16ps", "+amx-bf16", "dot.bf16", "f32"),
    _mmla("usmmla", "+i8mm", "neon.usdot", _BYTES),
    _mmla("smmla", "+i8mm", "neon.sdot", _BYTES),
    _mmla("bfmmla", "+bf16", "dot.bf16", _BFLOATS),
)

_A, _B, _EVERY_LANE, _USUAL_ROUNDING = Operand(0, "f32"), Operand(1, "f32"), Immediate(-1, "i16"), Immediate(4, "i32")
_SCALE = Call("llvm.x86.avx512.mask.scalef.ps.512", "f32", (_A, _B, _A, _EVERY_LANE, _USUAL_ROUNDING))
SCALE = Instruction("x86.vscalefps", "+avx512f", 16, _SCALE)
"""`a * 2^b`."""
_LOOK_UP = Call("llvm.x86.avx512.permvar.sf.512", "f32", (Operand(1, "f32"), Operand(0, "i32")))
LOOK_UP = Instruction("x86.vpermps", "+avx512f", 16, _LOOK_UP)
"""The one of sixteen constants that the low four bits of its operand pick."""


def available(features: Collection[str], lanes: int) -> tuple[Instruction, ...]:
    return tuple(
        row for row in (*DOTS, *ROWS_OF_DOTS, SCALE, LOOK_UP) if row.feature in features and row.lanes == lanes
    )
