"""Ops with several results, in stock IREE after `opt`."""

import pytest

from tests.programs import Program
from tests.support import Stock, optimize

AFTER = {
    "directly": lambda p, x: p.transpose(x, 2, 0, 1),
    "after_a_collapse": lambda p, x: p.transpose(p.collapse(x, [0], [1, 2]), 1, 0),
    "twice": lambda p, x: p.transpose(p.transpose(x, 1, 0, 2), 0, 2, 1),
}


@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", AFTER)
def test_each_result_may_be_transposed(name, dynamic):
    p = Program()
    shared = p.map("arith.mulf", p.input(3, 4, 5, dynamic=dynamic), p.input(5))
    other = p.pad(p.map("arith.negf", shared), [0, 1, 0], [0, 0, 1])
    p.returning(AFTER[name](p, shared), other)
    result = optimize(p.text, "fuse-elementwise")
    assert "keep-as-a-result" in result.applied
    assert (result.count("linalg.generic"), result.count("linalg.transpose")) == (1, 0)
    Stock(result.text).check(p.inputs, p.expected)


def test_a_consumer_may_use_a_scalar_that_is_defined_after_its_producer():
    p = Program()
    shared = p.map("math.absf", p.input(3, 4))
    total = p.reduce("arith.addf", shared, "ij->i")
    held = p.input()
    body = f"%r = arith.addf %a0, {p.emit(f'tensor.extract {held.name}[] : {held.type}')} : f32"
    p.returning(total, p.generic("ij->ij", [shared], p.empty_like(shared), body, shared.array + held.array))
    result = optimize(p.text)
    assert "keep-as-a-result" in result.applied
    Stock(result.text).check(p.inputs, p.expected)
