"""f16 and bf16 are stored as they are, summed in f32, and rounded wherever the program rounds."""

import ml_dtypes
import numpy as np
import pytest

from iree_fusion_ext.runtime.signature import element_name
from tests.programs import Program
from tests.samples.attention import FORMS, attention
from tests.support import Compiled

BF16 = ml_dtypes.bfloat16
each_half = pytest.mark.parametrize("dtype", [np.float16, BF16])


def normal(*shape, dtype):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def in_kernels(compiled):
    assert "left-to-iree" not in compiled.refused
    return compiled


def as_f32(arrays):
    return [np.asarray(each, np.float32) for each in arrays]


@each_half
def test_sums_are_in_f32(backend, dtype):
    p = Program()
    a, b = (p.input(array=np.ones(shape, dtype)) for shape in [(3, 4096), (4096, 17)])
    p.returning(p.matmul(a, b), p.reduce("arith.addf", a, "ab->a"))
    in_kernels(backend.check(p.text, p.inputs, [np.full((3, 17), 4096.0), np.full(3, 4096.0)]))


@each_half
@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["static", "dynamic"])
def test_a_dense_layer(backend, dtype, dynamic):
    p = Program()
    product = p.matmul(p.input(13, 21, dtype=dtype, dynamic=dynamic), p.transpose(p.weight(43, 21, dtype=dtype), 1, 0))
    p.returning(p.relu(p.map("arith.addf", product, p.weight(43, dtype=dtype))))
    assert in_kernels(backend.check(p.text, p.inputs, as_f32(p.expected))).report.dispatch_count == 1


@each_half
def test_weights_stay_narrow(dtype):
    p = Program()
    p.returning(p.matmul(p.input(9, 512, dtype=dtype), p.weight(array=normal(512, 1024, dtype=dtype))))
    assert len(Compiled(p.text).module) < 1.1 * 2 * 512 * 1024


@each_half
@pytest.mark.parametrize("rows, is_widened", [(1, False), (13, True)])
def test_the_data_of_many_rows_is_widened_by_its_producer(dtype, rows, is_widened):
    p = Program()
    x = p.map("arith.negf", p.input(rows, 9, dtype=dtype))
    p.returning(p.matmul(x, p.weight(9, 70, dtype=dtype), init=p.input(rows, 70, dtype=dtype)))
    compiled = in_kernels(Compiled(p.text).check(p.inputs, as_f32(p.expected)))
    assert ("widen-the-data" in compiled.applied) == is_widened
    assert compiled.report.dispatch_count <= 2


def test_parameters_are_packed_at_load(archive):
    p = Program()
    p.returning(
        p.matmul(p.input(9, 22, dtype=BF16), p.parameter("w", normal(22, 35, dtype=np.float32).round().astype(BF16)))
    )
    weights = [f"model={archive(p.parameters, '.safetensors')}"]
    in_kernels(Compiled(p.text).check(p.inputs, as_f32(p.expected), parameters=weights))


def test_each_op_rounds_to_the_nearest_bf16(backend):
    p = Program()
    x, y = (p.input(array=normal(*shape, dtype=BF16)) for shape in [(37, 50), (50,)])
    mixed = p.map("arith.subf", p.map("arith.mulf", p.map("arith.addf", x, y), x), p.splat(0.3, dtype=BF16))
    p.returning(mixed, p.reduce("arith.maximumf", x, "ab->a", -np.inf))
    in_kernels(backend.check(p.text, p.inputs, as_f32(p.expected)))


def test_every_tie_and_limit_of_bf16():
    upper = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    values = (upper | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    p = Program()
    with np.errstate(invalid="ignore"):
        p.returning(p.convert("arith.truncf", p.input(array=values), "bf16"))
    [result] = as_f32(in_kernels(Compiled(p.text)).load()(*p.inputs))
    np.testing.assert_array_equal(result, *as_f32(p.expected))


def test_another_way_of_rounding_is_left_to_iree():
    p = Program()
    x = p.input(5, 19)
    body = "%r = arith.truncf %a0 toward_zero : f32 to bf16"
    p.returning(p.generic("ab->ab", [x], p.empty_like(x, BF16), body, x.array))
    assert "left-to-iree" in Compiled(p.text, flags=["--compile-to=preprocessing"]).refused


@pytest.mark.parametrize("other", [np.int16, np.float16])
def test_casts_of_bits(other):
    p = Program()
    x, kind = p.input(array=normal(5, 19, dtype=BF16)), element_name(np.dtype(other))
    bits = p.generic(
        "ab->ab", [x], p.empty_like(x, other), f"%r = arith.bitcast %a0 : bf16 to {kind}", x.array.view(other)
    )
    negated = p.map("arith.negf", bits) if other == np.float16 else p.map("arith.subi", bits, p.weight(19, dtype=other))
    body = f"%r = arith.bitcast %a0 : {kind} to bf16"
    p.returning(p.generic("ab->ab", [negated], p.empty_like(x), body, negated.array.view(BF16)))
    in_kernels(Compiled(p.text).check(p.inputs, as_f32(p.expected)))


@each_half
def test_winograd_rounds_once(dtype):
    p = Program()
    padded = p.pad(p.input(1, 9, 10, 3, dtype=dtype), [0, 1, 1, 0], [0, 1, 1, 0])
    p.returning(p.conv("conv_2d_nhwc_hwcf", padded, p.weight(3, 3, 3, 19, dtype=dtype)))
    compiled = Compiled(p.text, "winograd", "form-kernels").check(p.inputs, as_f32(p.expected), tolerance=1e-5)
    assert "winograd" in in_kernels(compiled).applied


def _attention(form, arrays, dynamic):
    p = Program()
    return p.returning(attention(p, *(p.input(array=each, dynamic=dynamic) for each in arrays), form))


def _streams(backend, dtype, form, dynamic):
    """The operands are whole numbers, so the scores are exact, and only the result is rounded."""
    arrays = [normal(2, 3, *shape, dtype=np.float32).round() for shape in [(11, 8), (205, 8), (205, 12)]]
    narrow, exact = _attention(form, [each.astype(dtype) for each in arrays], dynamic), _attention(form, arrays, ())
    tolerance = 2 * float(ml_dtypes.finfo(dtype).eps)
    return backend(narrow.text, narrow.inputs, exact.expected, tolerance=tolerance).report.dispatch_count


@each_half
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_attention_streams(dtype, form):
    def check(text, *arguments, **options):
        return Compiled(text).check(*arguments, **options)

    assert _streams(check, dtype, form, (0, 2)) == 1


@each_half
def test_attention_streams_on_every_device(backend, dtype):
    assert _streams(backend.check, dtype, "softmax op", ()) == 1
