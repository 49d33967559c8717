"""Results that IREE may put in the memory of something that is still needed."""

import numpy as np
import pytest

from tests.programs import Program, Tensor
from tests.support import Compiled


def doubled(p, *shape):
    x = p.input(*shape)
    return p.map("arith.addf", x, x)


@pytest.mark.parametrize("width", [17, 64, 1000])
def test_a_row_is_updated_once(backend, width):
    p = Program()
    y = doubled(p, 2, width)
    p.returning(p.insert(p.map("arith.addf", p.slice(y, (1, 1, 1), None), p.splat(1.0)), y, [1, 0]))
    backend.check(p.text, p.inputs, p.expected)


def test_a_product_is_added_to_a_slice_once(backend):
    p = Program()
    y = doubled(p, 128, 64)
    p.returning(p.insert(p.matmul(p.input(64, 64), p.input(64, 64), p.slice(y, (0, 64, 1), None)), y, [0, 0]))
    backend.check(p.text, p.inputs, p.expected)


@pytest.mark.parametrize("view", ["whole", "dynamic", "reshaped", "sliced"])
@pytest.mark.parametrize("summed", [False, True])
def test_an_input_that_is_updated_is_returned_as_it_was(backend, summed, view):
    p = Program()
    x = p.input(2, 17, dynamic=(1,) * (view == "dynamic"))
    row = p.slice(x, (1, 1, 1), (0, 17, 1))
    old = p.collapse(x, [0, 1]) if view == "reshaped" else row if view == "sliced" else x
    p.returning(p.insert(p.matmul(p.input(1, 5), p.input(5, 17), row) if summed else p.input(1, 17), x, [1, 0]), old)
    backend.check(p.text, p.inputs, p.expected)


def test_an_update_does_not_overtake_a_read_that_nothing_waits_for(backend):
    p = Program()
    x = p.input(70, 30, dynamic=(0,))
    negated, peaks = p.map("arith.negf", x), p.reduce("arith.maximumf", x, "ab->a0", -np.inf)
    read = p.map("arith.negf", peaks)
    updated = p.insert(p.map("arith.addf", p.slice(peaks, (11, 30, 1), None), p.splat(1.0)), peaks, [11, 0])
    p.returning(p.map("arith.subf", x, p.input(70, 30, dynamic=(0,))), negated, read, updated, peaks)
    # Whether it would overtake depends on IREE's order of equals and on a race, so the cure is checked too.
    assert "--iree-stream-partitioning-favor=debug" in backend.check(p.text, p.inputs, p.expected).report.iree_flags


def test_an_update_reads_other_positions_than_it_writes():
    p = Program()
    y = doubled(p, 70, 35)
    p.returning(p.insert(p.transpose(p.slice(y, (20, 35, 1), None), 1, 0), y, [10, 0]))
    Compiled(p.text).check(p.inputs, p.expected)


def test_the_old_contents_are_read_after_the_update_is_computed():
    p = Program()
    y = doubled(p, 4, 33)
    row = p.map("arith.negf", p.input(1, 33))
    total = p.reduce("arith.addf", y, "ab->b")
    p.returning(p.insert(row, y, [2, 0]), total)
    Compiled(p.text).check(p.inputs, p.expected)


def test_a_loop_updates_the_tensor_that_it_carries():
    p = Program()
    y = doubled(p, 3, 19)

    def step(held):
        return p.insert(p.map("arith.addf", p.slice(held, (1, 1, 1), None), p.splat(1.0)), held, [1, 0])

    p.returning(p.repeat(3, y, step, y.array + np.float32([[0], [3], [0]])))
    Compiled(p.text).check(p.inputs, p.expected)


OUTPUTS = {
    "accumulated": lambda p, a, c: [p.matmul(a, a, c)],
    "transposed": lambda p, a, c: [p.transpose(c, 1, 0)],
    "read afterwards": lambda p, a, c: [p.map("arith.addf", c, a), p.reduce("arith.addf", c, "ab->b")],
    "used again": lambda p, a, c: [y := p.map("arith.addf", c, a), p.map("arith.mulf", y, a, spec="ab,ba->ab")],
}


