"""The compilers and runtimes that are timed against each other. Every one is checked before it is timed."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from benchmarks.rows import AT_ITS_DEFAULTS, Call, timed
from benchmarks.suite import CACHE
from iree_fusion_ext.compiler import targets
from iree_fusion_ext.compiler.versions import versions
from iree_fusion_ext.ir.bindings import find_tool
from iree_fusion_ext.runtime.compare import differences
from iree_fusion_ext.runtime.program import Program

THREADS = int(os.environ.get("IREE_FUSION_THREADS", 2))
TOLERANCE = 1e-4
_ROUGH = 0.25


class DoesNotCompile(Exception):
    """Stock IREE fails with some flags on some models. Our own failures are never caught."""


@dataclass(frozen=True)
class Entrant:
    call: Callable[[], float]
    error: float
    compile_seconds: float | None = None
    dispatches: int | None = None
    module_bytes: int | None = None
    rules: Collection[str] = ()
    """Those of ours that changed the model."""
    load_seconds: float | None = None


@dataclass(frozen=True)
class Case:
    model: Path
    inputs: Sequence[np.ndarray]
    expected: np.ndarray
    function: str | None = None
    parameters: Sequence[str] = ()
    rounding: Literal["bytes", "bf16"] | None = None
    """What products may round their data to. A file asks for bytes, and a user for bf16."""

    @staticmethod
    def of(path: Path, inputs: Sequence[np.ndarray]) -> Case:
        return Case(path, inputs, onnx_runtime_result(path, inputs))

    def error_of(self, name: str, result: np.ndarray) -> float:
        [difference] = differences([result], [self.expected], TOLERANCE)
        if not difference.ok:
            sys.exit(f"{name} is wrong on {self.model}: {difference}")
        return difference.error


def _our_source() -> bytes:
    return ascii(versions()).encode()


def source_digest() -> str:
    return hashlib.sha256(_our_source()).hexdigest()


def _compiled(model: Path, command: list[str], version: bytes) -> tuple[Path, dict]:
    key = hashlib.sha256(repr((command, model.stat().st_mtime)).encode()).hexdigest()[:12]
    module = CACHE / "modules" / f"{model.parent.name}-{model.stem}-{key}.vmfb"
    record, statistics = module.with_suffix(".json"), module.with_suffix(".statistics")
    digest = hashlib.sha256(version).hexdigest()
    if not record.exists() or json.loads(record.read_text())["version"] != digest:
        print(f"compiling {model.parent.name}/{model.name}: {' '.join(command[1:])}", file=sys.stderr)
        module.parent.mkdir(parents=True, exist_ok=True)
        counting = [
            "--iree-scheduling-dump-statistics-format=json",
            f"--iree-scheduling-dump-statistics-file={statistics}",
        ]
        if command[0] == sys.executable:
            counting.append(f"--report={module.with_suffix('.report')}")
        start = time.perf_counter()
        done = subprocess.run([*command, *counting, model, "-o", module], capture_output=True, text=True)
        facts = {
            "version": digest,
            "seconds": time.perf_counter() - start,
            "failure": done.stderr[:2000] if done.returncode else None,
        }
        if not done.returncode:
            facts["dispatches"] = json.loads(statistics.read_text())["stream-aggregate"]["execution"]["dispatch-count"]
        record.write_text(json.dumps(facts))
    return module, json.loads(record.read_text())


def _entrant(name: str, case: Case, module: Path, facts: dict) -> Entrant:
    start = time.perf_counter()
    function = Program(module, parameters=case.parameters).function(case.function)
    load_seconds = time.perf_counter() - start
    error = case.error_of(name, function(*case.inputs)[0])
    report = module.with_suffix(".report")
    found = json.loads(report.read_text()) if report.exists() else {}
    return Entrant(
        timed(partial(function, *case.inputs)),
        error,
        facts["seconds"],
        facts["dispatches"],
        module.stat().st_size,
        found.get("rewrites_by_rule", ()),
        load_seconds,
    )


def our_module(model: Path, *options: str) -> tuple[Path, dict]:
    command = [sys.executable, "-m", "iree_fusion_ext", "compile", "--no-fallback", "--no-cache", *options]
    module, facts = _compiled(model, command, _our_source())
    if facts["failure"] is not None:
        sys.exit(facts["failure"])
    return module, facts


def ours(case: Case, *options: str) -> Entrant:
    return _entrant("ours", case, *our_module(case.model, *options, *["--precision=bf16"] * (case.rounding == "bf16")))


def stock(case: Case, *flags: str) -> Entrant:
    """It is compiled again whenever ours is, so that the two compile times come from one run."""
    module, facts = _compiled(
        case.model, [find_tool("iree-compile"), *targets.resolve("cpu").flags, *flags], _our_source()
    )
    if facts["failure"] is not None:
        raise DoesNotCompile(facts["failure"])
    return _entrant("stock IREE", case, module, facts)


def optimized(case: Case, options: Sequence[str], *flags: str) -> Entrant:
    """`opt` with `options`, then stock IREE with `flags`."""
    key = hashlib.sha256(repr(options).encode() + _our_source()).hexdigest()[:12]
    model = case.model.with_name(f"optimized-{key}.mlirbc")
    report = model.with_suffix(".report")
    if not report.exists():
        command = [sys.executable, "-m", "iree_fusion_ext", "opt", "--emit-bytecode", f"--report={report}", *options]
        subprocess.run([*command, case.model, "-o", model], check=True)
    rules = json.loads(report.read_text())["rewrites_by_rule"]
    return replace(stock(replace(case, model=model), *flags), rules=rules)


def _peer(name: str, case: Case, infer: Callable[[], np.ndarray]) -> Entrant:
    return Entrant(timed(infer), case.error_of(name, infer()))


def session_of(model: Path, inputs: Sequence[np.ndarray]) -> Callable[[], list[np.ndarray]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    feed = {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


def onnx_runtime_result(model: Path, inputs: Sequence[np.ndarray]) -> np.ndarray:
    return session_of(model, inputs)()[0]


def onnx_runtime(case: Case, model: Path) -> Entrant:
    infer = session_of(model, case.inputs)
    return _peer("ONNX Runtime", case, lambda: infer()[0])


def openvino_request(model: Path, rounding: str | None = None, threads: int = THREADS):
    import openvino

    # By default it computes in bf16 where it can, and rounds the data of a product with quantized weights to bytes.
    # The rounding "bf16" leaves it so.
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {} if rounding == "bf16" else {"INFERENCE_PRECISION_HINT": "f32"}
    settings |= {} if rounding else {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    return openvino.Core().compile_model(str(model), "CPU", settings).create_infer_request()


def openvino(case: Case, model: Path) -> Entrant:
    request = openvino_request(model, case.rounding)
    return _peer("OpenVINO", case, lambda: request.infer(list(case.inputs), share_inputs=True, share_outputs=True)[0])


def openvino_at_its_defaults(model: Path, inputs: Sequence[np.ndarray] | dict, expected: np.ndarray) -> dict[str, Call]:
    """Empty if it fails, or if its first result is further off than bf16 explains."""
    try:
        infer = partial(openvino_request(model, "bf16").infer, inputs, share_inputs=True, share_outputs=True)
        result = np.float64(infer()[0])
        if result.shape == expected.shape and np.linalg.norm(result - expected) <= _ROUGH * np.linalg.norm(expected):
            return {AT_ITS_DEFAULTS: timed(infer)}
    except RuntimeError as error:
        print(str(error)[:100], file=sys.stderr)
    print(f"{AT_ITS_DEFAULTS} is left out for {model}, since it fails or is far off", file=sys.stderr)
    return {}
