"""Runs a batch of trials, and narrows each failure down to the trials that it needs."""

import re
from collections import Counter
from dataclasses import dataclass

from runtime_tests.trial import build, number_at, run
from runtime_tests.worker import Crash, Hang
from tests.guarded import GuardedProgram
from tests.support import Compiled, Stock

NO_MODULE = "does not compile"
_SECONDS_TO_COMPILE = 300
_SECONDS_TO_RUN = 30
_KINDS = {AssertionError: "wrong numbers", RuntimeError: "error in a call", Crash: "crash", Hang: "hang"}


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    trials: dict
    """By their numbers in the hunt."""


def _build(batch, rules, compile_, options):
    return build(batch, rules, compile_, **options)


def _load(module):
    GuardedProgram(module)


class Triage:
    def __init__(self, worker, rules=(), compile_=Compiled, **options):
        self.worker = worker
        self.options = options
        self.rules = rules
        self.compile_ = compile_
        self.fired = {}
        """The rules that fired in each trial that passed."""

    @property
    def counts(self):
        return Counter(rule for rules in self.fired.values() for rule in rules)

    def failures(self, trials):
        found = self.attempt(trials)
        if len(trials) == 1:
            return found
        # Programs can fail only together, since a module shares its initializer and its data tiling.
        return [each for failure in found for each in self._narrowed(failure) or [_beside(failure, trials)]]

    def attempt(self, trials):
        """Compiles them once, as one module."""
        batch, kind = list(trials.values()), NO_MODULE
        try:
            arguments = batch, self.rules, self.compile_, self.options
            module, fired = self.worker.call(_build, *arguments, seconds=_SECONDS_TO_COMPILE)
            kind = "does not load"
            self.worker.call(_load, module, seconds=_SECONDS_TO_RUN)
        except tuple(_KINDS) as error:
            return [Failure(kind, str(error), trials)]
        found = []
        for position, (number, trial) in enumerate(trials.items()):
            try:
                arguments = module, position, trial, fired[position], self.compile_ is Compiled
                self.worker.call(run, *arguments, seconds=_SECONDS_TO_RUN)
                self.fired[number] = fired[position]
            except tuple(_KINDS) as error:
                found.append(Failure(_KINDS[type(error)], str(error), {number: trial}))
        return found

    def _narrowed(self, failure):
        items = list(failure.trials.items())
        if line := re.search(r"model\.mlir:(\d+)", failure.message):
            blamed = number_at(list(failure.trials.values()), int(line[1]))
            parts = items[blamed : blamed + 1], items[:blamed] + items[blamed + 1 :]
        else:
            parts = items[: len(items) // 2], items[len(items) // 2 :]
        return [each for part in parts if part for each in self.failures(dict(part))]

    def is_shared_by_stock(self, failure):
        stock = Triage(self.worker, compile_=Stock, **self.options)
        return any(each.kind == failure.kind for each in stock.attempt(failure.trials))


def _beside(failure, trials):
    return Failure(failure.kind, f"only beside other programs: {failure.message}", trials)
