"""A value rounds once however often it is computed, and a long sum does not drift."""

import numpy as np
import pytest

from tests.programs import Program
from tests.support import Compiled, optimize

HUGE = [-1e9, -1e10, 3e37]


def scaled(p, rows, length, value, dynamic=()):
    x = p.input(array=np.full((rows, length), value, np.float32), dynamic=dynamic)
    return p.map("arith.mulf", x, p.splat(0.3))


def below_the_maximum(p, x):
    return p.map("arith.subf", x, p.reduce("arith.maximumf", x, "ab->a", -np.inf), spec="ab,a->ab")


@pytest.mark.parametrize("length, dynamic", [(77, ()), (128, ()), (10_000, ()), (77, (0, 1))])
def test_a_scaled_softmax_of_large_values(backend, length, dynamic):
    p = Program()
    p.returning(*(p.softmax(scaled(p, 16, length, value, dynamic), 1) for value in HUGE))
    backend.check(p.text, p.inputs, p.expected, tolerance=1e-5)


@pytest.mark.parametrize("rules", [(), ("fuse-elementwise",), ("fuse-elementwise", "fuse-reductions")])
@pytest.mark.parametrize("after", [None, "arith.negf"])
def test_the_maximum_of_products_is_one_of_them(backend, rules, after):
    p = Program()
    x = scaled(p, 16, 128, -1e10)
    p.returning(below_the_maximum(p, p.map(after, x) if after else x))
    backend.check(p.text, p.inputs, [np.zeros(x.shape)], *rules)


def test_a_product_read_at_two_places_cancels_itself(backend):
    p = Program()
    x = scaled(p, 20, 20, -1e10)
    p.returning(p.map("arith.subf", x, x, spec="ab,ba->ab"))
    backend.check(p.text, p.inputs, [np.zeros(x.shape)])


def test_a_product_is_not_copied_into_its_users():
    p = Program()
    p.returning(below_the_maximum(p, scaled(p, 16, 128, 1)))
    rewritten = optimize(p.text, "fuse-elementwise")
    assert "rounds-twice" in rewritten.refused
    assert rewritten.count("arith.mulf") == 1


def test_a_gpu_rounds_a_repeated_product_before_it_subtracts(tmp_path):
    p = Program()
    p.returning(below_the_maximum(p, scaled(p, 16, 128, 1)))
    flags = [f"--iree-hal-dump-executable-files-to={tmp_path}"]
    assert Compiled(p.text, target="cuda:sm_80", flags=flags).report.dispatch_count == 1
    [ptx] = tmp_path.glob("*.ptx")
    scale = f"0f{np.float32(0.3).view(np.uint32):08X}"
    uses = [line.split()[0] for line in ptx.read_text().splitlines() if scale in line]
    assert uses and all(each.startswith("mul") for each in uses)


@pytest.mark.parametrize(
    "shape, spec, dynamic",
    [
        ((2, 3_000_000), "ab->a", ()),
        ((2, 3_000_001), "ab->a", (1,)),
        ((400_003, 16), "ab->b", ()),
        ((400_003, 16), "ab->b", (0,)),
        ((700, 3, 601), "abc->b", ()),
        ((700, 601, 16), "abc->c", (0, 1)),
    ],
)
def test_a_long_sum_does_not_drift(shape, spec, dynamic):
    p = Program()
    x = p.input(array=np.full(shape, 10.1, np.float32), dynamic=dynamic)
    [total] = Compiled(p.returning(p.reduce("arith.addf", x, spec)).text).load()(x.array)
    np.testing.assert_allclose(total, float(x.array.flat[0]) * x.array.size / total.size, rtol=1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_long_sum_of_products_does_not_drift(dynamic):
    p, depth = Program(), 300_001
    a = p.input(array=np.full((3, depth), 1.1, np.float32), dynamic=[1] * dynamic)
    b = p.input(array=np.ones((depth, 16), np.float32), dynamic=[0] * dynamic)
    [total] = Compiled(p.returning(p.matmul(a, b)).text).load()(*p.inputs)
    np.testing.assert_allclose(total, float(a.array.flat[0]) * depth, rtol=3e-5)
