"""Loops and branches over tensors, around which IREE's scheduler is fragile."""

import numpy as np
import pytest

from tests.programs import Program
from tests.support import Compiled


def twice_added(p, x, step):
    return p.repeat(2, x, lambda held: p.map("arith.addf", held, step), x.array + 2 * step.array)


def negated_or_doubled(p, x, flag):
    return p.branch(flag, x, lambda: p.map("arith.negf", x), lambda: p.map("arith.addf", x, x))


@pytest.mark.parametrize("rules", [(), ("form-kernels",)])
def test_a_loop_over_constants(backend, rules):
    p = Program()
    w = p.map("arith.negf", p.weight(15, 32))
    looped = twice_added(p, w, w)
    p.returning(p.map("arith.subf", looped, looped), p.matmul(p.input(4, 5), p.weight(5, 6)))
    backend.check(p.text, p.inputs, p.expected, *rules)


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_a_value_that_enters_a_loop_and_passes_it_by(backend, dynamic):
    p = Program()
    x = p.relu(p.matmul(p.input(4, 5, dynamic=dynamic), p.weight(5, 6)))
    looped = twice_added(p, x, p.weight(6))
    p.returning(p.matmul(p.map("arith.addf", looped, x), p.weight(6, 3)))
    backend.check(p.text, p.inputs, p.expected)


@pytest.mark.parametrize("flow", ["branch", "loop"])
def test_one_result_of_a_kernel_is_read_in_control_flow_and_another_joined_after_it(backend, flow):
    p = Program()
    shared = p.map("arith.subf", p.map("arith.negf", p.input(6)), p.weight(6))
    other = p.map("arith.negf", shared)
    if flow == "branch":
        first = negated_or_doubled(p, shared, p.input(array=np.int32(1)))
    else:
        first = twice_added(p, p.input(6), shared)
    p.returning(p.concat(0, first, other))
    backend.check(p.text, p.inputs, p.expected)


@pytest.mark.parametrize("flags", [(1, 0), (0, 1)])
def test_a_value_that_enters_two_branches_and_passes_them_by(backend, flags):
    p = Program()
    x = chosen = p.relu(p.matmul(p.input(4, 5), p.weight(5, 6)))
    for flag in flags:
        chosen = negated_or_doubled(p, chosen, p.input(array=np.int32(flag)))
    p.returning(p.pad(chosen, [1, 1], [1, 1], 3.0), p.map("arith.negf", p.broadcast(x, (3, 4, 6), [0])))
    backend.check(p.text, p.inputs, p.expected)


@pytest.mark.parametrize("kind", ["loop", "branch"])
def test_control_flow_takes_a_dynamic_tensor_that_is_computed_beside_another(kind):
    p = Program()
    x = p.input(7, 6, dynamic=[0, 1])
    first, second = p.map("arith.negf", x), p.map("math.absf", x)
    if kind == "loop":
        last = p.repeat(2, second, lambda held: p.map("arith.addf", held, x), second.array + 2 * x.array)
    else:
        flag = p.input(array=np.array(1, np.int32))
        last = p.branch(flag, x, lambda: second, lambda: p.map("arith.addf", x, x))
    p.returning(first, last, p.map("arith.subf", first, second))
    Compiled(p.text).check(p.inputs, p.expected)
