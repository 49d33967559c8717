"""Convolutions of any rank."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from iree_fusion_ext.frontends.onnx.operands import added
from iree_fusion_ext.frontends.onnx.operators.activations import activated
from iree_fusion_ext.frontends.onnx.operators.windows import Window
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, computes
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.reductions import accumulate
from iree_fusion_ext.frontends.tensors.tensor import Tensor


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """`x` plus a number for each channel."""
    return added(x, bias and views.along(views.reshape(bias, [x.shape[1]]), 1, x.rank))


def check_filter(x: Tensor, w: Tensor, kernel_shape: Sequence[int]) -> None:
    ensure(x.rank == w.rank > 2, "its input and its filter differ in rank")
    for size, declared in zip(w.shape[2:], kernel_shape, strict=False):
        sizes.require_equal(size, declared, "its filter does not have its kernel_shape")


@computes("Conv")
def convolve(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, kernel_shape: Sequence[int] = (), **window: Any
) -> Tensor:
    check_filter(x, w, kernel_shape)
    sizes.require_equal(x.shape[1], w.shape[1] * group, "its input and its filter differ in channels")
    slides, (batch, features, channels) = Window(x.shape[2:], w.shape[2:], **window), (x.shape[0], *w.shape[:2])
    image, own = slides.padded(x), sizes.floordiv(features, group)
    if group == 1:
        filters = w.stored()
        sums = accumulate(
            "add",
            [batch, features, *slides.counts],
            [channels, *slides.taps],
            lambda place, step: image[place[0], step[0], *slides.at(place, step)] * filters[place[1], *step],
        )
    elif channels == own == 1:
        filters = views.squeeze(w, [1]).stored()
        sums = accumulate(
            "add",
            [batch, features, *slides.counts],
            slides.taps,
            lambda place, step: image[*place[:2], *slides.at(place, step)] * filters[place[1], *step],
        )
    else:
        image = views.reshape(image, [batch, group, channels, *image.shape[2:]]).stored()
        filters = views.reshape(w, [group, own, *w.shape[1:]]).stored()
        sums = accumulate(
            "add",
            [batch, group, own, *slides.counts],
            [channels, *slides.taps],
            lambda place, step: image[*place[:2], step[0], *slides.at(place, step)] * filters[*place[1:3], *step],
        )
    return biased(views.reshape(sums, [batch, features, *slides.counts]), bias)


@computes("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    total = added(convolve(x, w, bias, **attributes), residual)
    return activated(total, activation, activation_params) if activation else total
