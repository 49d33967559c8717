"""What only the CPU's kernels do."""

import math

import numpy as np
import pytest

from tests.programs import SCALAR_OPS, Program
from tests.samples import SAMPLES, reductions
from tests.samples.quantized import quantized_matmul
from tests.support import Compiled

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-30, 1e30, -1e30, 88.7, 88.8, -87.3, 4.0, -4.0]


def _applied(op, reference, values, monkeypatch):
    monkeypatch.setitem(SCALAR_OPS, op, reference)
    p = Program()
    x = p.input(array=np.concatenate([values, SPECIAL]).astype(np.float32))
    with np.errstate(over="ignore"):
        p.returning(p.map(op, x))
    return Compiled(p.text).load()(x.array)[0], p.expected[0]


def test_exp_is_within_a_few_ulps_over_its_range(monkeypatch):
    got, want = _applied("math.exp", lambda x: np.exp(x.astype(float)), np.linspace(-110, 95, 200_001), monkeypatch)
    np.testing.assert_allclose(got, want, rtol=2.5e-7, atol=np.finfo(np.float32).tiny)


def test_erf_is_within_a_few_ulps_and_saturates_exactly(monkeypatch):
    values = np.linspace(-6, 6, 200_001)
    got, want = _applied("math.erf", np.vectorize(math.erf), values, monkeypatch)
    np.testing.assert_allclose(got, want, rtol=5e-7, atol=0)
    assert set(np.abs(got[: len(values)][np.abs(values) >= 4])) == {1}
    assert np.nanmax(np.abs(got)) == 1


@pytest.mark.parametrize("length, dynamic", [(7, ()), (384, (0,)), (50_000, ())])
@pytest.mark.parametrize("name", reductions.NORMS)
def test_a_norm_is_one_dispatch_at_any_row_length(name, length, dynamic):
    p = Program()
    p.returning(reductions.norm(p, name, 9, length, dynamic))
    assert Compiled(p.text).check(p.inputs, p.expected, tolerance=1e-4).report.dispatch_count == 1


def test_a_row_too_long_for_the_stack_is_not_kept_there():
    p = Program()
    p.returning(p.matmul(p.relu(p.contract("md,nd->mn", p.input(48, 4), p.input(9000, 4))), p.input(9000, 8)))
    assert "stack-limit" in Compiled(p.text).check(p.inputs, p.expected, tolerance=1e-4).refused


def test_attention_is_one_kernel():
    assert Compiled(SAMPLES["attention_static"].program().text).report.dispatch_count == 1


@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_weights_stay_narrow(bits):
    p = Program()
    p.returning(quantized_matmul(p, 3, 1024, 512, bits, group=128, zero_point=True))
    compiled = Compiled(p.text).check(p.inputs, p.expected)
    assert compiled.report.dispatch_count == 1
    assert len(compiled.module) < 1.25 * 1024 * 512 * bits / 8
    assert compiled.report.peak_bytes < 1.25 * 1024 * 512 * bits / 8


@pytest.mark.parametrize("suffix", [".irpa", ".safetensors"])
def test_parameters_are_joined_and_packed_at_load(suffix, archive):
    p = Program()
    x = p.input(1, 40)
    weights = [
        p.parameter(key, p.weight(40, width).array) for key, width in (("query", 48), ("key", 16), ("value", 16))
    ]
    p.returning(p.concat(1, *(p.matmul(x, each) for each in weights)))
    compiled = Compiled(p.text, flags=["--iree-scheduling-initialization-mode=sync"])
    compiled.check(p.inputs, p.expected, parameters=[f"model={archive(p.parameters, suffix)}"])
    assert "merge-siblings" in compiled.applied
    assert _dispatches_in_a_call(p) == 1


def test_winograd_transforms_a_parameter_at_load(archive):
    def layers(weights):
        p = Program()
        x = p.input(1, 20, 20, 128)
        for key in ("first", "second"):
            x = p.conv("conv_2d_nhwc_hwcf", x, weights(p, key, p.weight(3, 3, 128, 128)))
        return p.returning(x)

    p = layers(lambda p, key, weight: p.parameter(key, weight.array))
    compiled = Compiled(p.text)
    compiled.check(p.inputs, p.expected, tolerance=1e-5, parameters=[f"model={archive(p.parameters, '.irpa')}"])
    assert compiled.report.rewrites_by_kind["winograd", "winograd"] == 2
    assert _dispatches_in_a_call(p) == _dispatches_in_a_call(layers(lambda p, key, weight: weight))


def test_winograd_rounds_little_over_several_layers():
    p = Program()
    x = p.input(1, 20, 20, 128)
    for _ in range(3):
        x = p.conv("conv_2d_nhwc_hwcf", x, p.weight(3, 3, 128, 128))
    p = p.returning(x)
    compiled = Compiled(p.text).check(p.inputs, p.expected, tolerance=5e-6)
    assert compiled.report.rewrites_by_kind["winograd", "winograd"] == 3


def _dispatches_in_a_call(program):
    flow = Compiled(program.text, flags=["--compile-to=flow"]).module.decode()
    return flow[flow.index("util.func public @main") :].count("flow.dispatch ")


@pytest.mark.parametrize("target", ["cpu:x86-64", "cpu:haswell"])
def test_other_vector_widths_give_the_same_result(target):
    p = SAMPLES["attention_static"].program()
    Compiled(p.text, target=target).check(p.inputs, p.expected, tolerance=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        ["--iree-llvmcpu-target-cpu=znver4"],
        ["--iree-llvmcpu-target-triple=aarch64-unknown-linux-gnu", "--iree-llvmcpu-target-cpu=neoverse-n1"],
    ],
)
@pytest.mark.parametrize("name", ["attention_static", "padded_depthwise", "quantized_matmul_nibbles_per_group"])
def test_kernels_cross_compile(name, flags):
    assert "form-kernel" in Compiled(SAMPLES[name].program().text, flags=flags).applied
