"""Reductions of a tensor that holds one value, which IREE's vectorizer gets wrong."""

import numpy as np
import pytest

from tests.programs import Program
from tests.support import Stock, optimize

SHAPE = (1, 2, 6, 8)


def uniform_tensors(p):
    fill, splat = p.fill(3, SHAPE), p.splat(3.0, *SHAPE)
    return [
        fill,
        splat,
        p.map("arith.negf", splat),
        p.map("arith.mulf", fill, splat),
        p.broadcast(p.splat(3.0), SHAPE, [0, 1, 2, 3]),
        p.broadcast(p.input(array=np.float32(3)), SHAPE, [0, 1, 2, 3]),
        p.slice(fill, None, None, (1, 4, 1), None),
        p.pad(fill, [0, 0, 1, 1], [0, 0, 1, 1], 3.0),
        p.pad(fill, [0, 0, 1, 1], [0, 0, 1, 1], 0.0),
        p.transpose(splat, 0, 1, 3, 2),
        p.concat(3, fill, fill),
        p.insert(p.fill(3, (1, 2, 6, 2)), fill, [0, 0, 0, 1]),
    ]


REDUCTIONS = {
    "sum": lambda p, x: p.reduce("arith.addf", x, "abcd->abc"),
    "product": lambda p, x: p.reduce("arith.mulf", x, "abcd->abd", start=1.0),
    "pooling": lambda p, x: p.pool("sum", x, [2, 2], [1, 1]),
    "square": lambda p, x: p.contract("abcd,abed->abce", x, x),
}


def program(reduction):
    p = Program()
    reduced = [REDUCTIONS[reduction](p, x) for x in uniform_tensors(p)]
    return p.returning(*(p.map("arith.addf", p.input(*each.shape), each) for each in reduced))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_every_iteration_counts(backend, reduction):
    p = program(reduction)
    backend.check(p.text, p.inputs, p.expected)


def test_stock_iree_gets_the_output_of_opt_right():
    p = program("sum")
    Stock(optimize(p.text).text).check(p.inputs, p.expected)


def test_a_dynamic_count_between_two_passes_over_a_row(backend):
    p = Program()
    x = p.input(5, 12, dynamic=[1])
    count = p.reduce("arith.addf", p.fill(1, x.shape, sizes=[5, p.size(x, 1)]), "ab->a")
    total = p.map("arith.mulf", p.reduce("arith.addf", x, "ab->a"), count)
    p.returning(p.map("arith.subf", x, total, spec="ab,a->ab"))
    backend.check(p.text, p.inputs, p.expected)
