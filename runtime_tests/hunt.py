"""The long hunt for miscompiles: `python -m runtime_tests.hunt --programs 5000`."""

import argparse
import pickle
import random
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from iree_fusion_ext.engine.rule import REGISTRY
from runtime_tests.generator import generate
from runtime_tests.triage import Triage
from runtime_tests.trial import functions
from runtime_tests.worker import Worker
from tests import emulator
from tests.support import ThroughOpt

_SECONDS_BETWEEN_REPORTS = 60


class Hunt:
    def __init__(self, worker, seed, folder, forced_share, **options):
        self.worker = worker
        self.options = options
        self.seed = seed
        self.forced_share = forced_share
        self.folder = folder
        self.random = random.Random(seed)
        self.counts = Counter()

    def run(self, numbers):
        """By default, and with every rule forced in an order drawn anew."""
        trials = {number: generate(f"{self.seed}-{number}") for number in numbers}
        self._try(trials, "default", [])
        if self.random.random() < self.forced_share:
            forced = self.random.sample(sorted(set(REGISTRY) - {"form-kernels"}), len(REGISTRY) - 1)
            self._try(trials, "forced", [*forced, "form-kernels"])
            self.counts["programs, forced"] += len(trials)
        self.counts["programs"] += len(trials)

    def _try(self, trials, mode, rules):
        triage = Triage(self.worker, rules, **self.options)
        for failure in triage.failures(trials):
            shared = triage.is_shared_by_stock(failure)
            title = f"{failure.kind}{', as with stock IREE' * shared}"
            self.counts[title] += 1
            self.counts["failures"] += 1
            self._record(failure, title, mode, rules)
        self.counts.update({f"{rule}, {mode}": count for rule, count in triage.counts.items()})

    def _record(self, failure, title, mode, rules):
        first, *others = failure.trials
        path = self.folder / f"{self.seed}-{first}{f'+{len(others)}' if others else ''}-{mode}.mlir"
        notes = [title, f"--rules={','.join(rules)}" if rules else "default", *failure.message.splitlines()]
        self.folder.mkdir(parents=True, exist_ok=True)
        path.write_text("".join([*functions(failure.trials.values()), *(f"// {line}\n" for line in notes)]))
        path.with_suffix(".pickle").write_bytes(pickle.dumps((failure.trials, rules, self.options)))
        print(f"{path} ({title}): {' '.join(failure.message.split())[:200]}", file=sys.stderr)


def _hunt(worker, arguments):
    flags = ["--verify=false"] if arguments.no_verifier else []
    options = {"target": arguments.target, "flags": flags, "script": arguments.script}
    options |= {"compile_": ThroughOpt} if arguments.through_opt else {}
    hunt = Hunt(worker, arguments.seed, arguments.failures, arguments.forced_share, **options)
    start = reported = time.monotonic()
    try:
        for first in range(0, arguments.programs, arguments.batch):
            hunt.run(range(first, min(first + arguments.batch, arguments.programs)))
            if time.monotonic() > reported + _SECONDS_BETWEEN_REPORTS:
                reported, done, failed = time.monotonic(), hunt.counts["programs"], hunt.counts["failures"]
                print(f"{done} programs, {failed} failures, {(reported - start) / done:.2f} s each", file=sys.stderr)
    finally:
        for name, count in sorted(hunt.counts.items()):
            print(f"{name}: {count}")
    return not hunt.counts["failures"]


def _replay(worker, paths):
    passed = True
    for path in paths:
        trials, rules, options = pickle.loads(path.with_suffix(".pickle").read_bytes())
        failures = Triage(worker, rules, **options).attempt(trials)
        print(f"{path}: " + ("\n".join(f"{each.kind}: {each.message}" for each in failures) or "passes"))
        passed &= not failures
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--failures", type=Path, default=Path("build/hunt"), help="where failing programs go")
    parser.add_argument(
        "--forced-share", type=float, default=1, help="of the programs, which also get every rule forced"
    )
    parser.add_argument(
        "--batch", type=int, default=10, help="programs in a module; starting the compiler costs as much as one of them"
    )
    parser.add_argument("--target", default="cpu", help="its device must be present")
    parser.add_argument("--script", type=Path, help="in place of the default, to try other schedules")
    parser.add_argument("--through-opt", action="store_true", help="give the output of `opt` to stock IREE")
    parser.add_argument("--no-verifier", action="store_true", help="save the time of IREE's checks after each pass")
    parser.add_argument("--replay", type=Path, nargs="+", metavar="FILE", help="run recorded failures again, and stop")
    arguments = parser.parse_args()
    emulator.stand_in()
    with closing(Worker()) as worker:
        passed = _replay(worker, arguments.replay) if arguments.replay else _hunt(worker, arguments)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
