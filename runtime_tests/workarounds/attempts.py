"""Compiles and runs a fault's program, with its workaround or without. IREE may crash, so a worker calls this."""

from unittest import mock

from iree_fusion_ext.engine.driver import Driver
from runtime_tests.workarounds.faults import FAULTS
from tests.guarded import GuardedProgram
from tests.support import assert_results


def without(name):
    """A context in which that workaround does not run."""
    legalize = Driver.legalize

    def all_the_others(driver, module, legalizations):
        legalize(driver, module, [each for each in legalizations if each.function.__name__ != name])

    return mock.patch.object(Driver, "legalize", all_the_others)


def attempt(name, works_around):
    """Gives the codes of the changes that were made."""
    fault = FAULTS[name]
    first, second = fault.program(), fault.program()
    with without(None if works_around else name):
        compiled = fault.compile_(first.text, target=fault.target, **fault.options)
    if fault.runs:
        program = GuardedProgram(compiled.module)
        # The second call has other buffers and, unless the program has weights, other values.
        calls = [
            (each, list(map(program.to_device, each.inputs)))
            for each in (first, second if second.text == first.text else first)
        ]
        for each, inputs in calls:
            assert_results(program(*inputs), each.expected, 1e-6)
    return {decision.code for decision in compiled.report.decisions}
