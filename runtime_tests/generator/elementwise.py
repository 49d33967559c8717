"""Ops with parallel loops only."""

import numpy as np

from runtime_tests.generator.writer import LOOPS


def binary(w, x):
    axes = range(x.array.ndim)
    used = w.sometimes_shuffled(axes if w.chance(0.6) else [axis for axis in axes if w.chance(0.5)])
    other = w.like([x.shape[axis] for axis in used], [n for n, axis in enumerate(used) if axis in x.dynamic])
    spec = "{},{}->{}".format(*("".join(LOOPS[a] for a in each) for each in (axes, used, w.sometimes_shuffled(axes))))
    return w.p.map(w.one_of("arith.addf", "arith.subf", "arith.mulf", "arith.maximumf"), x, other, spec=spec)


def unary(w, x):
    return w.p.map(w.one_of("arith.negf", "math.absf"), x)


def relu(w, x):
    return w.p.relu(x)


def nothing(w, x):
    return x


def uniform(w, x):
    return w.uniform(x.shape) if x.array.size else None


def live_init(w, x):
    return w.p.map("arith.subf", x, into=w.like(x.shape, x.dynamic))


def index(w, x):
    return w.p.add_index(x, w.random.randrange(x.array.ndim)) if x.shape else None


def broadcast(w, x):
    axis = w.random.randint(0, len(x.shape))
    wide = w.p.broadcast(x, (*x.shape[:axis], w.size(), *x.shape[axis:]), [axis])
    return w.one_of(binary, unary, nothing)(w, wide)


def clamped(w, x, low, high):
    """NaN becomes `low`."""
    above = w.p.map("arith.maxnumf" if w.extreme else "arith.maximumf", x, w.p.splat(low))
    return w.p.map("arith.minimumf", above, w.p.splat(high))


def quantized(w, x, low=-4, high=3):
    """As bytes. Rounding also takes away the error of Winograd's transforms."""
    return w.p.convert("arith.fptosi", w.p.map("math.roundeven", clamped(w, x, low, high)), "i8")


def integer_arithmetic(w, x):
    other = w.fresh(x.shape, x.dynamic, np.int8)
    result = w.p.map(w.one_of("arith.addi", "arith.muli", "arith.xori", "arith.maxsi"), quantized(w, x), other)
    return w.p.convert("arith.sitofp", result, "f32")


def look_up(w, x):
    table, rows, loops = w.fresh([4]), quantized(w, x, low=0), LOOPS[: len(x.shape)]
    if w.one_of(False, True):
        table = w.p.map("arith.subf", table, w.fresh([4]))
    init = w.p.empty_like(x)
    body = f"%i = arith.index_cast %a0 : i8 to index\n%r = tensor.extract {table.name}[%i] : {table.type}"
    return w.p.generic(f"{loops}->{loops}", [rows], init, body, table.array[rows.array])


STEPS = {binary: 10, broadcast: 4, unary: 2, uniform: 1, live_init: 2, index: 2, integer_arithmetic: 1, look_up: 1}
