"""Every rewrite, compiled and compared with NumPy."""

import pytest

from iree_fusion_ext.errors import FusionError
from tests.samples import SAMPLES
from tests.support import Stock


@pytest.mark.parametrize("name", SAMPLES)
def test_with_its_rules_forced(backend, name):
    sample = SAMPLES[name]
    program = sample.program()
    compiled = backend.check(program.text, program.inputs, program.expected, *sample.rules, tolerance=sample.tolerance)
    assert {decision.rule for decision in compiled.report.applied} == set(sample.rules)


@pytest.mark.parametrize("name", SAMPLES)
def test_by_default(backend, name):
    program = SAMPLES[name].program()
    if (backend.target, name) == ("vulkan", "quantized_matmul_ragged_nibbles"):
        with pytest.raises(FusionError, match="failed to legalize"):
            Stock(program.text, target="vulkan")
        pytest.skip("IREE's Vulkan backend takes no int4 rows of odd length")
    backend.check(program.text, program.inputs, program.expected, tolerance=SAMPLES[name].tolerance)