@pytest.mark.parametrize("rules", [(), ("fuse-elementwise",)])
@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_that_is_also_an_input(name, rules):
    p = Program()
    a, c = p.input(50, 50), p.input(50, 50)
    p.returning(*OUTPUTS[name](p, a, c))
    text = p.text.replace(f"{c.name}: {c.type}", f"{c.name}: {c.type} {{iree.abi.output = 0 : index}}", 1)
    Compiled(text, *rules).check(p.inputs, p.expected)


def test_storage_that_nothing_reads_is_written_directly():
    p = Program()
    a, storage = p.input(50, 50), p.input(50, 50)
    p.returning(p.matmul(a, a))
    declared = f"{storage.name}: {storage.type}"
    text = p.text.replace(declared, f"{declared} {{iree.abi.output = 0 : index}}", 1)
    assert Compiled(text).check(p.inputs, p.expected).report.peak_bytes == 0


def test_a_row_of_a_global_is_updated_once_in_each_call():
    p = Program()
    step = p.input(1, 21)
    state = Tensor(p.emit("util.global.load @state : tensor<2x21xf32>"), np.zeros((2, 21), np.float32))
    new = p.insert(p.map("arith.addf", p.slice(state, (1, 1, 1), None), step), state, [1, 0])
    p.globals.append(f"util.global private mutable @state = dense<0.0> : {state.type}")
    p.lines.append(f"util.global.store {new.name}, @state : {state.type}")
    program = Compiled(p.returning(new).text).load()
    for calls in (1, 2, 3):
        np.testing.assert_array_equal(program(step.array)[0], calls * new.array)


def test_two_updates_of_a_tensor_that_is_computed_from_nothing():
    """As in two of ONNX's NonZero ops, which each add into a tensor of zeros."""
    p = Program()
    rows = [p.input(40, dynamic=[0]) for _ in range(2)]
    where = p.input(array=np.arange(40, dtype=np.int32)[::-1].copy(), dynamic=[0])
    zeros = p.add_index(p.fill(0.0, [40], sizes=[p.size(where, 0)]), 0)

    def scattered(row):
        name = p.emit(
            f"iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) "
            f"ins({row.name}, {where.name} : {row.type}, {where.type}) outs({zeros.name} : {zeros.type}) {{\n"
            f"^bb0(%a: f32, %b: f32):\n%r = arith.addf %a, %b : f32\niree_linalg_ext.yield %r : f32\n}} -> {row.type}"
        )
        return Tensor(name, zeros.array + row.array[::-1], row.dynamic)

    p.returning(p.map("arith.subf", *map(scattered, rows)))
    Compiled(p.text).check(p.inputs, p.expected)


def test_an_input_on_the_device_is_left_as_it_was(backend):
    p = Program()
    p.returning(p.insert(p.input(array=np.full((1, 33), 9, np.float32)), p.input(4, 33), [1, 0]))
    program = Compiled(p.text, target=backend.target).load()
    resident = list(map(program.to_device, p.inputs))
    np.testing.assert_array_equal(program(*resident)[0], p.expected[0])
    np.testing.assert_array_equal(resident[1].to_host(), p.inputs[1])


def test_a_result_in_its_storage_goes_on_into_a_loop():
    p = Program()
    storage, row = p.input(9), p.input(4)
    updated = p.storage[storage] = p.insert(p.map("arith.negf", p.input(8)), storage, [1])
    wanted = np.concatenate([row.array[:1], row.array, updated.array[5:]])
    last = p.loop(p.index(2), updated, lambda at, held: p.insert(row, held, [at]), wanted)
    Compiled(p.returning(last, updated).text).check(p.inputs, p.expected)
