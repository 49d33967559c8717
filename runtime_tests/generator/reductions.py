"""Sums and maxima, alone and broadcast back."""

import numpy as np

from runtime_tests.generator.elementwise import unary
from runtime_tests.generator.writer import LOOPS


def _reduced(w, x):
    loops = LOOPS[: len(x.shape)]
    gone = w.random.sample(loops, w.random.randint(1, min(2, len(loops)))) if w.chance(0.5) else [loops[-1]]
    placeholder = w.one_of("", "0")
    kept = "".join(placeholder if loop in gone else loop for loop in loops)
    op, start = w.one_of(("arith.addf", 0.0), ("arith.addf", 2.0), ("arith.maximumf", -np.inf))
    return w.p.reduce(op, x, f"{loops}->{kept}", start), f"{loops},{kept}->{loops}"


def reduce(w, x):
    return _reduced(w, x)[0] if x.shape else None


def normalize(w, x):
    if not x.shape:
        return None
    statistic, spec = _reduced(w, x)
    return w.p.map("arith.subf", x, unary(w, statistic), spec=spec)


def shift_by_range(w, x):
    """As dynamic quantization does."""
    if not x.shape:
        return None
    spec = f"{LOOPS[: len(x.shape)]}->"
    ends = (w.p.reduce(op, x, spec, start) for op, start in [("arith.maximumf", -np.inf), ("arith.minimumf", 1.0)])
    return w.p.map("arith.subf", x, w.p.map("arith.subf", *ends))


STEPS = {reduce: 2, normalize: 4, shift_by_range: 1}
