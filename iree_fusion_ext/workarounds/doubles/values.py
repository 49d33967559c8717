"""Scalar graphs of f64, i64 and i1 that are written with Python's operators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.scalars import Apply, Scalar, apply, compare, compare_floats, number

FRACTION_BITS = 52
EXPONENT_BIAS = 1023
# The product of two numbers of this many bits is exact.
HALF_PRECISION = 26


@dataclass(frozen=True, eq=False)
class Truth:
    node: Scalar

    def __and__(self, other: Truth) -> Truth:
        return Truth(apply("arith.andi", self.node, other.node))

    def __or__(self, other: Truth) -> Truth:
        return Truth(apply("arith.ori", self.node, other.node))

    def __xor__(self, other: Truth) -> Truth:
        return Truth(apply("arith.xori", self.node, other.node))


@dataclass(frozen=True, eq=False)
class Word:
    """An integer, usually an i64, whose arithmetic wraps. Its remainders and shifts know no sign."""

    node: Scalar

    @staticmethod
    def of(value: Word | int, width: int = 64) -> Word:
        if isinstance(value, Word):
            return value
        sign = 2 ** (width - 1)
        return Word(number((value + sign) % (2 * sign) - sign, mlir.IntegerType.get_signless(width)))

    def like(self, value: Word | int) -> Word:
        """The value at this word's width."""
        return Word.of(value, self.node.type.width)

    def _with(self, name: str, other: Word | int) -> Word:
        return Word(apply(name, self.node, self.like(other).node))

    def __add__(self, other: Word | int) -> Word:
        return self._with("arith.addi", other)

    def __sub__(self, other: Word | int) -> Word:
        return self._with("arith.subi", other)

    def __mul__(self, other: Word | int) -> Word:
        return self._with("arith.muli", other)

    def __mod__(self, other: Word | int) -> Word:
        return self._with("arith.remui", other)

    def __and__(self, other: Word | int) -> Word:
        return self._with("arith.andi", other)

    def __or__(self, other: Word | int) -> Word:
        return self._with("arith.ori", other)

    def __lshift__(self, other: Word | int) -> Word:
        return self._with("arith.shli", other)

    def __rshift__(self, other: Word | int) -> Word:
        return self._with("arith.shrui", other)

    def equals(self, other: Word | int) -> Truth:
        return Truth(compare("eq", self.node, self.like(other).node))

    def is_below(self, other: Word | int) -> Truth:
        """Compares the two without a sign."""
        return Truth(compare("ult", self.node, self.like(other).node))

    def has_bit(self, position: int) -> Truth:
        return Truth(compare("ne", (self & 1 << position).node, self.like(0).node))

    def to_double(self) -> Double:
        """The value, read with a sign."""
        return Double(Apply("arith.sitofp", (self.node,), mlir.F64Type.get()))

    def as_double(self) -> Double:
        """The double that has these bits."""
        return Double(Apply("arith.bitcast", (self.node,), mlir.F64Type.get()))


@dataclass(frozen=True, eq=False)
class Double:
    """An f64. A NaN fails every comparison."""

    node: Scalar

    @staticmethod
    def of(value: Double | float) -> Double:
        return value if isinstance(value, Double) else Double(number(value, mlir.F64Type.get()))

    def _with(self, name: str, *others: Double | float) -> Double:
        return Double(apply(name, self.node, *(Double.of(other).node for other in others)))

    def _compared(self, predicate: str, other: Double | float) -> Truth:
        return Truth(compare_floats(predicate, self.node, Double.of(other).node))

    def __add__(self, other: Double | float) -> Double:
        return self._with("arith.addf", other)

    def __sub__(self, other: Double | float) -> Double:
        return self._with("arith.subf", other)

    def __mul__(self, other: Double | float) -> Double:
        return self._with("arith.mulf", other)

    def __truediv__(self, other: Double | float) -> Double:
        return self._with("arith.divf", other)

    def __radd__(self, other: float) -> Double:
        return self + other

    def __rsub__(self, other: float) -> Double:
        return Double.of(other) - self

    def __rmul__(self, other: float) -> Double:
        return self * other

    def __rtruediv__(self, other: float) -> Double:
        return Double.of(other) / self

    def __neg__(self) -> Double:
        return self._with("arith.negf")

    def __abs__(self) -> Double:
        return self._with("math.absf")

    def __lt__(self, other: Double | float) -> Truth:
        return self._compared("olt", other)

    def __gt__(self, other: Double | float) -> Truth:
        return self._compared("ogt", other)

    def equals(self, other: Double | float) -> Truth:
        return self._compared("oge", other) & self._compared("ole", other)

    def is_nan(self) -> Truth:
        return self._compared("uno", self)

    def has_sign(self) -> Truth:
        """Whether the sign bit is set, as it is in -0."""
        return self.bits().has_bit(63)

    def floor(self) -> Double:
        return self._with("math.floor")

    def sqrt(self) -> Double:
        return self._with("math.sqrt")

    def with_sign_of(self, other: Double) -> Double:
        return self._with("math.copysign", other)

    def at_most(self, limit: float) -> Double:
        return where(self > limit, limit, self)

    def clamped(self, low: float, high: float) -> Double:
        return where(self < low, low, self.at_most(high))

    def bits(self) -> Word:
        return Word(Apply("arith.bitcast", (self.node,), mlir.IntegerType.get_signless(64)))

    def to_word(self) -> Word:
        """The value without its fraction, which must fit."""
        return Word(Apply("arith.fptosi", (self.node,), mlir.IntegerType.get_signless(64)))

    def head(self, precision: int = HALF_PRECISION) -> Double:
        """The value cut to its leading bits."""
        return (self.bits() & -1 << FRACTION_BITS + 1 - precision).as_double()

    def scaled(self, exponent: Double) -> Double:
        """The value times 2 to a whole power. That comes in two factors, since it may be out of range itself."""
        half = (exponent * 0.5).floor()
        return self * power_of_two(half) * power_of_two(exponent - half)


def where(test: Truth, then: Double | float, otherwise: Double | float) -> Double:
    return Double(apply("arith.select", test.node, Double.of(then).node, Double.of(otherwise).node))


def word_where(test: Truth, then: Word | int, otherwise: Word | int) -> Word:
    return Word(apply("arith.select", test.node, Word.of(then).node, Word.of(otherwise).node))


def power_of_two(exponent: Double) -> Double:
    """The exponent must be a whole number that a normal double can have."""
    # The sum holds the biased exponent in its lowest bits. Most CPUs have no vector cast to i64.
    return ((exponent + (2**FRACTION_BITS + EXPONENT_BIAS)).bits() << FRACTION_BITS).as_double()


def polynomial(coefficients: Sequence[float], x: Double) -> Double:
    """The constant term comes first."""
    total = Double.of(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
