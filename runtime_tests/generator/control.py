"""Side effects and control flow, which no rewrite may reach across."""

import numpy as np

from runtime_tests.generator.elementwise import unary
from tests.programs import Tensor


def side_effect(w, x):
    return None if x.dynamic else Tensor(w.p.emit(f"util.optimization_barrier {x.name} : {x.type}"), x.array)


def loop(w, x):
    if x.dynamic:
        return None
    captured = w.like(x.shape)
    return w.p.repeat(2, x, lambda held: w.p.map("arith.addf", held, captured), x.array + 2 * captured.array)


def branch(w, x):
    flag = w.p.input(array=w.data([], np.int32))
    return w.p.branch(flag, x, lambda: unary(w, x), lambda: w.p.map("arith.subf", x, w.like(x.shape, x.dynamic)))


STEPS = {side_effect: 2, loop: 1.5, branch: 1}
