"""This module says when a result is right."""

import numpy as np

_TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def difference(got, want, tolerance=0, steps=0):
    """Says how `got` differs from `want`, or gives None if it is right."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        # Operands are of the order of 1, so a smaller result may come of cancellation, and carry their errors.
        largest = float(np.abs(want[np.isfinite(want)]).max(initial=1))
        allowed = max(tolerance, _TOLERANCES[want.dtype.name]) * largest
        wrong = ~np.isclose(got.astype(np.float64), want.astype(np.float64), rtol=0, atol=allowed, equal_nan=True)
    else:
        # Python's integers neither wrap around nor round.
        wrong = np.asarray(abs(got.astype(object) - want.astype(object)) > steps)
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return f"differs in {wrong.sum()} of {wrong.size} places: at {list(first)} it is {got[first]}, not {want[first]}"
