"""Runs ONNX's own operator tests, and fails if one in the list of those that pass no longer does."""

import argparse
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from runtime_tests.conformance.cases import PASSING, passing, tests
from runtime_tests.random_operators.batches import RIGHT, in_batches
from runtime_tests.worker import Worker


def _passed(share):
    found = set()
    with closing(Worker()) as worker:
        for verdict in in_batches(worker, share):
            if verdict.outcome == RIGHT:
                found.add(verdict.operator)
            else:
                print(f"{verdict}\n", end="", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m runtime_tests.conformance", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", metavar="REGEX", help="only tests whose name has it")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--record", action="store_true", help="add those that pass to the list")
    arguments = parser.parse_args()
    chosen = [test for name, test in tests().items() if re.search(arguments.pattern, name)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = set().union(*pool.map(_passed, [chosen[first :: arguments.jobs] for first in range(arguments.jobs)]))
    lost = sorted(set(passing()).intersection(test.operator for test in chosen) - passed)
    print(f"{len(passed)} of {len(chosen)} pass", *(f"no longer passes: {name}" for name in lost), sep="\n")
    if arguments.record:
        PASSING.write_text("".join(f"{name}\n" for name in sorted({*passing(), *passed})))
    sys.exit(bool(lost))


if __name__ == "__main__":
    main()
