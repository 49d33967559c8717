"""One pixel changes only the results that read it, though Winograd's transforms mix all the pixels of a tile."""

import numpy as np
import pytest

from tests.programs import Program
from tests.support import ROOT, Compiled, assert_within, largest_finite

CHANNELS = 24
OUTLIERS = [np.nan, np.inf, -9999, 1e8, -3.4e38]
PLACES = [(0, 0), (5, 6), (7, 8), (12, 17)]


def convolution(image, dynamic):
    p = Program()
    weights = np.random.default_rng(1).standard_normal((3, 3, CHANNELS, 19), np.float32)
    padded = p.pad(p.input(array=image, dynamic=dynamic), [0, 1, 1, 0], [0, 1, 1, 0])
    with np.errstate(all="ignore"):
        return p.returning(p.conv("conv_2d_nhwc_hwcf", padded, p.weight(array=weights / 16)))


@pytest.mark.parametrize("dynamic", [(), (0,)], ids=["static", "dynamic"])
@pytest.mark.parametrize("tile", [2, 4])
def test_results_that_do_not_read_an_outlier_stay_right(tile, dynamic, tmp_path):
    call, script = "call @fusion.winograd()", tmp_path / "script.mlir"
    script.write_text((ROOT / "transforms/cpu.mlir").read_text().replace(call, f"{call} {{forced, tile = {tile}}}"))
    image = np.random.default_rng(0).standard_normal((2, 13, 18, CHANNELS), np.float32)
    clean = convolution(image, dynamic)
    compiled = Compiled(clean.text, script=script)
    assert "winograd" in {decision.rule for decision in compiled.report.applied}
    program = compiled.load()
    for outlier in OUTLIERS:
        for row, column in PLACES:
            marked = image.copy()
            marked[1, row, column, 3] = outlier
            [want] = convolution(marked, dynamic).expected
            reads_it = (want != clean.expected[0]).any(axis=-1, keepdims=True)
            error = np.where(reads_it, 1e-6 * abs(outlier), 1e-5 * largest_finite(clean.expected[0]))
            assert_within(program(marked)[0], want, error, f"with {outlier} at {row}, {column}, the result")
