"""Tiles that are turned in registers, as they are loaded through padding or stored."""

import numpy as np
import pytest

from tests.programs import Program
from tests.support import Compiled

TARGETS = pytest.mark.parametrize("target", ["cpu", "cpu:x86-64"])


@TARGETS
@pytest.mark.parametrize("dynamic", [(), (1, 2, 3)], ids=["static", "dynamic"])
def test_a_padded_transpose(target, dynamic):
    p = Program()
    image = p.input(array=np.arange(2 * 37 * 5 * 29, dtype=np.float32).reshape(2, 37, 5, 29), dynamic=dynamic)
    p.returning(p.pad(p.transpose(image, 0, 2, 3, 1), [0, 1, 2, 3], [0, 2, 1, 0], -7.0))
    assert Compiled(p.text, target=target).check(p.inputs, p.expected).report.dispatch_count == 1


@TARGETS
@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["static", "dynamic"])
def test_a_product_that_is_stored_transposed(target, dynamic):
    p = Program()
    p.returning(p.transpose(p.relu(p.matmul(p.input(45, 3, dynamic=dynamic), p.weight(3, 50))), 1, 0))
    Compiled(p.text, target=target).check(p.inputs, p.expected)
