"""A maximum or minimum passes a NaN on, in our kernels and in IREE's, on every device."""

import numpy as np
import pytest

from tests.programs import Program
from tests.support import Compiled, small

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def with_extremes():
    p = Program()

    def with_nans(*shape):
        array = small(*shape)
        array.reshape(-1)[3::97] = np.nan
        return p.input(array=array)

    rows = with_nans(20, 70)
    return p.returning(
        p.map("arith.maximumf", with_nans(300), p.input(300)),
        p.map("arith.minimumf", p.input(300), with_nans(300)),
        p.reduce("arith.maximumf", rows, "ab->a", -np.inf),
        p.reduce("arith.minimumf", rows, "ab->b", 1e9),
        p.reduce("arith.maximumf", with_nans(2, 2048), "ab->a", -np.inf),
        p.pool("max", with_nans(1, 3, 12, 12), (3, 3), (2, 2)),
    )


@pytest.mark.parametrize("options", [{}, {"max_rewrites": 0}], ids=["ours", "iree's"])
def test_extremes_pass_nans_on(backend, options):
    p = with_extremes()
    backend.check(p.text, p.inputs, p.expected, **options)


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_extremes_pass_nans_on_before_ampere(backend):
    p = with_extremes()
    Compiled(p.text, target="cuda:sm_75").check(p.inputs, p.expected, "cuda")
