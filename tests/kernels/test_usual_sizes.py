"""Without a hint, convolutions tell a batch from a signal."""

import re

import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import given, normal, one_node


@pytest.mark.parametrize(
    "shape, axes, strides, wanted",
    [
        ((1, 1, 999), ("batch", None, "length"), [160], [2, 8192]),
        ((1, 1, 999), (None, None, "length"), [1], [64]),
        ((1, 1, 40, 50), ("batch",), [1, 1], [2]),
        ((1, 1, 99, 99), ("batch", None, "height", "width"), [64, 64], [2, 320, 320]),
    ],
)
def test_the_guess(shape, axes, strides, wanted):
    model, _ = one_node("Conv", given(normal(*shape), *axes), normal(5, 1, *[3] * len(strides)), strides=strides)
    text = fusion.compile_str(model, extra_args=["--compile-to=preprocessing"], fallback=False).decode()
    assert list(map(int, re.findall(r"hal.buffer_view.dim.*fusion.usual = (\d+)", text))) == wanted
