"""A program with what each of its calls must give. Several are compiled as one module, and run one by one."""

from dataclasses import dataclass

import numpy as np

from tests.guarded import GuardedProgram
from tests.support import Compiled, assert_within, largest_finite

# Winograd's transforms are the only rewrite that is not exact on small integers.
_WINOGRAD_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Call:
    inputs: list
    expected: list
    errors: list
    """How far the elements of each result may be off."""
    stored: dict
    """The numbers of the arguments that are overwritten, each with the number of its result."""


@dataclass(frozen=True)
class Trial:
    text: str
    calls: list


def functions(batch):
    """The texts, with names that one module can hold."""
    return [
        trial.text.replace("@main", f"@program{number}").replace("@state", f"@program{number}_state")
        for number, trial in enumerate(batch)
    ]


def number_at(batch, line):
    """Of the trial that holds a line of the module."""
    return int(np.searchsorted(np.cumsum([trial.text.count("\n") for trial in batch]), line))


def build(batch, rules=(), compile_=Compiled, **options):
    """The module, and the rules that fired in each trial."""
    compiled = compile_("".join(functions(batch)), *rules, **options)
    fired = [set() for _ in batch]
    for each in compiled.report.applied:
        if ":" in each.location:
            fired[number_at(batch, int(each.location.split(":")[1]))].add(each.rule)
    return compiled.module, fired


def run(module, number, trial, fired, keeps_inputs):
    """Stock IREE does not keep inputs: it inserts a slice into one in place."""
    program = GuardedProgram(module)
    function = program.function(f"program{number}")
    tolerance = _WINOGRAD_TOLERANCE if "winograd" in fired else 0
    for turn, call in enumerate(trial.calls):
        arguments = list(map(program.to_device, call.inputs))
        results = function(*arguments)
        for at, (result, want, error) in enumerate(zip(results, call.expected, call.errors, strict=True)):
            assert_within(result, want, error + tolerance * largest_finite(want), f"call {turn}, result {at}")
        for at, (argument, given) in enumerate(zip(arguments, call.inputs, strict=True)):
            if at in call.stored:
                assert_within(argument.to_host(), results[call.stored[at]], 0, f"call {turn}, the storage in {at}")
            elif keeps_inputs:
                assert_within(argument.to_host(), given, 0, f"call {turn}, input {at} afterwards")
