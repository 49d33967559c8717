"""Gathers, resizes, concats, splits and inserts are part of the kernels around them."""

import numpy as np
import pytest

from tests.programs import Program
from tests.support import Compiled


def run(p, dispatches, **options):
    compiled = Compiled(p.text, **options).check(p.inputs, p.expected)
    assert compiled.report.dispatch_count == dispatches
    return compiled


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_a_gather_widens_only_the_rows_that_it_reads(dynamic):
    p = Program()
    table = p.convert("arith.extf", p.input(5000, 70, dtype=np.float16), "f32")
    p.returning(p.relu(p.rows_of(table, p.input(array=np.int32([4999, 0, 77, 77, 3]), dynamic=dynamic))))
    # The other dispatch checks the ids.
    assert run(p, 2).report.peak_bytes < 5000


def test_a_gather_along_the_lanes_of_a_masked_tail():
    p = Program()
    table, ids = p.input(23), p.input(array=np.arange(21, dtype=np.int32)[::-1].copy(), dynamic=[0])
    body = f"%i = arith.index_cast %a0 : i32 to index\n%r = tensor.extract {table.name}[%i] : {table.type}"
    run(
        p.returning(
            p.generic("a->a", [ids], p.empty([21], np.float32, [p.size(ids, 0)]), body, table.array[ids.array])
        ),
        2,
    )


def test_a_resize_is_one_kernel_with_its_neighbours():
    p = Program()
    small, skip = p.relu(p.input(5, 7, 24)), p.input(10, 14, 24)
    halved = "".join(f"%i{n} = linalg.index {n} : index\n%h{n} = arith.divui %i{n}, %two : index\n" for n in (0, 1))
    body = (
        f"%two = arith.constant 2 : index\n{halved}%c = linalg.index 2 : index\n"
        f"%x = tensor.extract {small.name}[%h0, %h1, %c] : {small.type}\n%r = arith.addf %x, %a0 : f32"
    )
    doubled = small.array.repeat(2, 0).repeat(2, 1)
    # The relu would be computed four times over, so it keeps a kernel.
    run(p.returning(p.generic("abc->abc", [skip], p.empty(skip.shape, np.float32), body, doubled + skip.array)), 2)


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_a_product_reads_the_parts_of_a_concat_and_a_split_in_place(dynamic):
    p = Program()
    x, others = p.input(33, 48, dynamic=dynamic), [p.input(33, n, dynamic=dynamic) for n in (5, 16, 31)]
    joined = p.concat(1, p.slice(x, None, (24, 24, 1)), *others, p.slice(x, None, (0, 24, 1)))
    run(p.returning(p.matmul(joined, p.weight(100, 40))), 1)


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_each_part_of_a_concat_is_computed_into_its_place(dynamic):
    p = Program()
    parts = [p.relu(p.matmul(p.input(9, 8, dynamic=dynamic), p.weight(8, n))) for n in (17, 7, 32, 5)]
    run(p.returning(p.concat(1, *parts)), 4)


@pytest.mark.parametrize("rows, columns", [(37, 45), (6, 16)])
def test_a_product_accumulates_into_a_slice_in_place(rows, columns):
    p = Program()
    whole = p.relu(p.input(50, 70))
    window = p.slice(whole, (3, rows, 1), (9, columns, 1))
    p.returning(p.insert(p.matmul(p.input(rows, 11), p.weight(11, columns), window), whole, [3, 9]))
    assert run(p, 2).report.peak_bytes < whole.array.nbytes + 4096


def test_an_insert_does_not_read_what_it_overwrites():
    p = Program()
    whole = p.relu(p.input(4, 70))
    p.returning(p.insert(p.map("arith.negf", p.slice(whole, None, (0, 60, 1))), whole, [0, 1]))
    assert "overwritten" in Compiled(p.text).check(p.inputs, p.expected).refused


@pytest.mark.parametrize("shape, dynamic", [((37, 45), ()), ((37, 45), (0, 1)), ((16, 64), ())])
def test_a_transpose_in_registers(shape, dynamic):
    p = Program()
    run(p.returning(p.relu(p.transpose(p.input(*shape, dynamic=dynamic), 1, 0))), 1)


def test_an_argmax_carries_its_tuple():
    p = Program()
    x = p.input(array=np.random.default_rng(0).permutation(19 * 50).reshape(19, 50).astype(np.float32), dynamic=[1])
    peak, where = p.fill(-np.inf, [19]), p.fill(0, [19], np.int32)
    p.lines.append(
        f"%both:2 = linalg.generic {{indexing_maps = [affine_map<(a, b) -> (a, b)>, affine_map<(a, b) -> (a)>, "
        f'affine_map<(a, b) -> (a)>], iterator_types = ["parallel", "reduction"]}} ins({x.name} : {x.type}) '
        f"outs({peak.name}, {where.name} : {peak.type}, {where.type}) {{\n^bb0(%x: f32, %m: f32, %w: i32):\n"
        "%i = linalg.index 1 : index\n%n = arith.index_cast %i : index to i32\n%g = arith.cmpf ogt, %x, %m : f32\n"
        "%p = arith.maximumf %x, %m : f32\n%q = arith.select %g, %n, %w : i32\nlinalg.yield %p, %q : f32, i32\n"
        f"}} -> ({peak.type}, {where.type})"
    )
    p.returning(type(x)("%both#0", x.array.max(1)), type(x)("%both#1", x.array.argmax(1).astype(np.int32)))
    assert "form-kernel" in run(p, 1).applied


@pytest.mark.parametrize("dynamic", [(), (1,)])
@pytest.mark.parametrize("name", ["arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf", "math.powf"])
def test_ops_on_halves_that_iree_would_widen(name, dynamic):
    p = Program()
    x = p.input(array=(np.arange(5 * 70).reshape(5, 70) % 3 + 1).astype(np.float16), dynamic=dynamic)
    y = p.input(array=x.array[:, ::-1].copy(), dynamic=dynamic)
    value = (np.maximum if "max" in name else np.minimum if "min" in name else np.power)(x.array, y.array)
    init = p.empty(x.shape, np.float16, [p.size(x, axis) for axis in dynamic])
    both = p.generic("ab,ab->ab", [x, y], init, f"%r = {name} %a0, %a1 : f16", value)
    p.returning(both, p.reduce(name if "arith" in name else "arith.maximumf", both, "ab->a", 2.0))
    assert "form-kernel" in Compiled(p.text).check(p.inputs, p.expected).applied
