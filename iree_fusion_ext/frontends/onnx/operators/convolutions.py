"""Convolutions of any rank, and their transposes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from iree_fusion_ext.frontends.onnx.operands import added, one_of, shape_in, static
from iree_fusion_ext.frontends.onnx.operators.activations import activated
from iree_fusion_ext.frontends.onnx.operators.windows import PADDINGS, Window, halves
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, computes
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.reductions import accumulate
from iree_fusion_ext.frontends.tensors.tensor import Place, Tensor
from iree_fusion_ext.ir.expr import Expr, product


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


@computes("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Tensor:
    """A plain convolution with a feature for each position between two inputs, so that no zero is multiplied."""
    check_filter(x, w, kernel_shape)
    rank, w, auto_pad = x.rank - 2, _dilated(w, dilations), one_of(auto_pad or "NOTSET", "auto_pad", *PADDINGS)
    strides, pads = strides or [1] * rank, pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    reaches = [static(size, "filter's shape") for size in w.shape[2:]]
    taps = [-(-reach // stride) for reach, stride in zip(reaches, strides, strict=True)]
    starts, lengths, lows, highs = [], [], [], []
    for axis, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        whole = (size - 1) * stride + reaches[axis] + (output_padding[axis] if output_padding else 0)
        start: Expr = pads[axis]
        length = whole - sum(pads[axis::rank])
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[axis - rank] if output_shape else size * stride
            start, _ = halves(sizes.maximum(whole - length, 0), auto_pad)
        # Whole steps of the cropping are left out by padding less.
        skipped = sizes.minimum(sizes.floordiv(start, stride), taps[axis] - 1)
        starts.append(start - skipped * stride)
        lengths.append(sizes.require_natural(length))
        lows.append(taps[axis] - 1 - skipped)
        highs.append(sizes.maximum(sizes.ceildiv(start + length, stride) - size, 0))

    features = w.shape[1]
    y = convolve(views.pad(x, lows, highs), _by_phase(w, group, taps, strides), group=group)
    batch, _, *steps = y.shape
    y = views.reshape(y, [batch, group, *strides, features, *steps])
    y = views.transpose(y, [0, 1, 2 + rank, *(at for axis in range(rank) for at in (3 + rank + axis, 2 + axis))])
    y = views.reshape(y, [batch, group * features, *map(product, zip(steps, strides, strict=True))])
    return biased(views.window(y, [0, 0, *starts], [*y.shape[:2], *lengths]), bias)


def _dilated(w: Tensor, dilations: Sequence[int]) -> Tensor:
    for axis, gap in enumerate(dilations, 2):
        if gap > 1:
            zeros, size = [0] * (w.rank - axis - 1), w.shape[axis]
            spread = views.pad(views.unsqueeze(w, [axis + 1]), [], [gap - 1, *zeros])
            w = views.narrow(
                views.reshape(spread, views.replaced(w.shape, axis, size * gap)), axis, 0, (size - 1) * gap + 1
            )
    return w


def _by_phase(w: Tensor, group: int, taps: Sequence[int], strides: Sequence[int]) -> Tensor:
    """The filter of a transposed convolution, as that of a plain one with features by group, then by phase."""
    rank, channels, features = len(taps), sizes.floordiv(w.shape[0], group), w.shape[1]
    pairs = list(zip(taps, strides, strict=True))
    w = views.pad(w, [], [prod(pair) - size for pair, size in zip(pairs, w.shape[2:], strict=True)])
    w = views.reshape(w, [group, channels, features, *(size for pair in pairs for size in pair)])
    w = views.transpose(w, [0, *range(4, 3 + 2 * rank, 2), 2, 1, *range(3, 3 + 2 * rank, 2)])
    return views.flip(views.reshape(w, [group * prod(strides) * features, channels, *taps]), range(2, 2 + rank))


@computes("Col2Im")
def columns_to_image(x: Tensor, image_shape: Tensor, block_shape: Tensor, **window: Any) -> Tensor:
    """Each pixel sums the taps that lie on it."""
    space: list[Expr] = shape_in(image_shape)
    slides = Window(space, shape_in(block_shape), **window)
    channels = sizes.floordiv(x.shape[1], product(slides.taps))
    columns = views.reshape(x, [x.shape[0], channels, *slides.taps, *slides.counts]).stored()

    def term(place: Place, step: Place) -> Element:
        positions, is_covered = [], Element.of(0) < 1
        for slide, pixel, tap in zip(slides, place[2:], step, strict=True):
            start = pixel + slide.before - tap * slide.dilation
            positions.append((start / slide.stride).clamp(0, slide.count - 1))
            is_covered &= start.equals(positions[-1] * slide.stride)
        return is_covered.where(columns[*place[:2], *step, *positions], 0)

    return accumulate("add", [x.shape[0], channels, *space], slides.taps, term)
