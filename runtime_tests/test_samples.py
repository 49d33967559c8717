"""Every rewrite, compiled and compared with NumPy."""

import pytest

from tests.samples import SAMPLES


@pytest.mark.parametrize("name", SAMPLES)
def test_with_its_rules_forced(backend, name):
    sample = SAMPLES[name]
    program = sample.program()
    compiled = backend.check(program.text, program.inputs, program.expected, *sample.rules, tolerance=sample.tolerance)
    assert {decision.rule for decision in compiled.report.applied} == set(sample.rules)


@pytest.mark.parametrize("name", SAMPLES)
def test_by_default(backend, name):
    program = SAMPLES[name].program()
    backend.check(program.text, program.inputs, program.expected, tolerance=SAMPLES[name].tolerance)
