"""Instructions that LLVM does not find by itself, as rows of a table. A row says all that the other packages need."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Operand:
    """One of an instruction's operands, as a register of `element`s."""

    number: int
    element: str
    widened_from: str | None = None
    """It holds narrower elements, which are extended with their sign."""


@dataclass(frozen=True)
class Immediate:
    value: int
    element: str
    fills_a_register: bool = False


@dataclass(frozen=True)
class Call:
    """An LLVM intrinsic or an op of `arith`, which gives a register of `element`s."""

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
    """Adds the products of `depth` elements of data and as many signed bytes of weights to each lane.

    Its operands are the sums, the data and the weights.
    """

    data_bits: int = 8
    data_is_signed: bool = False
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
        return 32 // self.data_bits


_SUMS, _DATA, _WEIGHTS = Operand(0, "i32"), Operand(1, "i8"), Operand(2, "i8")


def _vnni(feature: str, lanes: int) -> Dot:
    call = Call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", "i32", (_SUMS, _DATA, _WEIGHTS))
    return Dot("x86.vpdpbusd", feature, lanes, call)


def _in_pairs(feature: str, lanes: int, of_bytes: str, of_halves: str) -> tuple[Dot, Dot]:
    def added(a: Call | Operand, b: Operand | Immediate) -> Call:
        return Call("arith.addi", "i32", (_SUMS, Call(f"llvm.x86.{of_halves}", "i32", (a, b))))

    narrow = added(Call(f"llvm.x86.{of_bytes}", "i16", (_DATA, _WEIGHTS)), Immediate(1, "i16", fills_a_register=True))
    wide = added(Operand(1, "i16"), Operand(2, "i16", widened_from="i8"))
    return (
        Dot("x86.pmaddubsw", feature, lanes, narrow, saturates=True, temporaries=2, max_unroll=2),
        Dot("x86.pmaddwd", feature, lanes, wide, data_bits=16, data_is_signed=True, temporaries=1, max_unroll=2),
    )


_SDOT = Call("llvm.aarch64.neon.sdot", "i32", (_SUMS, _WEIGHTS, _DATA))
DOTS = (
    Dot("neon.sdot", "+dotprod", 4, _SDOT, data_is_signed=True, takes_one_lane=True),
    _vnni("+avx512vnni", 16),
    _vnni("+avx512vnni", 8),
    _vnni("+avxvnni", 8),
    *_in_pairs("+avx512bw", 16, "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    *_in_pairs("+avx2", 8, "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    *_in_pairs("+ssse3", 4, "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
)
"""The best come first."""

_A, _B, _EVERY_LANE, _USUAL_ROUNDING = Operand(0, "f32"), Operand(1, "f32"), Immediate(-1, "i16"), Immediate(4, "i32")
_SCALE = Call("llvm.x86.avx512.mask.scalef.ps.512", "f32", (_A, _B, _A, _EVERY_LANE, _USUAL_ROUNDING))
SCALE = Instruction("x86.vscalefps", "+avx512f", 16, _SCALE)
"""`a * 2^b`."""
_LOOK_UP = Call("llvm.x86.avx512.permvar.sf.512", "f32", (Operand(1, "f32"), Operand(0, "i32")))
LOOK_UP = Instruction("x86.vpermps", "+avx512f", 16, _LOOK_UP)
"""The one of sixteen constants that the low four bits of its operand pick."""


def available(features: Collection[str], lanes: int) -> tuple[Instruction, ...]:
    return tuple(row for row in (*DOTS, SCALE, LOOK_UP) if row.feature in features and row.lanes == lanes)
