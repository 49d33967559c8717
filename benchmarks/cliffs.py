"""Times random layers beside ONNX Runtime, called with NumPy arrays, and lists the worst first."""

from __future__ import annotations

import argparse
import re
import statistics
import sys
import time
from dataclasses import dataclass
from itertools import count, islice

import onnxruntime
from onnx.reference import ReferenceEvaluator

import iree_fusion_ext as fusion
from benchmarks.contenders import THREADS, TOLERANCE
from benchmarks.layers import Chain, drawn
from benchmarks.rows import timed
from iree_fusion_ext.runtime.compare import differences
from iree_fusion_ext.runtime.timing import interleaved

# Below this, a ratio says more about the cost of a call than about the kernels.
_LEAST_SECONDS = 2e-4


@dataclass(frozen=True)
class Row:
    seed: int
    layer: str
    ours: float
    theirs: float
    compile_seconds: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    def __str__(self) -> str:
        times = f"{self.ours * 1e3:8.2f} {self.theirs * 1e3:8.2f} {self.compile_seconds:9.1f}"
        return f"{self.ratio:6.2f} {times} {self.seed:6}  {self.layer}"


def _session(chain: Chain) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    # Its threads would otherwise go on spinning into our turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(chain.model.SerializeToString(), options)


def measure(seed: int, seconds: float) -> Row:
    chain, start = drawn(seed), time.perf_counter()
    program = fusion.load(fusion.compile_str(chain.model, fallback=False, cache=False), threads=THREADS)
    compile_seconds, session, layer = time.perf_counter() - start, _session(chain), " ".join(chain.words)
    [difference] = differences(program(chain.feed), session.run(None, chain.feed), TOLERANCE)
    if not difference.ok:  # ONNX Runtime adds a long sum up in order, and is then the one that is off.
        exact = ReferenceEvaluator(chain.model).run(None, chain.feed)
        [difference] = differences(program(chain.feed), exact, TOLERANCE)
    if not difference.ok:
        sys.exit(f"we are wrong on seed {seed}, {layer}: {difference}")
    calls = {"ours": timed(lambda: program(chain.feed)), "theirs": timed(lambda: session.run(None, chain.feed))}
    timings = interleaved(calls, seconds, rounds=4)
    return Row(seed, layer, timings["ours"].median, timings["theirs"].median, compile_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, metavar="SEED", help="just these layers")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--only", default="", metavar="REGEX", help="layers whose description has this")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each contender on each layer")
    arguments = parser.parse_args()
    wanted = (seed for seed in count(arguments.first) if re.search(arguments.only, " ".join(drawn(seed).words)))
    rows = []
    for seed in arguments.seeds or islice(wanted, arguments.count):
        rows.append(measure(seed, arguments.seconds))
        print(rows[-1], file=sys.stderr)
    counted = [row for row in rows if max(row.ours, row.theirs) >= _LEAST_SECONDS]
    print(" ratio  ours ms   ORT ms compile s   seed  layer, with ? after a dynamic size")
    print(*sorted(counted, key=lambda row: -row.ratio), sep="\n")
    if counted:
        mean = statistics.geometric_mean(row.ratio for row in counted)
        print(f"{mean:6.2f} in geometric mean, over the {len(counted)} of {_LEAST_SECONDS * 1e3} ms or more")


if __name__ == "__main__":
    main()
