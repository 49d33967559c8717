"""Makes the calls that `tests.recording` stored, on this machine's GPU: `python -m runtime_tests.replay DIR`.

It needs no compiler. The results must be those that the emulator gave, and that the tests accepted.
"""

import argparse
import pickle
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime.compare import differences
from iree_fusion_ext.runtime.program import Program
from runtime_tests.worker import Crash, Hang, Worker

IDENTICAL, CLOSE, FAILED = OUTCOMES = "identical", "equal but for rounding", "failed"
_SECONDS = 60


def _largest_error(program, call):
    function = program.function(call.function)
    try:
        results = function(*call.arguments, **call.by_name)
    except FusionError:
        if call.results is None:
            return 0
        raise
    assert call.results is not None, f"{call.function} did not raise an error"
    numbers = [
        [array for array in map(np.asarray, side) if array.dtype.kind not in "OU"] for side in (results, call.results)
    ]
    found = differences(*numbers, is_rounded=function.is_rounded)
    assert all(each.ok for each in found), f"{call.function}: {next(each for each in found if not each.ok)}"
    return max((each.error for each in found), default=0)


def replay(module, calls):
    program = Program(module)
    return CLOSE if max(_largest_error(program, call) for call in calls) else IDENTICAL


def _outcomes(files, suffix):
    outcomes = Counter()
    with closing(Worker(keeps_vulkan_open=True)) as worker:
        for file in files:
            recording = pickle.loads(file.read_bytes())
            module = file.with_name(f"{recording.module}{suffix}.vmfb")
            try:
                if (error := module.with_suffix(".error")).exists():
                    raise RuntimeError(f"it did not compile: {error.read_text()}")
                if module.exists():  # Stock IREE's modules have no twin.
                    outcomes[worker.call(replay, module, recording.calls, seconds=_SECONDS)] += 1
            except (AssertionError, RuntimeError, Crash, Hang) as error:
                outcomes[FAILED] += 1
                print(f"{file.name} {recording.test}: {' '.join(str(error).split())[:300]}\n", end="", flush=True)
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--twins", action="store_true", help="run the modules for `RECORD_TWIN`")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    files, jobs = sorted(arguments.folder.glob("*.pickle")), arguments.jobs
    with ThreadPoolExecutor(jobs) as pool:
        shares = [files[first::jobs] for first in range(jobs)]
        outcomes = sum(pool.map(_outcomes, shares, [".twin" * arguments.twins] * jobs), Counter())
    print(", ".join(f"{outcomes[outcome]} {outcome}" for outcome in OUTCOMES))
    sys.exit(1 if outcomes[FAILED] or not outcomes else 0)


if __name__ == "__main__":
    main()
