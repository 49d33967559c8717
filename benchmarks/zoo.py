"""Times the zoo beside ONNX Runtime and OpenVINO, called with NumPy arrays, and lists the worst first."""

from __future__ import annotations

import argparse
import math
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import iree_fusion_ext as fusion
from benchmarks import contenders, quantized
from benchmarks.contenders import THREADS, TOLERANCE
from benchmarks.rows import Row, mean_ratio, timed
from iree_fusion_ext.runtime.compare import differences
from runtime_tests.zoo import cache
from runtime_tests.zoo.trial import Reference

# Below this, a ratio says more about the cost of a call than about the kernels.
_LEAST_MS = 2
_PRODUCTS = ["Conv", "MatMul", "Gemm"]
Call = Callable[[], list[np.ndarray]]


def checked(name: str, call: Call, expected: list[np.ndarray]) -> Callable[[], float]:
    for difference in differences(list(map(np.asarray, call())), expected, TOLERANCE):
        if not difference.ok:
            raise ArithmeticError(f"{name} is wrong: {difference}")
    return timed(call)


def openvino_results(request, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    return list(request.infer(feed, share_inputs=True, share_outputs=True).values())


def _quantized(model: Path, form: str, feed: dict[str, np.ndarray]) -> Path:
    """By ONNX Runtime's own tools."""
    from onnxruntime import quantization

    if form == "int4":
        return quantized.in_four_bits(model, accuracy_level=4)
    if not (path := model.with_name(f"{form}.onnx")).exists():
        if form == "dynamic":
            quantization.quantize_dynamic(model, path, ["MatMul", "Gemm"])
        else:
            quantization.quantize_static(model, path, quantized.calibrating_on(feed), op_types_to_quantize=_PRODUCTS)
    return path


def _distance(results: list[np.ndarray], exact: list[np.ndarray]) -> float:
    pairs = ((got, want) for got, want in zip(results, exact, strict=True) if want.dtype.kind == "f")
    return math.hypot(*(float(np.linalg.norm(got - want)) for got, want in pairs))


def _as_near(name: str, call: Call, exact: list[np.ndarray], peer: Call) -> Callable[[], float]:
    """To the f32 model as ONNX Runtime is, or nearly."""
    distance, allowed = _distance(call(), exact), quantized.MAX_ERROR_OVER_THE_PEERS * _distance(peer(), exact)
    if not distance <= allowed + TOLERANCE * _distance([0 * want for want in exact], exact):
        raise ArithmeticError(f"{name} is {distance:.3g} from the f32 model, and {allowed:.3g} is allowed")
    return timed(call)


def measure(name: str, seconds: float, form: str | None = None) -> Row | None:
    """At the largest size that ONNX Runtime takes. None if there is none, or if PyTorch cannot export the model."""
    folder = cache.filled(name)
    if (folder / cache.EXPORT_ERROR).exists() or not (reference := Reference(folder)).feeds:
        return None
    model, size = folder / cache.MODEL, [*reference.feeds][-1]
    feed, expected = reference.feeds[size], list(reference.results[size].values())
    model = _quantized(model, form, feed) if form else model
    program = fusion.load(contenders.our_module(model)[0], threads=THREADS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(model, options)
    peer = partial(session.run, None, feed)
    check = partial(_as_near, peer=peer) if form else checked
    calls = {"ours": check(name, lambda: program(feed), expected), "ONNX Runtime": timed(peer)}
    try:
        request = contenders.openvino_request(model, "bytes" if form == "int4" else None)
        calls["OpenVINO"] = check("OpenVINO", partial(openvino_results, request, feed), expected)
    except (RuntimeError, ArithmeticError) as error:
        print(f"OpenVINO is left out for {name}: {str(error)[:100]!r}", file=sys.stderr)
    calls |= contenders.openvino_at_its_defaults(model, feed, expected[0])
    return Row.timed(name, calls, seconds)


def measure_one_of_each(seconds: float) -> list[Row]:
    """Each architecture through one exporter, and RapidOCR's models. `small_calls` has the other trained ones."""
    names = [name for name in cache.NAMES if name.endswith(".torchscript") or name.startswith("ocr_")]
    return list(filter(None, (measure(name, seconds / 4) for name in names)))


def _line(row: Row) -> str:
    return f"{row.ratio:6.2f} {row.ms['ours']:8.2f} {row.ms[row.rival]:8.2f}  {row.name:34}{row.rival}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names such as swin.dynamo")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each contender on each model")
    parser.add_argument("--quantize", choices=("dynamic", "static", "int4"), help="first, to bytes or in blocks")
    arguments = parser.parse_args()
    rows = []
    for name in (name for name in cache.NAMES if re.search(arguments.pattern, name)):
        if (row := measure(name, arguments.seconds, arguments.quantize)) is not None:
            rows.append(row)
            print(_line(row), file=sys.stderr)
    counted = [row for row in rows if max(row.ms["ours"], row.ms[row.rival]) >= _LEAST_MS]
    print(f" ratio  ours ms  peer ms  {'model':34}the faster peer")
    print(*map(_line, sorted(counted, key=lambda row: -row.ratio)), sep="\n")
    if counted:
        print(f"{mean_ratio(counted):6.2f} in geometric mean, over the {len(counted)} of {_LEAST_MS} ms or more")


if __name__ == "__main__":
    main()
