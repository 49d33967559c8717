"""Converts numbers to an element type, and refuses those that do not fit. NumPy's casts would wrap silently."""

from __future__ import annotations

import cmath
from collections.abc import Sequence

import numpy as np

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.runtime.signature import ValueType

Number = int | float | complex


def integer_range(element: str) -> range:
    """MLIR's plain integers have no sign, so `i8` takes both -128 and 255."""
    dtype = ValueType(element, None).dtype
    if dtype.kind == "b":
        return range(2)
    count = 1 << 8 * dtype.itemsize
    return range(0 if element.startswith("u") else -count // 2, count // 2 if element.startswith("s") else count)


def converted(numbers: Sequence[Number], element: str) -> np.ndarray:
    """Floats may be rounded. Any other change of value is a ValueError."""
    dtype = ValueType(element, None).dtype
    if dtype.kind in "iub":
        allowed = integer_range(element)
        for number in numbers:
            if isinstance(number, complex) or not allowed.start <= number < allowed.stop or number != int(number):
                raise ValueError(f"{number} is not a whole number from {allowed.start} to {allowed.stop - 1}")
        return np.array([int(number.real) % 2**64 for number in numbers], np.uint64).astype(dtype)
    wide = np.array(numbers, np.complex128 if dtype.kind == "c" else np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        array = wide.astype(dtype)
        lost = (np.isinf(array) != np.isinf(wide)) | (np.isnan(array) != np.isnan(wide))
    if lost.any():
        raise ValueError(f"{numbers[lost.argmax()]} is beyond the range of {element}")
    return array


def parsed(word: str, dtype: np.dtype) -> Number:
    is_hex = word.lstrip("+-").lower().startswith("0x")
    if dtype.kind in "iub":
        return int(word, 16 if is_hex else 10)
    number = complex(word) if dtype.kind == "c" else float.fromhex(word) if is_hex else float(word)
    if cmath.isinf(number) and "inf" not in word.lower():
        raise ValueError(f"{word} is beyond the range of any float")
    return number


def scalar_argument(array: np.ndarray, kind: ValueType, name: str) -> Number:
    """As IREE's virtual machine takes it, which has only signed integers."""
    try:
        value = converted([array.item()], kind.element)
    except (ValueError, OverflowError, TypeError) as error:
        raise UsageError(f"{name} must be {kind}: {error}") from None
    return (value.view(np.int64) if value.dtype == np.uint64 else value).item()
