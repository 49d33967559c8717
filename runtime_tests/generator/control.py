"""Side effects and control flow, which no rewrite may reach across."""

from dataclasses import replace

import numpy as np

from runtime_tests.generator.elementwise import unary
from runtime_tests.generator.updates import roomy, updated, with_updated_slice
from tests.programs import Index


def side_effect(w, x):
    if x.dynamic:
        return None
    hidden = w.p.barrier(x)
    w.pool.append(hidden)
    return with_updated_slice(w, w.one_of(x, hidden)) if x.shape and w.chance(0.4) else hidden


def loop(w, x):
    """Carries a tensor, and updates all of it or a slice that moves with the counter."""
    x, turns = roomy(w, x), w.random.randint(1, 3)
    in_slices, counted_at_run_time = w.chance(0.6), w.chance(0.3)

    def body(counter, held):
        return with_updated_slice(w, held, counter, turns) if in_slices and held.shape else updated(w, held)

    last, done = x, 0
    while done < turns and w.is_usable(last):
        with w.rehearsal():
            last = replace(x, array=body(Index(done, "%counter"), last).array)
        done += 1
    return w.p.loop(w.p.index(done) if counted_at_run_time else done, x, body, last.array)


def branch(w, x):
    flag = w.p.input(array=w.data([], np.int32))
    return w.p.branch(flag, x, lambda: unary(w, x), lambda: w.p.map("arith.subf", x, w.like(x.shape, x.dynamic)))


STEPS = {side_effect: 2, loop: 2, branch: 1}
