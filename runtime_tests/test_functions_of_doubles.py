"""Functions of f64 are within a few units in the last place on every device."""

import math
import platform

import ml_dtypes
import numpy as np
import pytest

from tests.doubles import elementwise
from tests.support import Compiled

ULPS = 4
SMALLEST_NORMAL = np.finfo(np.float64).smallest_normal
EDGES = [0, 1, 2, 3, 0.5, 2.5, 1e-300, 1e15, 1e22, 1e300, np.finfo(np.float64).max, np.inf, np.nan]
LANDMARKS = [1 - 2**-53, 1 + 2**-52, 0.5 - 2**-54, 2**52 + 1, 709.78, 710.4, 708.3, 26.5, 1023.9]

UNARY = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
}
ROUNDINGS = {
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "roundeven": np.rint,
    "round": lambda x: np.trunc(x + np.copysign(0.5 - 2**-54, x)),
}


@pytest.fixture(autouse=True)
def _any_result_is_expected():
    with np.errstate(all="ignore"):
        yield


def both_signs(*parts):
    magnitudes = np.concatenate(parts)
    return np.concatenate([magnitudes, -magnitudes])


def arguments(seed=0):
    random = np.random.default_rng(seed)
    ranges = [random.uniform(0, limit, 400) for limit in (1, 4, 30, 750)]
    scales = [np.exp(random.uniform(-limit, limit, 400)) for limit in (45, 700)]
    near_one = 1 + random.normal(size=200) * 10 ** random.uniform(-15, -1, 200)
    return both_signs(*ranges, *scales, near_one, np.arange(1, 50) * np.pi / 2, EDGES, LANDMARKS)


def pairs(x, y):
    """Those given, and every two edges."""
    grid = np.meshgrid(both_signs(EDGES), both_signs(EDGES))
    return np.concatenate([x, grid[0].ravel()]), np.concatenate([y, grid[1].ravel()])


def computed(target, body, inputs, result=np.float64):
    program = Compiled(elementwise(body, inputs, result), target=target).load()
    return program(*inputs)[0]


def assert_near(result, want, inputs, ulps=ULPS):
    """IREE's CPU threads flush a subnormal result to zero."""
    assert result.dtype == want.dtype
    result, want = result.astype(np.float64), want.astype(np.float64)
    is_flushed = (result == 0) & (np.abs(want) < SMALLEST_NORMAL)
    is_near = (result == want) | (np.abs(result - want) <= ulps * np.spacing(np.abs(want))) | is_flushed
    wrong = ~np.where(np.isnan(want), np.isnan(result), is_near & (np.signbit(result) == np.signbit(want)))
    assert not wrong.any(), (wrong.sum(), [array[wrong][:4].tolist() for array in (*inputs, result, want)])


@pytest.mark.parametrize("name", UNARY)
def test_function(backend, name):
    x = arguments()
    assert_near(computed(backend.target, f"%r = math.{name} %a : f64", [x]), UNARY[name](x), [x])


@pytest.mark.parametrize("name", ROUNDINGS)
def test_rounding(backend, name):
    x = arguments()
    assert_near(computed(backend.target, f"%r = math.{name} %a : f64", [x]), ROUNDINGS[name](x), [x], ulps=0)


@pytest.mark.parametrize(
    ("name", "reference", "ulps"),
    [("math.atan2", np.arctan2, ULPS), ("math.powf", np.power, ULPS), ("arith.remf", np.fmod, 0)],
)
def test_function_of_two(backend, name, reference, ulps):
    inputs = pairs(arguments(), np.random.default_rng(1).permutation(arguments(2)))
    assert_near(computed(backend.target, f"%r = {name} %a, %b : f64", inputs), reference(*inputs), inputs, ulps)


def test_the_angle_that_is_nearest_to_a_quarter_turn(backend):
    """The value is from arithmetic in 2,000 bits, since glibc's is 8 units off."""
    x = np.array([math.ldexp(6381956970095103, 797)])
    assert_near(computed(backend.target, "%r = math.cos %a : f64", [x]), np.array([-4.687165924254628e-19]), [x])


def test_powers_near_the_ends_of_the_range(backend):
    x = np.abs(arguments())
    inputs = x, np.random.default_rng(1).uniform(-700, 700, x.size) / np.log(x)
    assert_near(computed(backend.target, "%r = math.powf %a, %b : f64", inputs), np.power(*inputs), inputs)


