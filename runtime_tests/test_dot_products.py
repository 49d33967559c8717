"""Each kind of dot product of bytes, on this CPU if it has the instructions."""

import re

import numpy as np
import pytest

from runtime_tests.processors import runner_for
from tests.programs import Program
from tests.samples import SAMPLES
from tests.samples.integers import any_bytes, dequantized, widened
from tests.support import Compiled, assert_results

# Each with its instruction for weights of eight bits.
PROCESSORS = {
    "x86-64-v2": "pmaddwd",
    "haswell": "vpmaddwd",
    "alderlake": "vpdpbusd",
    "skylake-avx512": "vpmaddwd",
    "cascadelake": "vpdpbusd",
}
NAMES = [name for name, each in SAMPLES.items() if "narrow-products" in each.rules]


def assembly(text, target, folder):
    Compiled(text, target=target, flags=[f"--iree-hal-dump-executable-intermediates-to={folder}"])
    return "".join(path.read_text() for path in folder.glob("*.s"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("processor", PROCESSORS)
def test_integers_are_exact(request, processor, name, tmp_path):
    run, program = runner_for(processor, request, tmp_path), SAMPLES[name].program()
    compiled = Compiled(program.text, target=f"cpu:{processor}")
    assert_results(run(compiled.module, program.inputs, program.expected), program.expected)
    assert {"multiply-the-bytes", "pool-the-bytes"} & compiled.applied
    assert "left-to-iree" not in compiled.refused


@pytest.mark.parametrize("processor", PROCESSORS)
def test_the_product_saturates_only_where_it_provably_cannot(processor, tmp_path):
    seven, eight = (
        assembly(SAMPLES[f"extreme_bytes_{bits}_bits"].program().text, f"cpu:{processor}", tmp_path / bits)
        for bits in ("seven", "eight")
    )
    instruction = PROCESSORS[processor]
    assert instruction in eight
    assert "pmaddubsw" not in eight
    assert ("pmaddubsw" in seven) == ("pmaddwd" in instruction)


def test_aarch64_is_compiled_to_its_dot_product(tmp_path):
    text = SAMPLES["matmul_integer_ragged"].program().text
    assert re.search(r"\bsdot\b", assembly(text, "cpu:neoverse-n1", tmp_path))


def test_sums_too_long_for_32_bits_stay_wide():
    p = Program()
    x, w = p.input(array=np.full((2, 70_000), -1, np.int8)), p.input(array=np.full((70_000, 3), -128, np.int8))
    p.returning(p.matmul(widened(p, x, "i32", unsigned=True), widened(p, w, "i32"), dtype=np.int64))
    assert "may-overflow" in Compiled(p.text).check(p.inputs, p.expected).refused


def test_scales_along_the_sum_stay_inside_it():
    p = Program()
    x, w = (dequantized(p, p.input(array=any_bytes(*shape)), p.input(shape[-1])) for shape in [(5, 8), (8, 7)])
    p.returning(p.matmul(x, w))
    assert "multiply-the-bytes" not in Compiled(p.text).check(p.inputs, p.expected).applied


def test_quantized_parameters_are_arranged_at_load(archive):
    p = Program()
    w = widened(p, p.parameter("w", any_bytes(22, 35)), "i32", unsigned=True)
    p.returning(p.matmul(widened(p, p.input(array=any_bytes(9, 22)), "i32"), w))
    Compiled(p.text).check(p.inputs, p.expected, parameters=[f"model={archive(p.parameters, '.irpa')}"])


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_product_of_depth_zero(is_dynamic):
    p = Program()
    left = p.input(4, 0, dtype=np.int8, dynamic=[1] * is_dynamic)
    right = p.input(0, 16, dtype=np.int8, dynamic=[0] * is_dynamic)
    Compiled(p.returning(p.matmul(left, right, dtype=np.int32)).text).check(p.inputs, [np.zeros((4, 16))])
