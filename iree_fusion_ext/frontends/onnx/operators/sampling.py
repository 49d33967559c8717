"""Reads of an image between its pixels: `GridSample` and the deformable convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product as combinations
from typing import Any, TypeAlias

from iree_fusion_ext.frontends.onnx.operands import chosen, one_of
from iree_fusion_ext.frontends.onnx.operators.convolutions import biased, check_filter
from iree_fusion_ext.frontends.onnx.operators.padding import mirrored
from iree_fusion_ext.frontends.onnx.operators.resizing import cubic_weight
from iree_fusion_ext.frontends.onnx.operators.windows import Window
from iree_fusion_ext.frontends.onnx.registry import computes
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, INT64, is_float
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.reductions import matmul
from iree_fusion_ext.frontends.tensors.tensor import Tensor, tabulate
from iree_fusion_ext.ir.expr import Expr, product

Taps: TypeAlias = list[tuple[Element, Element]]
"""Along one axis, the pixels that a point reads, each with its weight."""
_FAR = 2.0**30


def _nearest(position: Element) -> Taps:
    return [(position.math("roundeven"), Element.of(1, position.dtype))]


def _linear(position: Element) -> Taps:
    low = position.math("floor")
    return [(low, 1 - (position - low)), (low + 1, position - low)]


def _cubic(position: Element) -> Taps:
    pixels = [position.math("floor") + offset for offset in range(-1, 3)]
    return [(pixel, cubic_weight(abs(pixel - position), -0.75)) for pixel in pixels]


_MODES = {"nearest": _nearest, "linear": _linear, "bilinear": _linear, "cubic": _cubic, "bicubic": _cubic}


def _interpolated(
    x: Tensor, plane: Sequence[Element], taps: Sequence[Taps], source: Callable[[Element, Expr], Element] | None = None
) -> Element:
    """`source` gives the pixel that stands for one outside the image. Without it, those are zeros."""

    def resolved(tap: tuple[Element, Element], size: Expr) -> tuple[Element, Element, Element]:
        pixel = (
            (abs(tap[0]) < _FAR).where(tap[0], (tap[0] < 0).where(Element.of(-_FAR, tap[0].dtype), _FAR)).cast(INT64)
        )
        inside = source(pixel, size) if source else pixel.clamp(0, size - 1)
        return inside, tap[1], inside.equals(pixel) | (source is not None)

    def term(corner: Sequence[tuple[Element, Element, Element]]) -> Element:
        pixels, weights, tests = zip(*corner, strict=True)
        value = reduce(Element.__and__, tests).where(x[*plane, *pixels], 0)
        return value * reduce(Element.__mul__, weights).cast(x.dtype)

    axes = ([resolved(tap, size) for tap in own] for own, size in zip(taps, x.shape[2:], strict=True))
    return reduce(Element.__add__, map(term, combinations(*axes)))


@computes("GridSample")
def sample_grid(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    taps_at, rank = chosen(_MODES, mode, "mode"), x.rank - 2
    source = {
        "zeros": None,
        "border": lambda pixel, size: pixel.clamp(0, size - 1),
        "reflection": lambda pixel, size: mirrored(pixel, size, repeats_edge=not align_corners),
    }[one_of(padding_mode, "padding_mode", "zeros", "border", "reflection")]
    sizes.require_equal(x.shape[0], grid.shape[0])
    sizes.require_equal(grid.shape[-1], rank)
    image = (x if is_float(x.dtype) or mode == "nearest" else x.cast(FLOAT32)).stored()
    coordinates = [views.row(grid, -1, rank - 1 - axis) for axis in range(rank)]

    def position(coordinate: Element, size: Expr) -> Element:
        return (coordinate + 1) * 0.5 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) * 0.5

    def element(batch: Element, channel: Element, *place: Element) -> Element:
        positions = (position(at[batch, *place], size) for at, size in zip(coordinates, x.shape[2:], strict=True))
        return _interpolated(image, (batch, channel), list(map(taps_at, positions)), source)

    return tabulate([*x.shape[:2], *grid.shape[1:-1]], element).cast(x.dtype)


@computes("DeformConv")
def convolve_deformed(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sequence[int] = (),
    **window: Any,
) -> Tensor:
    """The taps are sampled into columns, and those are multiplied by the filter."""
    check_filter(x, w, kernel_shape)
    slides, image, rank = Window(x.shape[2:], w.shape[2:], **window), x.stored(), x.rank - 2
    batch, channels = x.shape[0], sizes.floordiv(x.shape[1], offset_group)
    moves = views.reshape(offsets, [batch, offset_group, *slides.taps, rank, *slides.counts])
    shifts = [views.row(moves, 2 + rank, axis) for axis in range(rank)]

    def sample(number: Element, part: Element, channel: Element, *place: Element) -> Element:
        at = zip(slides, slides.at(place, place[:rank]), shifts, strict=True)
        positions = ((pixel - slide.before).cast(x.dtype) + shift[number, part, *place] for slide, pixel, shift in at)
        return _interpolated(image, (number, part * channels + channel), list(map(_linear, positions)))

    columns = tabulate([batch, offset_group, channels, *slides.taps, *slides.counts], sample)
    if mask is not None:
        columns = columns * views.reshape(mask, views.replaced(columns.shape, 2, 1))
    depth = product(w.shape[1:])
    filters = views.reshape(w, [group, sizes.floordiv(w.shape[0], group), depth])
    sums = matmul(filters, views.reshape(columns, [batch, group, depth, product(slides.counts)]))
    return biased(views.reshape(sums, [batch, w.shape[0], *slides.counts]), bias)
