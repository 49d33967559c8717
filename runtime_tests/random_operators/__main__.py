"""Checks random single ONNX operators against ONNX Runtime."""

import argparse
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import onnx

from runtime_tests.random_operators.batches import RIGHT, verdicts
from runtime_tests.random_operators.cases import keys, operators, side_by_side
from runtime_tests.worker import Worker
from tests import emulator


def _key(text):
    operator, _, seed = text.partition(":")
    if operator not in operators() or not seed.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not an operator and a seed, such as Conv:7")
    return operator, int(seed)


def _print_failure(verdict):
    if verdict.outcome != RIGHT:
        print(f"{verdict}\n", end="", flush=True)


def _print_in_full(verdict):
    print(verdict)
    if case := verdict.case:
        print(verdict.message, onnx.printer.to_text(side_by_side([case.graph], case.opset)), sep="\n")
        for title, arrays in [("input", case.feed), ("ONNX Runtime's", case.expected), ("our", verdict.results)]:
            for name, array in arrays.items():
                print(f"{title} {name}:\n{array!r}")


def _outcomes(chosen, jobs, settings, report):
    """Gives the outcome and the operator of each case. A job is a thread that waits for its own process."""
    is_over = Event()

    def job(share):
        found = []
        with closing(Worker()) as worker:
            for verdict in verdicts(worker, share, settings):
                if is_over.is_set():
                    break
                report(verdict)
                found.append((verdict.outcome, verdict.operator))
        return found

    with ThreadPoolExecutor(jobs) as pool:
        try:
            return [pair for found in pool.map(job, [chosen[first::jobs] for first in range(jobs)]) for pair in found]
        finally:
            is_over.set()  # Otherwise an interrupt would wait for the whole run.


def _print_summary(outcomes):
    counts = defaultdict(Counter)
    for outcome, operator in sorted(outcomes):
        counts[outcome][operator] += 1
    totals = Counter(operator for _, operator in outcomes)
    print(f"\n{RIGHT}: {counts.pop(RIGHT, Counter()).total()} of {len(outcomes)}")
    for outcome, by_operator in counts.items():
        print(f"{outcome}: {by_operator.total()}")
        for operator, count in by_operator.most_common():
            print(f"    {operator}: {count} of {totals[operator]}")


def main():
    parser = argparse.ArgumentParser(prog="python -m runtime_tests.random_operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", metavar="REGEX", help="only operators whose name has it")
    parser.add_argument("--count", type=int, default=2000, help="of cases, over all operators")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--target", default="cpu", help="its device must be present")
    parser.add_argument("--no-verifier", action="store_true", help="save the time of IREE's checks after each pass")
    parser.add_argument("--replay", type=_key, nargs="+", metavar="OP:SEED", help="print these cases and their results")
    arguments = parser.parse_args()
    if not (names := operators(arguments.pattern)):
        parser.error(f"no operator matches '{arguments.pattern}'")
    emulator.stand_in()
    settings = {"target": arguments.target, "extra_args": ["--verify=false"] * arguments.no_verifier}
    if arguments.replay:
        outcomes = _outcomes(list(dict.fromkeys(arguments.replay)), 1, settings, _print_in_full)
    else:
        chosen = keys(names, arguments.count, arguments.seed)
        outcomes = _outcomes(chosen, arguments.jobs, settings, _print_failure)
    _print_summary(outcomes)
    sys.exit(any(outcome != RIGHT for outcome, _ in outcomes))


if __name__ == "__main__":
    main()
