"""Work that is cut to fit a cache: long reductions in passes, images in patches, and a step's weights in halves."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import assert_as_onnx_runtime, compiled, given, normal, one_node
from tests.programs import Program
from tests.support import Compiled, assert_results

TARGETS = pytest.mark.parametrize("target", ["cpu", "cpu:x86-64"])


def described(compile_with, *arguments, **options):
    texts = []
    result = compile_with(*arguments, on_plan=lambda _, plan: texts.extend(plan.details()), **options)
    return result, "\n".join(texts)


def checked(p, *rules, **options):
    module, text = described(Compiled, p.text, *rules, **options)
    module.check(p.inputs, p.expected)
    return text


@TARGETS
@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_a_long_product_is_summed_in_passes(target, dynamic):
    """No block, tile or pass divides its loop, and the sums start from an input."""
    p = Program()
    product = p.matmul(p.input(311, 13001, dynamic=dynamic), p.weight(13001, 149), p.input(311, 149, dynamic=dynamic))
    p.returning(p.relu(product))
    assert "passes by" in checked(p, target=target)


def test_a_padded_convolution_is_summed_in_passes():
    p = Program()
    padded = p.pad(p.input(1, 5, 77, 150), [0, 2, 2, 0], [0, 2, 2, 0])
    p.returning(p.conv("conv_2d_nhwc_hwcf", padded, p.weight(5, 5, 150, 64)))
    assert "passes by" in checked(p, "form-kernels")


def expanded(p, *shape, dynamic=()):
    return p.relu(p.conv("conv_2d_nhwc_hwcf", p.input(*shape, 23, dynamic=dynamic), p.weight(1, 1, 23, 96)))


@TARGETS
@pytest.mark.parametrize(
    "shape, dynamic, taps, stride, dilation, padding",
    [
        ((1, 83, 101), (), 3, 2, 1, (1, 1)),
        ((3, 13, 11), (0,), 5, 1, 1, (2, 2)),
        ((2, 31, 37), (), 3, 1, 2, (0, 3)),
        ((2, 40, 33), (), 2, 3, 1, (0, 0)),
    ],
)
def test_a_depthwise_convolution_computes_its_image_in_patches(target, shape, dynamic, taps, stride, dilation, padding):
    p = Program()
    low, high = ([0, size, size, 0] for size in padding)
    image = p.pad(expanded(p, *shape, dynamic=dynamic), low, high)
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "dynamic": dynamic}
    p.returning(p.relu(p.conv("depthwise_conv_2d_nhwc_hwc", image, p.weight(taps, taps, 96), **window)))
    assert checked(p, "form-kernels", target=target).count("kernel:") == 1


def test_a_pool_computes_its_image_in_patches_and_keeps_its_own_padding():
    p = Program()
    image = p.conv("conv_2d_nchw_fchw", p.transpose(p.input(1, 45, 61, 5), 0, 3, 1, 2), p.weight(64, 5, 3, 3))
    pooled = p.pool("max", p.pad(image, [0, 0, 1, 1], [0, 0, 1, 1], -np.inf), [3, 3], [2, 2])
    p.returning(p.transpose(pooled, 0, 2, 3, 1))
    assert "conv_pool" in checked(p, "hoist-layouts", "form-kernels")


@pytest.mark.parametrize("taps, stride, kernels", [(3, 2, 1), (7, 1, 2)])
def test_patches_are_priced_by_how_often_they_repeat_a_pixel(taps, stride, kernels):
    p = Program()
    image = p.pad(expanded(p, 1, 112, 112), *[[0, taps // 2, taps // 2, 0]] * 2)
    p.returning(p.conv("depthwise_conv_2d_nhwc_hwc", image, p.weight(taps, taps, 96), strides=[stride] * 2))
    _, text = described(Compiled, p.text, target="cpu:znver4", flags=["--compile-to=preprocessing"])
    assert text.count("kernel:") == kernels


@pytest.mark.parametrize("op_type, gates", [("LSTM", 4), ("GRU", 3)])
def test_two_threads_share_one_sequence(op_type, gates, tmp_path):
    """A GRU has two products in a step. On `local-sync` the helper starts only once the leader has finished."""
    weights = normal(1, gates * 330, 9, scale=0.3), normal(1, gates * 330, 330, scale=0.05)
    model, _ = one_node(op_type, given(normal(5, 1, 9), "steps", "batch"), *weights, hidden_size=330)
    feeds = [{"x0": normal(steps, batch, 9)} for steps, batch in [(60, 1), (1, 2), (7, 3)]]
    module = assert_as_onnx_runtime(model, feeds, tmp_path)
    assert b"atomic_rmw" in compiled(model, tmp_path, extra_args=["--compile-to=preprocessing"])
    alone, shared = fusion.load(module, device="local-sync")(feeds[0]), fusion.load(module, device="local-task")
    for results in ThreadPoolExecutor(3).map(shared, [feeds[0]] * 30):
        assert_results(results, alone, 0)
