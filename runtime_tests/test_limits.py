"""Programs at the limits of IREE's runtime, and sizes that differ from what the cost model assumes."""

from functools import partial, reduce

import numpy as np
import pytest

from tests.programs import Program, Tensor
from tests.support import Compiled


def dynamic_sum(count):
    p = Program()
    return p.returning(
        reduce(partial(p.map, "arith.addf"), [p.input(3, 4, 5, dynamic=[0, 1, 2]) for _ in range(count)])
    )


def test_a_sum_of_many_dynamic_inputs(backend):
    p = dynamic_sum(11)
    assert backend.check(p.text, p.inputs, p.expected).report.dispatch_count == 1


def test_a_sum_of_more_inputs_than_a_dispatch_can_take():
    p = dynamic_sum(40)
    Compiled(p.text).check(p.inputs, p.expected)


def test_results_count_towards_a_dispatchs_bindings(backend):
    p = Program()
    sums = [reduce(partial(p.map, "arith.addf"), (p.input(5, 7) for _ in range(7))) for _ in range(2)]
    first = p.map("arith.subf", *(p.collapse(each, [0, 1]) for each in sums))
    second = p.map("arith.mulf", first, first)
    p.returning(first, second, p.map("arith.addf", first, second))
    backend.check(p.text, p.inputs, p.expected)


def test_a_kernel_takes_no_more_sizes_than_a_dispatch_can():
    p = Program()
    inputs = [p.input(3 + n, 4 + n, 5 + n, dynamic=[0, 1, 2]) for n in range(16)]
    corners = [p.slice(x, (0, 2, 1), (1, 3, 1), (0, 4, 1)) for x in inputs]
    p.returning(reduce(partial(p.map, "arith.addf"), corners))
    assert "too-large" in Compiled(p.text).check(p.inputs, p.expected).refused


def test_a_raised_stack_limit_does_not_raise_the_threads_stack():
    p = Program()
    p.returning(p.softmax(p.input(16, 50257), 1))
    Compiled(p.text, flags=["--iree-llvmcpu-stack-allocation-limit=262144"]).check(p.inputs, p.expected, tolerance=1e-5)


def test_an_attribute_whose_name_needs_quotes():
    p = Program()
    p.returning(p.map("arith.addf", p.input(4), p.input(4)))
    text = p.text.replace("%a0, %a1 :", '%a0, %a1 {"my {note}" = "a \\"b\\"\\0A"} :')
    assert "form-kernel" in Compiled(text).check(p.inputs, p.expected).applied


@pytest.mark.parametrize("side, dynamic", [(31, True), (70, True), (36, False)])
def test_winograd_reads_only_what_the_convolution_does(side, dynamic):
    p = Program()
    image = np.full((1, side, side, 32), np.nan, np.float32)
    read = image[:, :31, :31] = Program().input(1, 31, 31, 32).array
    x, weights = p.input(array=image, dynamic=[1, 2] * dynamic), p.weight(3, 3, 32, 32)
    y = p.conv("conv_2d_nhwc_hwcf", Tensor(x.name, read), weights)
    text = p.returning(y).text.replace(": tensor<1x31x31x32xf32>, ", f": {x.type}, ")
    compiled = Compiled(text, "winograd", "form-kernels").check(p.inputs, p.expected, tolerance=1e-5)
    assert "winograd" in compiled.applied


@pytest.mark.parametrize("high", [[0, 1, 0, 0], [0, 0, 5, 0]])
def test_padding_after_winograd_is_written_to_its_end(high):
    p = Program()
    y = p.conv("conv_2d_nhwc_hwcf", p.input(1, 18, 18, 88), p.weight(3, 3, 88, 88))
    p.returning(p.pad(y, [0] * 4, high, 3.0), p.relu(y))
    assert "winograd" in {
        each.rule for each in Compiled(p.text).check(p.inputs, p.expected, tolerance=1e-5).report.applied
    }


def test_the_padding_of_an_empty_tensor():
    p = Program()
    x = p.input(array=np.zeros((0, 5), np.float32), dynamic=[0])
    p.returning(p.transpose(p.pad(x, [2, 1], [1, 1], 3.0), 1, 0))
    Compiled(p.text).check(p.inputs, p.expected)


def test_a_product_that_loads_lane_by_lane_fits_a_workers_stack():
    p = Program()
    image = p.pad(p.input(1, 31, 40, 8, dynamic=[1, 2]), [0, 0, 1, 0], [0, 1, 1, 0])
    p.returning(p.conv("conv_2d_nhwc_hwcf", image, p.weight(3, 3, 8, 1), dynamic=[1, 2]))
    Compiled(p.text).check(p.inputs, p.expected)


@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["static", "dynamic"])
@pytest.mark.parametrize("max_rewrites", [None, 0])
@pytest.mark.parametrize("form", ["one op", "a chain"])
def test_forty_inputs_of_one_sum(backend, form, max_rewrites, dynamic):
    p = Program()
    terms = [p.input(9, dynamic=dynamic) for _ in range(40)]
    if form == "one op":
        sums = [f"%s{n} = arith.addf %{'s' if n > 1 else 'a'}{n - 1}, %a{n} : f32" for n in range(1, 40)]
        body = "\n".join(sums).replace("%s39", "%r")
        total = p.generic(",".join("a" * 40) + "->a", terms, p.empty_like(terms[0]), body, sum(p.inputs))
    else:
        total = reduce(partial(p.map, "arith.addf"), terms)
    backend.check(p.returning(total).text, p.inputs, p.expected, max_rewrites=max_rewrites)


@pytest.mark.parametrize("max_rewrites", [None, 0])
def test_an_op_that_reads_seventy_of_the_hosts_scalars(backend, max_rewrites):
    p = Program()
    x = p.input(100, dynamic=[0])
    quotients = [p.emit(f"arith.divui {p.size(x, 0)}, {p.scalar(n + 2, 'index')} : index") for n in range(70)]
    body = ["%i = linalg.index 0 : index", "%s0 = arith.constant 0 : index"]
    for n, quotient in enumerate(quotients):
        body += [f"%n{n} = arith.constant {n} : index", f"%t{n} = arith.cmpi eq, %i, %n{n} : index"]
        body += [f"%s{n + 1} = arith.select %t{n}, {quotient}, %s{n} : index"]
    body += ["%w = arith.index_cast %s70 : index to i32", "%r = arith.addi %w, %a0 : i32"]
    base = p.input(70, dtype=np.int32)
    total = p.generic(
        "a->a", [base], p.empty_like(base), "\n".join(body), base.array + np.int32(100 // np.arange(2, 72))
    )
    backend.check(p.returning(total).text, p.inputs, p.expected, max_rewrites=max_rewrites)
