"""Transposed convolutions of any rank, and `Col2Im`."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from iree_fusion_ext.frontends.onnx.operands import one_of, shape_in, static
from iree_fusion_ext.frontends.onnx.operators.convolutions import biased, check_filter, convolve
from iree_fusion_ext.frontends.onnx.operators.windows import PADDINGS, Window, halves
from iree_fusion_ext.frontends.onnx.registry import computes
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.reductions import accumulate, matmul
from iree_fusion_ext.frontends.tensors.tensor import Place, Tensor
from iree_fusion_ext.ir.expr import Expr, product

# Fewer features than this do not fill a vector, so they are not laid out side by side.
_MANY_FEATURES = 16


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
    """Each position between two inputs, or phase, is computed from just the taps that reach it."""
    check_filter(x, w, kernel_shape)
    rank, auto_pad = x.rank - 2, one_of(auto_pad or "NOTSET", "auto_pad", *PADDINGS)
    strides, pads = strides or [1] * rank, pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    kernel, dilations = [static(size, "filter's shape") for size in w.shape[2:]], dilations or [1] * rank
    reaches = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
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

    if all(size % step == 0 and 1 in (step, gap) for size, step, gap in zip(kernel, strides, dilations, strict=True)):
        y = convolve(views.pad(x, lows, highs), _by_phase(w, group, strides), group=group, dilations=dilations)
        y = views.reshape(y, [x.shape[0], group, *strides, w.shape[1], *y.shape[2:]])
    else:
        y = _overlapped(_dilated(_by_tap(x, w, group), dilations), strides, lows, highs)
    return biased(_interleaved(y, starts, lengths), bias)


def _interleaved(y: Tensor, starts: Sequence[Expr], lengths: Sequence[Expr]) -> Tensor:
    """A part of the result, from the axes of the batch, the group, the phases, the feature and the inputs."""
    rank = len(starts)
    batch, channels = y.shape[0], y.shape[1] * y.shape[2 + rank]
    pairs = [(3 + rank + axis, 2 + axis) for axis in range(rank)]
    order, space = [axis for pair in pairs for axis in pair], [y.shape[a] * y.shape[b] for a, b in pairs]
    if not sizes.is_at_most(_MANY_FEATURES, channels):
        y = views.reshape(views.transpose(y, [0, 1, 2 + rank, *order]), [batch, channels, *space])
        return views.window(y, [0, 0, *starts], [batch, channels, *lengths])
    # With the channels last, as the convolutions on either side will have them.
    y = views.reshape(views.transpose(y, [0, *order, 1, 2 + rank]), [batch, *space, channels])
    return views.move_axis(views.window(y, [0, *starts, 0], [batch, *lengths, channels]), -1, 1)


def _dilated(w: Tensor, dilations: Sequence[int]) -> Tensor:
    for axis, gap in enumerate(dilations, 2):
        if gap > 1:
            zeros, size = [0] * (w.rank - axis - 1), w.shape[axis]
            spread = views.pad(views.unsqueeze(w, [axis + 1]), [], [gap - 1, *zeros])
            w = views.narrow(
                views.reshape(spread, views.replaced(w.shape, axis, size * gap)), axis, 0, (size - 1) * gap + 1
            )
    return w


def _by_tap(x: Tensor, w: Tensor, group: int) -> Tensor:
    """What each tap makes of each input. The axes are the batch, the group, the taps, the feature and the space."""
    rank, channels = x.rank - 2, sizes.floordiv(w.shape[0], group)
    filters = views.transpose(views.reshape(w, [group, channels, *w.shape[1:]]), [0, *range(3, 3 + rank), 2, 1])
    rows = product(w.shape[1:])
    if sizes.is_at_most(_MANY_FEATURES, w.shape[1]):
        columns = convolve(x, views.reshape(filters, [group * rows, channels, *[1] * rank]), group=group)
    else:
        planes = views.reshape(x, [x.shape[0], group, channels, product(x.shape[2:])])
        columns = matmul(views.reshape(filters, [group, rows, channels]), planes)
    return views.reshape(columns, [x.shape[0], *filters.shape[:-1], *x.shape[2:]])


def _overlapped(columns: Tensor, strides: Sequence[int], lows: Sequence[Expr], highs: Sequence[Expr]) -> Tensor:
    """Adds up what `_by_tap` gives for each phase. Weights of zero for the missing taps would spread an infinity."""
    rank, (batch, group) = len(strides), columns.shape[:2]
    reaches = [static(size, "filter's shape") for size in columns.shape[2 : 2 + rank]]
    taps = [-(-reach // stride) for reach, stride in zip(reaches, strides, strict=True)]
    missing = [-reach % stride for reach, stride in zip(reaches, strides, strict=True)]
    padded = views.pad(columns, lows, [*missing, 0, *highs]).stored()

    def term(place: Place, step: Place) -> Element:
        along = zip(step, strides, place[2:], strict=False)
        inputs = (at + (count - 1) - tap for at, count, tap in zip(place[-rank:], taps, step, strict=True))
        return padded[*place[:2], *(tap * stride + phase for tap, stride, phase in along), place[2 + rank], *inputs]

    steps = [size - count + 1 for size, count in zip(padded.shape[-rank:], taps, strict=True)]
    return accumulate("add", [batch, group, *strides, columns.shape[2 + rank], *steps], taps, term)


def _by_phase(w: Tensor, group: int, strides: Sequence[int]) -> Tensor:
    """The filter of a plain convolution with features by group, then by phase. Each phase must have as many taps."""
    rank, channels, features = len(strides), sizes.floordiv(w.shape[0], group), w.shape[1]
    taps = [sizes.floordiv(size, stride) for size, stride in zip(w.shape[2:], strides, strict=True)]
    pairs = list(zip(taps, strides, strict=True))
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
