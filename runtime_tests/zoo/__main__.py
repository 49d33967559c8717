"""Compiles the models of the zoo, and compares each with ONNX Runtime, or with PyTorch, at several sizes."""

import argparse
import queue
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from runtime_tests.worker import Crash, Hang, Worker
from runtime_tests.zoo import cache
from runtime_tests.zoo.architectures import ARCHITECTURES
from runtime_tests.zoo.trial import Outcome, Report, trial


def _report(name: str, worker: Worker, seconds: float) -> Report:
    try:
        if name.endswith(".torch"):
            from runtime_tests.zoo import in_pytorch

            run, subject = in_pytorch.trial, name.removesuffix(".torch")
        else:
            run, subject = trial, worker.call(cache.filled, name, seconds=seconds)
    except (Crash, Hang, RuntimeError, AssertionError) as error:
        return Report(Outcome.NOT_PREPARED, str(error))
    try:
        return worker.call(run, subject, seconds=seconds)
    except Hang as error:
        return Report(Outcome.HANG, str(error))
    except (Crash, RuntimeError) as error:
        return Report(Outcome.CRASH, str(error))


def _reports(names: list[str], jobs: int, seconds: float) -> Iterator[tuple[str, Report]]:
    """A worker serves many models, as importing PyTorch takes longer than most exports."""
    workers, idle = [Worker() for _ in range(jobs)], queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(name: str) -> tuple[str, Report]:
        worker = idle.get()
        try:
            return name, _report(name, worker, seconds)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(jobs)
    try:
        for future in as_completed([pool.submit(run, name) for name in names]):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()


def _line(name: str, report: Report) -> str:
    figures = (report.compile_seconds, report.our_ms, report.reference_ms)
    columns = "".join(f"{'-':>10}" if figure is None else f"{figure:10.2f}" for figure in figures)
    # A line that ends in a colon says little without the next.
    first_line = re.sub(r":\n\s*", ": ", report.error.strip(), count=1).partition("\n")[0]
    return f"{name:34}{report.outcome:18}{columns}  {first_line}".rstrip()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m runtime_tests.zoo", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names such as swin.dynamo")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="how many models run at once")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="when a model counts as hung")
    arguments = parser.parse_args()
    names = [
        name
        for name in [*cache.NAMES, *(f"{name}.torch" for name in ARCHITECTURES)]
        if re.search(arguments.pattern, name)
    ]
    if not names:
        parser.error(f"no model matches {arguments.pattern!r}")

    print(f"{'model':34}{'outcome':18}{'compile s':>10}{'our ms':>10}{'ORT ms':>10}", flush=True)
    found = defaultdict(list)
    for name, report in _reports(names, arguments.jobs, arguments.timeout):
        print(_line(name, report), flush=True)
        found[report.outcome].append(name)
    print(f"\n{len(names):5} in all")
    for outcome in filter(found.get, Outcome):
        listed = "" if outcome is Outcome.PASSES else f": {', '.join(sorted(found[outcome]))}"
        print(f"{len(found[outcome]):5} {outcome}{listed}")
    return int(any(outcome.is_failure for outcome in found))


if __name__ == "__main__":
    sys.exit(main())
