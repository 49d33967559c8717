"""Python's operators and the elementary functions, for elements and for whole tensors alike."""

from __future__ import annotations

from typing import Any, Self

import numpy as np


class Arithmetic:
    """A number or a size takes the type of the other operand. Two operands that have types must have the same."""

    dtype: np.dtype

    def apply(self, primitive: str, *operands: Any) -> Self:
        """One of `primitives.PRIMITIVES`. Some operand is `self`."""
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        return self.apply("add", self, other)

    def __sub__(self, other: Any) -> Self:
        return self.apply("sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self.apply("sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.apply("mul", self, other)

    def __truediv__(self, other: Any) -> Self:
        """A quotient of integers is rounded toward zero."""
        return self.apply("div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.apply("div", other, self)

    def __floordiv__(self, other: Any) -> Self:
        return self.apply("floordiv", self, other)

    def __mod__(self, other: Any) -> Self:
        """The remainder has the sign of the divisor."""
        return self.apply("mod", self, other)

    def __neg__(self) -> Self:
        return self.apply("neg", self)

    def __abs__(self) -> Self:
        return self.apply("abs", self)

    def __invert__(self) -> Self:
        return self.apply("xor", self, np.invert(np.zeros((), self.dtype)).item())

    def __and__(self, other: Any) -> Self:
        return self.apply("and", self, other)

    def __or__(self, other: Any) -> Self:
        return self.apply("or", self, other)

    def __xor__(self, other: Any) -> Self:
        return self.apply("xor", self, other)

    def __lshift__(self, other: Any) -> Self:
        return self.apply("shl", self, other)

    def __rshift__(self, other: Any) -> Self:
        return self.apply("shr", self, other)

    def __lt__(self, other: Any) -> Self:
        return self.apply("lt", self, other)

    def __le__(self, other: Any) -> Self:
        return self.apply("le", self, other)

    def __gt__(self, other: Any) -> Self:
        return self.apply("lt", other, self)

    def __ge__(self, other: Any) -> Self:
        return self.apply("le", other, self)

    __radd__ = __add__
    __rmul__ = __mul__
    __array_ufunc__ = None  # A NumPy number on the left then leaves the operation to us.

    def equals(self, other: Any) -> Self:
        return self.apply("eq", self, other)

    def where(self, then: Any, otherwise: Any) -> Self:
        """`then` where this boolean is true."""
        return self.apply("where", self, then, otherwise)

    def minimum(self, other: Any) -> Self:
        """NaN if either operand is."""
        return self.apply("min", self, other)

    def maximum(self, other: Any) -> Self:
        return self.apply("max", self, other)

    def clamp(self, low: Any, high: Any) -> Self:
        return self.maximum(low).minimum(high)

    def math(self, function: str) -> Self:
        """A function of floats, by its name in MLIR's math dialect."""
        return self.apply(function, self)

    def is_nan(self) -> Self:
        return self.apply("isnan", self)
