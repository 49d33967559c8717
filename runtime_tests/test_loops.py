"""Loops over tensors, around which IREE's scheduler is fragile."""

import pytest

from tests.programs import Program


def twice_added(p, x, step):
    return p.repeat(2, x, lambda held: p.map("arith.addf", held, step), x.array + 2 * step.array)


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
