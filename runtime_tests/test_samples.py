"""Every rewrite, compiled and compared with NumPy."""

import pytest

from tests.samples import SAMPLES


@pytest.mark.parametrize("name", SAMPLES)
def test_with_its_rules_forced(backend, name):
    sample = SAMPLES[name]
    program = sample.program()
    compiled = backend.check(program.text, program.inputs, program.expected, *sample.rules, tolerance=sample.tolerance)
    applied = {decision.rule for decision in compiled.report.applied}
    # Once its signs are extended by hand, IREE sees no contraction to encode.
    is_encoded = "extend-signs-by-hand" not in {decision.code for decision in compiled.report.decisions}
    assert applied == set(sample.rules) - ({"hoist-encodings"} if not is_encoded else set())


@pytest.mark.parametrize("name", SAMPLES)
def test_by_default(backend, name):
    program = SAMPLES[name].program()
    backend.check(program.text, program.inputs, program.expected, tolerance=SAMPLES[name].tolerance)
