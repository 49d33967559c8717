"""Many cases share one compilation, and a batch that fails is narrowed down to the cases at fault."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

import iree_fusion_ext as fusion
from runtime_tests.random_operators.cases import Case, draw_case
from runtime_tests.worker import Crash, Hang

RIGHT, WRONG, REFUSED, FAILED, CRASHED = "right", "WRONG", "refused", "failed at the call", "crashed"
UNDRAWN = "without a reference"

_BATCH = 40
_SECONDS = 180


@dataclass(frozen=True)
class Verdict:
    operator: str
    seed: int
    outcome: str
    message: str = ""
    case: Case | None = None
    results: dict = field(default_factory=dict)

    def __str__(self):
        title = f"{self.outcome} {self.operator}:{self.seed} {self.case.description if self.case else ''}"
        lines = [line.strip() for line in self.message.splitlines() if line.strip()]
        return "\n    ".join([title, *lines[:4]])


def verdicts(worker, keys, settings=None):
    """Yields a verdict for each pair of an operator and a seed, as soon as it is known."""
    undrawn = []

    def drawn():
        for key in keys:
            try:
                yield worker.call(draw_case, *key, seconds=_SECONDS)
            except (Crash, Hang, RuntimeError) as error:
                undrawn.append(Verdict(*key, UNDRAWN, str(error)))

    yield from in_batches(worker, drawn(), settings)
    yield from undrawn


def in_batches(worker, cases, settings=None):
    """Yields a verdict for each case. `settings` are keywords for the compiler."""
    waiting = defaultdict(list)
    for case in cases:
        waiting[case.opset].append(case)
        if len(waiting[case.opset]) == _BATCH:
            yield from _narrowed(worker, waiting.pop(case.opset), settings)
    for cases in waiting.values():
        yield from _narrowed(worker, cases, settings)


def _run(model, feed, settings):
    """Gives an outcome and a message, or None and the results."""
    try:
        module = fusion.compile_str(model, fallback=False, cache=False, **(settings or {}))
    except fusion.FusionError as error:
        return CRASHED if "iree-compile crashed" in str(error) else REFUSED, str(error)
    try:
        results = fusion.load(module)(feed)
    except fusion.FusionError as error:
        return FAILED, str(error)
    return None, {name: np.array(result) for name, result in dict(results).items()}


def _tried(worker, cases, settings):
    """Gives a verdict for each case. A failure of the whole model is held against all of them."""
    model = cases[0].model_of([case.graph for case in cases])
    feed = {name: array for case in cases for name, array in case.feed.items()}
    try:
        failure, answer = worker.call(_run, model, feed, settings, seconds=_SECONDS)
    except (Crash, Hang, RuntimeError, AssertionError) as error:
        failure, answer = CRASHED, str(error)
    if failure:
        return [Verdict(case.operator, case.seed, failure, answer, case) for case in cases]
    return [_compared(case, answer) for case in cases]


def _compared(case, results):
    own = {name: results[name] for name in case.expected if name in results}
    problems = {
        name: case.difference(own[name], want) if name in own else "is missing" for name, want in case.expected.items()
    }
    message = "\n".join(f"{name.removeprefix(case.prefix)} {text}" for name, text in problems.items() if text)
    return Verdict(case.operator, case.seed, WRONG if message else RIGHT, message, case, own)


def _narrowed(worker, cases, settings):
    suspects = []
    for verdict in _tried(worker, cases, settings):
        reasons = [line for line in verdict.message.splitlines() if "in node" in line and _names(line, verdict.case)]
        if verdict.outcome == RIGHT or len(cases) == 1:
            yield verdict
        elif verdict.outcome == REFUSED and reasons:
            yield replace(verdict, message="\n".join(reasons))
        else:
            suspects.append(verdict)
    if not suspects:
        return
    if suspects[0].outcome == REFUSED and len(suspects) < len(cases):
        yield from _narrowed(worker, [verdict.case for verdict in suspects], settings)
        return
    cleared = []
    for part in filter(None, _parts(suspects)):
        for verdict in _narrowed(worker, part, settings):
            if verdict.outcome == RIGHT:
                cleared.append(verdict)
            else:
                yield verdict
    if len(cleared) == len(suspects):
        # No part fails, so one case carries the failure of the whole.
        first, company = suspects[0], " ".join(case.key for case in cases)
        cleared = [verdict for verdict in cleared if verdict.case is not first.case]
        yield replace(first, message=f"only side by side, with --replay {company}\n{first.message}")
    yield from cleared


def _names(text, case):
    return re.search(rf"\b{case.prefix}", text) is not None


def _parts(suspects):
    """Singles out the cases that are wrong or that the error names, and otherwise halves the batch."""
    named, others = [], []
    for verdict in suspects:
        is_named = verdict.outcome == WRONG or _names(verdict.message, verdict.case)
        (named if is_named else others).append(verdict.case)
    if named:
        return [*([case] for case in named), others]
    return [others[: len(others) // 2], others[len(others) // 2 :]]
