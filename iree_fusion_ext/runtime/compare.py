"""Whether two sets of results agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iree_fusion_ext.runtime.signature import type_name

# Where products round their operands, to bf16 or to bytes. A deep model adds up many such errors.
_FOR_ROUNDED_PRODUCTS = 5e-2


def tolerance_for(dtype: np.dtype, is_rounded: bool = False) -> float:
    """The error allowed, relative to the largest value of a result. Integers must be exact."""
    if dtype.kind in "iub":
        return 0.0
    if is_rounded:
        return _FOR_ROUNDED_PRODUCTS
    import ml_dtypes  # It is slow to import, and a compilation does not compare.

    epsilon = float(ml_dtypes.finfo(dtype).eps)
    return 1e-4 if epsilon < 1e-6 else 4 * epsilon if epsilon < 1e-3 else epsilon


@dataclass(frozen=True)
class Difference:
    """The worst element of one result."""

    result: int
    error: float
    tolerance: float
    description: str

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        return f"result[{self.result}]: {self.description}"


def differences(
    actual: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    tolerance: float | None = None,
    *,
    is_rounded: bool = False,
) -> list[Difference]:
    if len(actual) != len(expected):
        return [Difference(0, np.inf, 0, f"there are {len(actual)} results, but {len(expected)} were expected")]
    return [
        _difference(number, got, want, tolerance_for(got.dtype, is_rounded) if tolerance is None else tolerance)
        for number, (got, want) in enumerate(zip(actual, expected, strict=True))
    ]


def mismatches(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], is_rounded: bool) -> list[Difference]:
    """There are none if nothing is expected."""
    found = differences(actual, expected, is_rounded=is_rounded) if expected else []
    return [difference for difference in found if not difference.ok]


def _difference(number: int, actual: np.ndarray, expected: np.ndarray, allowed: float) -> Difference:
    exact = actual.dtype.kind in "iub"
    if actual.shape != expected.shape or exact != (expected.dtype.kind in "iub"):
        return Difference(number, np.inf, allowed, f"got {type_name(actual)}, expected {type_name(expected)}")
    if actual.size == 0:
        return Difference(number, 0, allowed, "empty")
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    if exact and actual.itemsize == expected.itemsize:
        actual = actual.view(expected.dtype)
    got, want = actual.astype(wide), expected.astype(wide)
    with np.errstate(invalid="ignore", over="ignore"):
        finite = np.isfinite(got) & np.isfinite(want)
        same = (actual == expected) if exact else (got == want) | (np.isnan(got) & np.isnan(want))
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=0)) or 1.0
        errors = np.where(
            same, 0, np.where(finite, np.maximum(np.abs(got - want) / scale, np.finfo(float).tiny), np.inf)
        )
    worst = np.unravel_index(np.argmax(errors), errors.shape)
    where = f"[{', '.join(map(str, worst))}]"
    text = (
        f"worst element {where} is {actual[worst]}, expected {expected[worst]} (error "
        f"{errors[worst]:.2g} of the largest value, {allowed:.2g} allowed)"
    )
    return Difference(number, float(errors[worst]), allowed, text)
