"""The samples on AArch64, under `qemu-user`. That proves results and says nothing about speed."""

import pytest

from runtime_tests.processors import runner_for
from tests.samples import SAMPLES
from tests.support import Compiled, assert_results


@pytest.mark.parametrize("name", SAMPLES)
def test_by_default(request, name, tmp_path):
    run, program = runner_for("neoverse-n1", request, tmp_path), SAMPLES[name].program()
    module = Compiled(program.text, target="cpu:neoverse-n1").module
    assert_results(run(module, program.inputs, program.expected), program.expected, SAMPLES[name].tolerance)
