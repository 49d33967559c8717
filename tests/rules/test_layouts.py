import re

import pytest

from tests.samples import SAMPLES, text_of
from tests.support import optimize


@pytest.mark.parametrize("name", [name for name, each in SAMPLES.items() if each.rules == ("hoist-layouts",)])
def test_no_window_op_stays_channels_first(name):
    assert not re.search(r"linalg\.\w+_ng?ch?w", optimize(text_of(name), "hoist-layouts").text)


@pytest.mark.parametrize(
    "name, transposes",
    [
        ("residual_block_static", 1),
        ("residual_block_dynamic_batch", 1),
        ("slices_and_concats", 2),
        ("concat_by_insertion", 2),
        ("groups_between_reshapes", 2),
        ("channels_first_depthwise", 2),
    ],
)
def test_transposes_are_left_only_at_the_boundary(name, transposes):
    assert (
        optimize(text_of(name), disable=["fuse-elementwise", "fuse-reductions"]).count("linalg.transpose") == transposes
    )


def test_a_pointwise_convolution_becomes_a_matmul():
    result = optimize(text_of("channels_first_pointwise"))
    assert (result.count("linalg.matmul"), result.count("linalg.conv_2d_nhwc_hwcf")) == (1, 0)
