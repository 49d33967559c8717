"""Times the zoo beside ONNX Runtime and OpenVINO, called with NumPy arrays, and lists the worst first."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable

import numpy as np
import onnxruntime

import iree_fusion_ext as fusion
from benchmarks import contenders
from benchmarks.contenders import THREADS, TOLERANCE, timed
from benchmarks.rows import Row, mean_ratio
from iree_fusion_ext.runtime.compare import differences
from runtime_tests.zoo import cache
from runtime_tests.zoo.trial import Reference

# Below this, a ratio says more about the cost of a call than about the kernels.
_LEAST_MS = 2


def _checked(name: str, call: Callable[[], list[np.ndarray]], expected: list[np.ndarray]) -> Callable[[], float]:
    for difference in differences(call(), expected, TOLERANCE):
        if not difference.ok:
            raise ArithmeticError(f"{name} is wrong: {difference}")
    return timed(call)


def measure(name: str, seconds: float) -> Row | None:
    """At the largest size that ONNX Runtime takes. None if there is none, or if PyTorch cannot export the model."""
    folder = cache.filled(name)
    if (folder / cache.EXPORT_ERROR).exists() or not (reference := Reference(folder)).feeds:
        return None
    model, size = folder / cache.MODEL, [*reference.feeds][-1]
    feed, expected = reference.feeds[size], list(reference.results[size].values())
    program = fusion.load(contenders.our_module(model)[0], threads=THREADS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(model, options)
    calls = {
        "ours": _checked(name, lambda: program(feed), expected),
        "ONNX Runtime": timed(lambda: session.run(None, feed)),
    }
    try:
        request = contenders.openvino_request(model)
        calls["OpenVINO"] = _checked("OpenVINO", lambda: list(request.infer(feed).values()), expected)
    except (RuntimeError, ArithmeticError) as error:
        print(f"OpenVINO is left out for {name}: {str(error)[:100]!r}", file=sys.stderr)
    return Row.timed(name, calls, seconds, rounds=4)


def _line(row: Row) -> str:
    return f"{row.ratio:6.2f} {row.ms['ours']:8.2f} {row.ms[row.rival]:8.2f}  {row.name:34}{row.rival}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names such as swin.dynamo")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each contender on each model")
    arguments = parser.parse_args()
    rows = []
    for name in (name for name in cache.NAMES if re.search(arguments.pattern, name)):
        if (row := measure(name, arguments.seconds)) is not None:
            rows.append(row)
            print(_line(row), file=sys.stderr)
    counted = [row for row in rows if max(row.ms["ours"], row.ms[row.rival]) >= _LEAST_MS]
    print(f" ratio  ours ms  peer ms  {'model':34}the faster peer")
    print(*map(_line, sorted(counted, key=lambda row: -row.ratio)), sep="\n")
    if counted:
        print(f"{mean_ratio(counted):6.2f} in geometric mean, over the {len(counted)} of {_LEAST_MS} ms or more")


if __name__ == "__main__":
    main()
