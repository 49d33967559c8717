"""Where f64 is computed: on the host, on the device, or nowhere if a program holds it only to narrow it."""

import math

import numpy as np
import pytest

from iree_fusion_ext.errors import FusionError
from tests.doubles import SCALED, TORCH_VARIANCE, WITHOUT_DOUBLES, on_the_host
from tests.support import Compiled, small


def returned(body, values, result):
    """What the host makes of each value."""
    program = Compiled(on_the_host(body, np.asarray(values).dtype, result)).load()
    return np.array([program(np.array([value]))[0][0] for value in values])


@pytest.mark.parametrize(("cast", "dtype"), [("fptosi", np.int64), ("fptosi", np.int32), ("fptoui", np.int64)])
def test_casts_to_integers(cast, dtype):
    values = np.array([0, 1e-300, 0.99, 1, 2.5, 16777217.9, np.iinfo(dtype).max * 0.99])
    values = np.concatenate([values, -values]) if cast == "fptosi" else values
    body = f"%r = arith.{cast} %a : f64 to i{np.iinfo(dtype).bits}"
    np.testing.assert_array_equal(returned(body, values, dtype), values.astype(dtype))


@pytest.mark.parametrize(("cast", "read_as"), [("sitofp", np.int32), ("uitofp", np.uint32)])
def test_casts_from_integers(cast, read_as):
    values = np.array([0, -1, 16777217, -(2**31)], np.int32)
    np.testing.assert_array_equal(
        returned(f"%r = arith.{cast} %a : i32 to f64", values, np.float64), values.view(read_as)
    )


def test_the_cast_to_f32():
    values = np.array(
        [0, 0.1, 1 + 2**-24, 1 + 3 * 2**-24, 1 + 2**-24 + 2**-52, 3e38, 4e38, 1e-40, 1e-300, np.inf, np.nan]
    )
    values = np.concatenate([values, -values])
    result = returned("%r = arith.truncf %a : f64 to f32", values, np.float32)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result, values.astype(np.float32))
    np.testing.assert_array_equal(np.signbit(result[~np.isnan(values)]), np.signbit(values[~np.isnan(values)]))


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("math.trunc %a", np.trunc),
        ("arith.maxnumf %a, %two", lambda x: np.fmax(x, 2)),
        ("arith.minnumf %a, %two", lambda x: np.fmin(x, 2)),
    ],
)
def test_functions_that_the_host_lacks(op, reference):
    values = np.array([-2.7, 0.3, 2.7, np.nan])
    body = f"%two = arith.constant 2.0 : f64\n%r = {op} : f64"
    np.testing.assert_array_equal(returned(body, values, np.float64), reference(values))


@pytest.mark.parametrize("real", ["f32", "f64"])
@pytest.mark.parametrize("function", ["absf", "floor", "ceil", "sqrt"])
def test_sizes(backend, real, function):
    text = f"""
    func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {{
      %axis = arith.constant 0 : index
      %scale = arith.constant 1.5 : {real}
      %divisor = arith.constant 2.5 : {real}
      %size = tensor.dim %x, %axis : tensor<?xf32>
      %whole = arith.index_cast %size : index to i64
      %real = arith.sitofp %whole : i64 to {real}
      %product = arith.mulf %real, %scale : {real}
      %quotient = arith.divf %product, %divisor : {real}
      %rounded = math.{function} %quotient : {real}
      %count = arith.fptosi %rounded : {real} to i64
      %length = arith.index_cast %count : i64 to index
      %part = tensor.extract_slice %x[0] [%length] [1] : tensor<?xf32> to tensor<?xf32>
      %doubled = arith.addf %part, %part : tensor<?xf32>
      return %doubled : tensor<?xf32>
    }}"""
    x = small(13)
    length = int(getattr(math, function.replace("absf", "fabs"))(13 * 1.5 / 2.5))
    backend.check(text, [x], [2 * x[:length]])


@pytest.fixture(params=["its own", "without f64"])
def target(request, backend):
    if request.param == "without f64" and backend.target != "vulkan":
        pytest.skip("only Vulkan has such devices")
    return {"target": backend.target} if request.param == "its own" else {"flags": WITHOUT_DOUBLES}


def test_doubles_that_are_only_narrowed_leave_one_kernel(target):
    x = small(5, 3)
    compiled = Compiled(SCALED, **target)
    want = (x * np.float32(0.3) + np.float32(1 / math.sqrt(5))) * np.float32(5 * 0.1) + np.float32([0.1, 0.2, 0.3])
    compiled.check([x], [want], tolerance=2e-7)
    assert compiled.report.dispatch_count == 1
    assert "left-to-iree" not in compiled.refused


def test_a_torch_program_in_f32_holds_no_doubles(target):
    x = small(4, 8)
    compiled = Compiled(TORCH_VARIANCE.replace("REAL", "f32"), **target).check([x], [x.var(1, ddof=1)], tolerance=1e-6)
    assert "left-to-iree" not in compiled.refused


def test_a_torch_program_in_f64_is_computed_in_f64(target):
    text, x = TORCH_VARIANCE.replace("REAL", "f64"), small(4, 8, dtype=np.float64) + 2.0**40
    if "flags" in target:
        with pytest.raises(FusionError, match="--iree-input-demote-f64-to-f32"):
            Compiled(text, **target, fallback=True)
    else:
        Compiled(text, **target).check([x], [x.var(1, ddof=1)], tolerance=1e-15)


def test_a_scalar_of_the_host_reaches_the_device(backend):
    text = """
    func.func @main(%x: tensor<?xf64>) -> tensor<?xf64> {
      %axis = arith.constant 0 : index
      %size = tensor.dim %x, %axis : tensor<?xf64>
      %whole = arith.index_cast %size : index to i64
      %real = arith.sitofp %whole : i64 to f64
      %root = math.sqrt %real : f64
      %scaled = linalg.map ins(%x : tensor<?xf64>) outs(%x : tensor<?xf64>) (%a: f64, %unused: f64) {
        %product = arith.mulf %a, %root : f64
        linalg.yield %product : f64
      }
      return %scaled : tensor<?xf64>
    }"""
    x = small(7, dtype=np.float64)
    backend.check(text, [x], [x * math.sqrt(7)])


def test_constants_are_evaluated_in_f64(backend):
    text = """
    func.func @main(%x: tensor<2xf64>) -> tensor<2xf64> {
      %angles = arith.constant dense<[0.1, 1.0e15]> : tensor<2xf64>
      %sines = math.sin %angles : tensor<2xf64>
      %sums = arith.addf %x, %sines : tensor<2xf64>
      return %sums : tensor<2xf64>
    }"""
    backend.check(text, [np.ones(2)], [1 + np.sin([0.1, 1e15])], tolerance=1e-15)


def test_stablehlo(backend):
    text = """
    func.func @main(%x: tensor<3xf64>) -> tensor<3xf64> {
      %r = stablehlo.sine %x : tensor<3xf64>
      return %r : tensor<3xf64>
    }"""
    x = np.array([0.1, 1e15, -3.0])
    backend.check(text, [x], [np.sin(x)], tolerance=1e-15)