@pytest.mark.parametrize("integer", ["i32", "i64"])
def test_whole_powers(backend, integer):
    dtype = np.dtype(f"int{integer[1:]}")
    x = np.append(arguments(), [-1, -1])
    n = np.append(np.random.default_rng(1).integers(-40, 40, x.size - 2), np.iinfo(dtype).max - np.arange(2))
    want = np.where(n % 2, np.copysign(1, x), 1) * np.abs(x) ** n
    assert_near(
        computed(backend.target, f"%r = math.fpowi %a, %b : f64, {integer}", [x, n.astype(dtype)]), want, [x, n]
    )


@pytest.mark.parametrize("exponent", [2.0, 3.0, 0.5, -1.0])
def test_constant_powers(backend, exponent):
    x = arguments()
    body = f"%n = arith.constant {exponent} : f64\n%r = math.powf %a, %n : f64"
    assert_near(computed(backend.target, body, [x]), np.power(x, np.full_like(x, exponent)), [x])


def test_results_that_are_whole_numbers_are_exact(backend):
    bases, exponents = (axis.ravel() for axis in np.meshgrid(np.arange(-20.0, 21), np.arange(12.0)))
    counts = np.arange(23.0)
    for body, inputs, want in [
        ("math.powf %a, %b", [bases, exponents], bases**exponents),
        ("math.log10 %a", [np.array([float(10**k) for k in range(23)])], counts),
        ("math.log2 %a", [2**counts], counts),
        ("math.cbrt %a", [counts**3], counts),
    ]:
        np.testing.assert_array_equal(computed(backend.target, f"%r = {body} : f64", inputs), want)


@pytest.mark.parametrize(("name", "dtype", "bits"), [("f16", np.float16, 11), ("bf16", ml_dtypes.bfloat16, 8)])
def test_a_cast_to_16_bits_rounds_once(backend, name, dtype, bits):
    tie, step = 1 + 2.0**-bits, 2.0 ** (1 - bits)
    x = both_signs([tie + 2**-40, tie, tie - 2**-40, tie + step - 2**-40, tie + step, 0, 1e-300, 1e300, np.inf, np.nan])
    want = both_signs([1 + step, 1, 1, 1 + step, 1 + 2 * step, 0, 0, np.inf, np.inf, np.nan]).astype(dtype)
    assert_near(computed(backend.target, f"%r = arith.truncf %a : f64 to {name}", [x], dtype), want, [x], ulps=0)
    widened = computed(backend.target, f"%r = arith.extf %a : {name} to f64", [want])
    assert_near(widened, want.astype(np.float64), [want], ulps=0)


def test_casts_of_integers(backend):
    x = both_signs([0.9, 2.5, 2**31 + 0.5, 2**53 - 1, 2**62 + 2**10])
    whole = computed(backend.target, "%r = arith.fptosi %a : f64 to i64", [x], np.int64)
    np.testing.assert_array_equal(whole, x.astype(np.int64))
    back = computed(backend.target, "%r = arith.sitofp %a : i64 to f64", [whole + 3])
    np.testing.assert_array_equal(back, (whole + 3).astype(np.float64))


@pytest.mark.parametrize("name", ["ceil", "trunc", "sin", "erfc"])
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
def test_the_oldest_x86_processor(name):
    x = arguments()
    assert_near(computed("cpu:x86-64", f"%r = math.{name} %a : f64", [x]), (UNARY | ROUNDINGS)[name](x), [x])


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("math.tanh %x : T", np.tanh),
        ("linalg.elementwise <tanh> ins(%x : T) outs(%x : T) -> T", np.tanh),
        ("linalg.map {math.tanh} ins(%x : T) outs(%x : T)", np.tanh),
        ("linalg.softmax dimension(1) ins(%x : T) outs(%x : T) -> T", lambda x: np.exp(x) / np.exp(x).sum(1)[:, None]),
    ],
    ids=["on tensors", "named", "map", "softmax"],
)
@pytest.mark.parametrize("rows", [3, "?"])
def test_other_spellings(backend, op, reference, rows):
    text = f"func.func @main(%x: T) -> T {{\n%r = {op}\nreturn %r : T\n}}".replace("T", f"tensor<{rows}x5xf64>")
    x = np.random.default_rng(0).normal(size=(3, 5))
    backend.check(text, [x], [reference(x)], tolerance=1e-15)
