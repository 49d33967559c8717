"""Quantized ONNX graphs beside ONNX Runtime, and the choices of how to compute them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import iree_fusion_ext as fusion
from tests.programs import Program
from tests.samples import SAMPLES
from tests.samples.integers import any_bytes, dequantized, pooled_bytes, powers_of_two, widened
from tests.support import Compiled, optimize, small


def beside_onnx_runtime(text, folder, *inputs):
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> main {text}'), path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    [wanted] = session.run(None, {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)})
    [result] = fusion.load(fusion.compile_file(path, fallback=False))(*inputs)
    return result.view(wanted.dtype), wanted, str(fusion.optimize(path))


def test_a_concat_moves_bytes(tmp_path):
    text = """(uint8[2, 5, 7] a, uint8[2, 3, 7] b) => (uint8[2, 8, 7] y)
    <float s = {0.3}, float t = {0.7}, uint8 z = {31}, uint8 n = {140}> {
        c = DequantizeLinear(a, s, z)
        d = DequantizeLinear(b, t, n)
        e = Concat<axis = 1>(c, d)
        y = QuantizeLinear(e, t, z)
    }"""
    inputs = (any_bytes(2, size, 7).view(np.uint8) for size in (5, 3))
    result, wanted, rewritten = beside_onnx_runtime(text, tmp_path, *inputs)
    np.testing.assert_array_equal(result, wanted)
    assert "tensor<2x8x7xf32>" not in rewritten


def test_an_input_at_each_tie_is_quantized_by_division(tmp_path):
    text = """(float[765] x) => (float[765] y) <float s = {0.3}, int8 z = {3}> {
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    }"""
    ties = (np.arange(-127, 128, dtype=np.float32) + 0.5) * np.float32(0.3)
    near = np.concatenate([np.nextafter(ties, np.float32(side)) for side in (-1e9, 1e9)])
    result, wanted, _ = beside_onnx_runtime(text, tmp_path, np.concatenate([ties, near]))
    np.testing.assert_array_equal(result, wanted)


def test_a_requantized_product_is_within_a_step(tmp_path):
    weights = ", ".join(map(str, any_bytes(24, 19).ravel()))
    text = f"""(uint8[37, 24] x) => (uint8[37, 19] y)
    <float s = {{0.03}}, float t = {{0.37}}, uint8 z = {{120}}, int8[24, 19] w = {{{weights}}}> {{
        a = DequantizeLinear(x, s, z)
        b = DequantizeLinear(w, s)
        c = MatMul(a, b)
        y = QuantizeLinear(c, t, z)
    }}"""
    result, wanted, rewritten = beside_onnx_runtime(text, tmp_path, any_bytes(37, 24).view(np.uint8))
    steps = np.abs(result.astype(int) - wanted)
    assert steps.max() <= 1
    assert steps.mean() < 0.01
    assert "arith.divf" not in rewritten


@pytest.mark.parametrize("options", [{"scale": -0.5}, {"padding": 3}], ids=["negative scale", "only padding"])
def test_a_pooling_that_bytes_would_change_stays_in_f32(options):
    p = Program()
    p.returning(pooled_bytes(p, unsigned=True, **options))
    assert "pool-the-bytes" not in Compiled(p.text).check(p.inputs, p.expected).applied


@pytest.mark.parametrize("name", ["depthwise_convolution_of_integers_static", "quantized_depthwise_convolution"])
def test_a_depthwise_convolution_is_a_kernel_of_ours(name):
    p = SAMPLES[name].program()
    assert "left-to-iree" not in Compiled(p.text).check(p.inputs, p.expected).refused


def three_by_three(most):
    p = Program()
    x = dequantized(p, p.input(array=any_bytes(1, 30, 30, 64)), p.weight(array=np.array(0.5, np.float32)), None, True)
    w = dequantized(p, p.weight(array=any_bytes(3, 3, 64, 48, most=most)), p.weight(array=powers_of_two(48)))
    return p.returning(p.conv("conv_2d_nhwc_hwcf", x, w))


@pytest.mark.parametrize(
    "target, most, disable, uses_winograd",
    [
        ("haswell", 128, [], True),
        ("haswell", 128, ["winograd"], False),
        ("haswell", 64, [], False),
        ("znver4", 128, [], False),
    ],
)
def test_winograd_stands_in_for_the_slowest_dot_product(target, most, disable, uses_winograd):
    options = {"target": f"cpu:{target}", "disable": disable, "flags": ["--compile-to=preprocessing"]}
    assert ("winograd" in Compiled(three_by_three(most).text, **options).applied) == uses_winograd


def test_a_quantized_convolution_by_winograd():
    p = three_by_three(128)
    Compiled(p.text, target="cpu:haswell").check(p.inputs, p.expected, tolerance=1e-5)


def changes_in(compiled):
    return {each.code for each in compiled.report.decisions if each.outcome == "required"}


@pytest.mark.parametrize("rows", [37, 64])
def test_weights_may_be_computed_from_nibbles_ahead_of_time(backend, rows):
    p = Program()
    weights = p.convert("arith.sitofp", p.convert("arith.extsi", p.nibbles(small(rows, 70)), "i32"), "f32")
    p.returning(p.matmul(p.input(5, rows), p.softmax(weights, 1)))
    assert "widen-constant-nibbles" in changes_in(backend.check(p.text, p.inputs, p.expected, tolerance=1e-5))


@pytest.mark.parametrize("disable", [[], ["form-kernels"]])
def test_nibbles_that_a_product_reads_stay_narrow(disable):
    text = SAMPLES["quantized_matmul_nibbles_per_channel"].program().text
    assert "widen-constant-nibbles" not in changes_in(Compiled(text, disable=disable))


@pytest.mark.parametrize(
    "name, code",
    [
        ("quantized_convolution_signed", "pad-the-bytes"),
        ("reshaped_between_dequantization_and_product", "move-the-bytes"),
    ],
)
def test_views_move_bytes(name, code):
    assert code in optimize(SAMPLES[name].program().text).applied


def test_a_computed_scalar_is_read_on_the_device(backend):
    p = Program()
    x = p.input(5, 7)
    total = p.reduce("arith.addf", x, "ab->")
    body = f"%r = arith.mulf %a0, {p.emit(f'tensor.extract {total.name}[] : {total.type}')} : f32"
    p.returning(p.generic("ab->ab", [x], p.empty_like(x), body, x.array * total.array))
    assert "read-on-the-device" in backend.check(p.text, p.inputs, p.expected).applied


@pytest.mark.parametrize("depth, columns", [(1, 5), (8, 0)])
def test_the_smallest_products_of_bytes(depth, columns):
    p = Program()
    x, w = p.input(array=any_bytes(3, depth)), p.input(array=any_bytes(depth, columns))
    p.returning(p.matmul(widened(p, x, "i32", unsigned=True), widened(p, w, "i32")))
    Compiled(p.text).check(p.inputs, p.expected)


def test_a_constant_is_not_fused_into_its_broadcast():
    p = Program()
    bias = p.map("arith.mulf", p.weight(21), p.weight(21))
    p.returning(p.conv("depthwise_conv_2d_nhwc_hwc", p.input(1, 60, 50, 21), p.weight(3, 2, 21), bias=bias))
    assert "constant-producer" in optimize(p.text).refused
    assert len(Compiled(p.text).check(p.inputs, p.expected).module) < 100_000
