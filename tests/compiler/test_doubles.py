"""Every path computes f64 in f64, and stock IREE still has the faults that the workarounds are for."""

import numpy as np
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.compiler import pipeline, precision
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.ir import module as modules
from tests.doubles import SCALED, TORCH_VARIANCE, WITHOUT_DOUBLES, elementwise, on_the_host
from tests.support import Compiled, Stock, cli

X = np.array([0.1, 1e15, 1e-20])
SINE = elementwise("%r = math.sin %a : f64", [X])


class Reference(Compiled):
    compile = staticmethod(pipeline.compile_declared)


def test_stock_is_not_demoted():
    Stock(elementwise("%r = arith.addf %a, %a : f64", [X])).check([X], [X + X])


def test_the_reference_of_verify_has_the_workarounds():
    Reference(SINE).check([X], [np.sin(X)], tolerance=1e-15)


def test_the_fallback_has_the_workarounds():
    compiled = Compiled(SINE, fallback=True, timeout=0.001).check([X], [np.sin(X)], tolerance=1e-15)
    assert "compiled without any rule" in compiled.report.fallbacks[-1]


@pytest.mark.parametrize(("flags", "keeps"), [([], True), ([precision.DEMOTE], False)])
def test_opt(flags, keeps):
    done = cli("opt", "-", *flags, stdin=TORCH_VARIANCE.replace("REAL", "f64").encode())
    assert done.returncode == 0
    assert (b": f64" in done.stdout) == keeps


@pytest.mark.parametrize(("real", "demotes"), [("f32", "true"), ("f64", "false")])
def test_torch_bytecode_is_told_by_its_tensors(real, demotes, tmp_path):
    module = modules.parse(TORCH_VARIANCE.replace("REAL", real), modules.new_context())
    modules.write(module, tmp_path / "model.mlirbc", bytecode=True)
    assert precision.flags_for(Source(tmp_path / "model.mlirbc")) == [f"{precision.DEMOTE}={demotes}"]


def test_a_device_without_doubles_is_refused():
    with pytest.raises(FusionError, match=f"f64, which this target lacks; pass {precision.DEMOTE} "):
        fusion.compile_str(SINE, target="vulkan:valhall4")


def test_rocm_compiles():
    Compiled(SINE, target="rocm:gfx942")


@pytest.mark.parametrize("op", ["math.sin %a", "math.tanh %a", "math.log2 %a", "math.erf %a", "arith.remf %a, %b"])
def test_stock_iree_lacks_functions(op):
    with pytest.raises(FusionError, match=op.split()[0].partition(".")[2].replace("remf", "fmod")):
        Stock(elementwise(f"%r = {op} : f64", [X, X]))


@pytest.mark.parametrize("name", ["expm1", "log1p", "sinh", "asinh", "atanh"])
def test_stock_iree_loses_small_arguments(name):
    assert Stock(elementwise(f"%r = math.{name} %a : f64", [X])).load()(X)[0][-1] == 0


def test_stock_iree_rounds_twice_to_f16():
    x = np.array([1 + 2**-11 + 2**-40])
    text = elementwise("%r = arith.truncf %a : f64 to f16", [x], np.float16)
    assert Stock(text, target="cpu").load()(x)[0] != x.astype(np.float16)


def test_stock_iree_has_no_softmax_for_vulkan():
    op = "linalg.softmax dimension(0) ins(%x : T) outs(%x : T) -> T"
    text = f"func.func @main(%x: T) -> T {{\n%r = {op}\nreturn %r : T\n}}".replace("T", "tensor<8xf64>")
    with pytest.raises(FusionError, match="Exp"):
        Stock(text, target="vulkan:rdna3")


@pytest.mark.parametrize(
    ("cast", "result"), [("fptosi %a : f64 to i64", np.int64), ("truncf %a : f64 to f32", np.float32)]
)
def test_stock_iree_lacks_casts_on_the_host(cast, result):
    with pytest.raises(FusionError, match="failed to legalize"):
        Stock(on_the_host(f"%r = arith.{cast}", np.float64, result))


@pytest.mark.parametrize(
    "text", [SCALED, elementwise("%r = arith.truncf %a : f64 to f32", [X], np.float32)], ids=["uniform", "tensor"]
)
def test_stock_iree_cannot_narrow_on_a_device_without_doubles(text):
    with pytest.raises(FusionError):
        Stock(text, flags=WITHOUT_DOUBLES)
