"""The least and the greatest element of a tensor are found by the kernel that stores it."""

import numpy as np
import pytest

from tests.guarded import GuardedProgram
from tests.programs import Program
from tests.samples.attention import attention
from tests.support import Compiled, assert_results

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def with_range(p, y, least="arith.minimumf", greatest="arith.maximumf"):
    spec = f"{'abcd'[: len(y.shape)]}->"
    return p.returning(y, p.reduce(least, y, spec, 1e9), p.reduce(greatest, y, spec, -np.inf))


def fused(p, tolerance=0):
    compiled = Compiled(p.text).check(p.inputs, p.expected, tolerance=tolerance)
    assert "find-while-storing" in compiled.applied
    return compiled


PRODUCERS = {
    "product": lambda p: p.relu(p.matmul(p.input(130, 37), p.weight(37, 300))),
    "transposition": lambda p: p.map("arith.negf", p.input(3, 50, 21), spec="abc->cab"),
    "row sums": lambda p: p.reduce("arith.addf", p.input(7, 300), "ab->a"),
    "softmax": lambda p: p.softmax(p.input(40, 70), 1),
    "attention": lambda p: attention(p, *(p.input(2, 3, 19, 8, dynamic=(2,)) for _ in range(3))),
}


@pytest.mark.parametrize("name", PRODUCERS)
def test_each_kind_of_kernel(name):
    p = Program()
    fused(with_range(p, PRODUCERS[name](p)), tolerance=1e-5)


def shifted(array, **combiners):
    p = Program()
    return with_range(p, p.map("arith.addf", p.input(array=array, dynamic=(0, 1)), p.splat(100.0)), **combiners)


def test_lanes_past_the_end_and_idle_workgroups_add_nothing():
    program = GuardedProgram(fused(shifted(np.ones((2, 3), np.float32))).module)
    for shape in [(0, 5), (1, 1), (3, 7), (9, 33), (4000, 4001)]:
        for offset in (-1000, 1000):
            p = shifted(np.random.default_rng(shape).integers(-99, 99, shape).astype(np.float32) + offset)
            assert_results(program(*p.inputs), p.expected)


@pytest.mark.parametrize("combiners", [{}, {"least": "arith.minnumf", "greatest": "arith.maxnumf"}])
def test_nan_is_kept_or_dropped_as_the_program_says(combiners):
    array = np.arange(70 * 900, dtype=np.float32).reshape(70, 900)
    array[41, 13] = np.nan
    fused(shifted(array, **combiners))


def test_the_producer_may_update_a_global_in_place():
    p = Program()
    state = p.load("state", start := np.arange(9 * 37, dtype=np.float32).reshape(9, 37), start)
    y = p.map("arith.subf", p.input(9, 37), into=state)
    p.store("state", y)
    fused(with_range(p, y))


def test_the_extremes_of_rows_or_of_a_part_are_left_alone():
    p = Program()
    y = p.map("math.exp", p.input(9, 20))
    part = p.slice(y, (1, 5, 1), None)
    p.returning(y, p.reduce("arith.maximumf", y, "ab->a"), p.reduce("arith.maximumf", part, "ab->"))
    assert "find-while-storing" not in Compiled(p.text).check(p.inputs, p.expected, tolerance=1e-6).applied


def test_what_winograds_last_tiles_compute_past_the_image_adds_nothing():
    """There the padding alone is seen, and the sums of these negative terms would be greater than any result."""
    p = Program()
    image = p.input(array=np.ones((1, 11, 11, 16), np.float32))
    y = p.conv("conv_2d_nhwc_hwcf", image, p.weight(array=-np.ones((3, 3, 16, 16), np.float32)))
    with_range(p, p.map("arith.addf", y, p.splat(1.0)))
    compiled = Compiled(p.text, "winograd", "fuse-extremes", "form-kernels").check(p.inputs, p.expected, tolerance=1e-5)
    assert {"winograd", "find-while-storing"} <= compiled.applied
