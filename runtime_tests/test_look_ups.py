"""Look-ups at positions that a reduction computes."""

import numpy as np
import pytest

from tests.programs import Program


@pytest.mark.parametrize(("rows", "axes"), [(3, "ab->"), (1, "ab->a"), (3, "ab->a")])
def test_a_look_up_after_a_reduction(backend, rows, axes):
    p = Program()
    table, x = p.input(16), p.input(array=np.ones((rows, 4), np.float32))
    total = p.reduce("arith.addf", x, axes)
    where, loops = p.convert("arith.fptosi", total, "i32"), axes.split("->")[1]
    body = f"%i = arith.index_cast %a0 : i32 to index\n%r = tensor.extract {table.name}[%i] : {table.type}"
    found = p.generic(f"{loops}->{loops}", [where], p.empty(total.shape, np.float32), body, table.array[where.array])
    p.returning(p.map("arith.addf", total, found))
    backend.check(p.text, p.inputs, p.expected, "fuse-elementwise", "fuse-reductions")


def test_a_position_may_come_from_a_reduction(backend):
    p = Program()
    table, total = p.input(9), p.reduce("arith.addf", p.input(array=np.float32([1, 2, 0, 3])), "i->")
    body = (
        "%i = arith.fptosi %a0 : f32 to i32\n%j = arith.index_cast %i : i32 to index\n"
        f"%r = tensor.extract {table.name}[%j] : {table.type}"
    )
    p.returning(p.generic("->", [total], p.empty([], np.float32), body, table.array[6]))
    backend.check(p.text, p.inputs, p.expected)
