"""Helpers that the IR tests and the device tests share."""

import itertools
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from iree_fusion_ext.compiler import fallback, opt, pipeline
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.runtime.program import Program
from iree_fusion_ext.runtime.signature import DTYPES
from tests.cases import expected
from tests.guarded import GuardedProgram

ROOT = Path(__file__).parent.parent
CASES = sorted((ROOT / "tests" / "cases").glob("*.mlir"))
EXAMPLE = ROOT / "examples" / "cnn.mlir"
MLP = ROOT / "examples" / "mlp.mlir"


def case(name):
    return (ROOT / "tests" / "cases" / f"{name}.mlir").read_text()


def case_data(name):
    shapes = case(name).splitlines()[0].split()[2:]
    inputs = [
        small(*map(int, sizes), dtype=DTYPES[element]) for *sizes, element in (each.split("x") for each in shapes)
    ]
    return inputs, getattr(expected, name)(*inputs)


_seeds = itertools.count()


def small(*shape, dtype=np.float32):
    """Small integers, whose sums and products are exact in any order."""
    return np.asarray(np.random.default_rng([next(_seeds) % 64, *shape]).integers(-3, 4, shape)).astype(dtype)


def largest_finite(array):
    magnitudes = np.abs(np.asarray(array, np.float64))
    return magnitudes.max(initial=0, where=np.isfinite(magnitudes))


def assert_within(result, want, error, name):
    """`error` may differ from element to element. NaN and infinities must be where they are wanted."""
    assert result.shape == want.shape, f"{name} has the shape {result.shape}, not {want.shape}"
    result, want = result.astype(np.float64), want.astype(np.float64)
    with np.errstate(invalid="ignore"):
        near = np.isfinite(want) & (np.abs(result - want) <= error)
    wrong = ~(near | (result == want) | (np.isnan(result) & np.isnan(want)))
    assert not wrong.any(), (
        f"{name} is wrong in {wrong.sum()} elements of {want.shape}; "
        f"at {np.argwhere(wrong)[0].tolist()} it is {result[wrong][0]:.9g}, not {want[wrong][0]:.9g}"
    )


def assert_results(results, wanted, tolerance=0):
    assert len(results) == len(wanted)
    for result, want in zip(results, wanted, strict=True):
        assert result.shape == np.shape(want)
        np.testing.assert_allclose(result, want, rtol=0, atol=tolerance and tolerance * largest_finite(want))


class Rewritten:
    def __init__(self, text, report):
        self.text = text
        self.report = report

    def count(self, op):
        return len(re.findall(rf"\b{re.escape(op)}\b", self.text))

    @property
    def applied(self):
        return {decision.code for decision in self.report.applied}

    @property
    def refused(self):
        return {decision.code for decision in self.report.decisions if decision.outcome != "applied"}


def optimize(text, *rules, **options):
    """Forces `rules`, or runs the default pipeline if there are none."""
    module = modules.parse(text, modules.new_context())
    report = pipeline.optimize_module(module, Options(rules=rules or None, **options))
    assert module.operation.verify()
    return Rewritten(str(module), report)


class Compiled(Rewritten):
    compile = staticmethod(fallback.compile_model)

    def __init__(self, text, *rules, **options):
        with tempfile.TemporaryDirectory() as name:
            model, output = Path(name) / "model.mlir", Path(name) / "model.vmfb"
            model.write_text(text)
            settings = Options(**{"rules": rules or None, "fallback": False, **options})
            super().__init__(text, self.compile(Source(model), output, settings))
            self.module = output.read_bytes()

    def load(self, device=None, parameters=()):
        return Program(self.module, device, parameters)

    def check(self, inputs, wanted, device=None, tolerance=0, parameters=()):
        assert_results(GuardedProgram(self.module, device, parameters)(*inputs), wanted, tolerance)
        return self


class Stock(Compiled):
    compile = staticmethod(pipeline.compile_stock)


class ThroughOpt(Compiled):
    """The graph rules alone, and then stock IREE."""

    @staticmethod
    def compile(source, output, options):
        optimized = output.with_name("optimized.mlirbc")
        report = opt.optimize_file(source, optimized, replace(options, flags=["--emit-bytecode"]))
        pipeline.compile_stock(Source(optimized), output, options)
        return report


def gpu_script_with(options, folder):
    """The default script, with options for `form-kernels`."""
    call, path = "call @fusion.form_kernels()", folder / "script.mlir"
    path.write_text((ROOT / "transforms" / "gpu.mlir").read_text().replace(call, f"{call} {options}"))
    return path


def cli(*arguments, stdin=None, cwd=ROOT, python=sys.executable):
    done = subprocess.run(
        [python, "-m", "iree_fusion_ext", *map(str, arguments)], input=stdin, capture_output=True, cwd=cwd, timeout=300
    )
    done.stderr = done.stderr.decode()
    assert "Traceback" not in done.stderr
    return done
