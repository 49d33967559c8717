"""Times small models through the drop-in for ONNX Runtime, beside the peers: `python -m benchmarks.small_calls`."""

from __future__ import annotations

import sys
import time
from functools import partial
from pathlib import Path
from types import ModuleType

import onnxruntime

from benchmarks import contenders, table
from benchmarks.rows import Row
from benchmarks.zoo import checked, openvino_results
from iree_fusion_ext import onnxruntime as drop_in
from runtime_tests.zoo import cache

MODELS = [
    *("silero_vad", "wake_word_vad", "wake_word_melspectrogram", "wake_word_embedding"),
    *("alexa", "hey_jarvis", "hey_mycroft", "timer", "weather"),
]
FORMATS = {"start ms": ".0f", "ONNX Runtime's": ".0f"}
# Silero's and openWakeWord's own packages ask for this many.
_THREADS = 1


def _started(package: ModuleType, model: Path) -> tuple[object, float]:
    """A second session on the file, and the milliseconds that it took to start."""
    options = package.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = _THREADS, 3
    package.InferenceSession(model, options)
    start = time.perf_counter()
    return package.InferenceSession(model, options), 1e3 * (time.perf_counter() - start)


def _row(name: str, seconds: float) -> Row:
    model = cache.filled(name) / cache.MODEL
    (ours, our_start), (theirs, their_start) = (_started(package, model) for package in (drop_in, onnxruntime))
    feed = {given.name: cache.feeds_in(model.parent)["small"][given.name] for given in theirs.get_inputs()}
    expected = theirs.run(None, feed)
    sessions = {"ours": ours, "ONNX Runtime": theirs}
    calls = {who: checked(who, partial(session.run, None, feed), expected) for who, session in sessions.items()}
    try:
        request = contenders.openvino_request(model, threads=_THREADS)
        calls["OpenVINO"] = checked("OpenVINO", partial(openvino_results, request, feed), expected)
    except (RuntimeError, ArithmeticError) as error:
        print(f"OpenVINO is left out for {name}: {str(error)[:100]!r}", file=sys.stderr)
    row = Row.timed(name, calls, seconds / 4)
    row.facts = {"start ms": our_start, "ONNX Runtime's": their_start}
    return row


def measure(seconds: float) -> list[Row]:
    return [_row(name, seconds) for name in MODELS]


if __name__ == "__main__":
    print(table.of_times(measure(1), FORMATS))
