"""Compiles one model of the zoo, and compares its results with ONNX Runtime's."""

import enum
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

import iree_fusion_ext as fusion
from runtime_tests.zoo import cache
from tests.onnx_models import session_of
from tests.support import assert_within, largest_finite

TOLERANCE = 1e-4


class Outcome(enum.StrEnum):
    """Those in capitals are failures. The others, short of a pass, are the limits of PyTorch or of ONNX Runtime."""

    PASSES = "passes"
    ONE_SIZE = "passes at one size"
    NO_EXPORT = "no export"
    NO_REFERENCE = "no reference"
    NOT_PREPARED = "NOT PREPARED"
    NOT_COMPILED = "NOT COMPILED"
    CALL_FAILS = "CALL FAILS"
    WRONG = "WRONG"
    CRASH = "CRASH"
    HANG = "HANG"

    @property
    def is_failure(self) -> bool:
        return self.isupper()


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    error: str = ""
    compile_seconds: float | None = None
    our_ms: float | None = None
    reference_ms: float | None = None


class Reference:
    """Holds ONNX Runtime's results at the sizes that it accepts, and its reasons for refusing the others."""

    def __init__(self, folder: Path):
        self.feeds, self.results, self.refusal = {}, {}, ""
        try:
            self.session = session_of(str(folder / cache.MODEL))
        except Exception as error:  # Its errors have no common class.
            self.refusal = f"ONNX Runtime refuses the model: {error}"
            return
        names = [output.name for output in self.session.get_outputs()]
        for size, arrays in cache.feeds_in(folder).items():
            # An exporter drops the inputs that nothing reads.
            feed = {declared.name: arrays[declared.name] for declared in self.session.get_inputs()}
            try:
                self.results[size] = dict(zip(names, self.run(feed), strict=True))
                self.feeds[size] = feed
            except Exception as error:
                self.refusal = f"ONNX Runtime refuses the {size} size: {error}"

    def run(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        quiet = onnxruntime.RunOptions()
        quiet.log_severity_level = 4  # It would print each error as well as raise it.
        return self.session.run(None, feed, quiet)


def compare(result: np.ndarray, want: np.ndarray, label: str) -> None:
    assert result.dtype == want.dtype, f"{label} has the type {result.dtype}, not {want.dtype}"
    assert_within(result, want, TOLERANCE * largest_finite(want) if want.dtype.kind == "f" else 0, label)
    # That comparison is in doubles, which do not tell large integers apart.
    assert want.dtype.kind == "f" or np.array_equal(result, want), f"{label} is wrong in its lowest bits"


def _best_ms(function: Callable, feed: dict[str, np.ndarray]) -> float:
    return 1e3 * min(timeit.repeat(lambda: function(feed), number=1, repeat=5))


def described(error: Exception) -> str:
    return str(error) if isinstance(error, fusion.FusionError | AssertionError) else f"{type(error).__name__}: {error}"


def trial(folder: Path) -> Report:
    if (folder / cache.EXPORT_ERROR).exists():
        return Report(Outcome.NO_EXPORT, (folder / cache.EXPORT_ERROR).read_text())
    reference = Reference(folder)
    if not reference.feeds:
        return Report(Outcome.NO_REFERENCE, reference.refusal)
    start = time.perf_counter()
    try:
        module = fusion.compile_file(folder / cache.MODEL, fallback=False, cache=False)
    except Exception as error:
        return Report(Outcome.NOT_COMPILED, described(error), time.perf_counter() - start)
    seconds = time.perf_counter() - start
    try:
        program = fusion.load(module)
        for size, feed in reference.feeds.items():
            results = program(feed)
            for name, want in reference.results[size].items():
                compare(results[name], want, f"{name} at the {size} size")
        largest = [*reference.feeds.values()][-1]
        times = _best_ms(program, largest), _best_ms(reference.run, largest)
    except Exception as error:
        return Report(
            Outcome.WRONG if isinstance(error, AssertionError) else Outcome.CALL_FAILS, described(error), seconds
        )
    return Report(Outcome.ONE_SIZE if reference.refusal else Outcome.PASSES, reference.refusal, seconds, *times)
