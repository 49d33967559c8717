"""Comparisons, and choices by their results or by an input of booleans."""

import numpy as np

from tests.programs import COMPARISONS


def given_mask(w, x):
    """An array for some trailing axes of `x`, in which whole rows may be off, and its dynamic axes."""
    skipped = w.random.randrange(len(x.shape)) if x.shape and w.chance(0.4) else 0
    shape, numbers = x.shape[skipped:], w.numbers()
    rows = numbers.random([*shape[:-1], 1][: len(shape)]) < 0.7
    return np.asarray(rows & (numbers.random(shape) < 0.7)), [axis - skipped for axis in x.dynamic if axis >= skipped]


def mask(w, x):
    if w.chance(0.5):
        array, dynamic = given_mask(w, x)
        return w.p.input(array=array, dynamic=dynamic)
    # After Winograd's transforms a value is only near its integer.
    limit = w.like(x.shape, x.dynamic) if w.extreme else w.p.splat(w.one_of(-0.5, 0.5, 1.5))
    return w.p.compare(w.one_of(*COMPARISONS), x, limit)


def select(w, x):
    return w.p.select(mask(w, x), x, w.like(x.shape, x.dynamic) if w.chance(0.5) else w.uniform([]))


def multiply_by_mask(w, x):
    return w.p.map("arith.mulf", x, w.p.convert("arith.uitofp", mask(w, x), "f32"))


STEPS = {select: 3, multiply_by_mask: 1}
