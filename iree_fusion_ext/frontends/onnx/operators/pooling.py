"""Poolings over windows and over whole images."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

from iree_fusion_ext.frontends.onnx.operators.windows import Slide, Window
from iree_fusion_ext.frontends.onnx.registry import Results, computes, this_node
from iree_fusion_ext.frontends.tensors import views
from iree_fusion_ext.frontends.tensors.dtypes import INT64, limits_of
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.reductions import accumulate, mean, reduced
from iree_fusion_ext.frontends.tensors.tensor import Place, Tensor, arange


def _pooled(combiner: str, image: Tensor, slides: Window) -> Tensor:
    shape = [*image.shape[:2], *slides.counts]
    return accumulate(combiner, shape, slides.taps, lambda place, step: image[*place[:2], *slides.at(place, step)])


@computes("MaxPool")
def max_pool(x: Tensor, *, kernel_shape: Sequence[int], storage_order: int = 0, **window: Any) -> Results:
    slides = Window(x.shape[2:], kernel_shape, **window)
    image = slides.padded(x, limits_of(x.dtype)[0])
    largest = _pooled("max", image, slides)
    if not this_node().uses(1):
        return (largest,)

    def candidate(place: Place, step: Place) -> Element:
        """The number of the tap in its window, if it holds the largest element."""
        at, number = slides.at(place, step), Element.of(0)
        is_found = image[*place[:2], *at].equals(largest[place]) | image[*place[:2], *at].is_nan()
        for slide, coordinate, tap in zip(slides, at, step, strict=True):
            is_found &= (coordinate >= slide.before) & (coordinate < slide.before + slide.size)
            number = number * slide.taps + tap
        return is_found.where(number, limits_of(INT64)[1])

    number, coordinates = accumulate("min", largest.shape, slides.taps, candidate), []
    for axis, slide in reversed(list(enumerate(slides, 2))):
        start = views.along(arange(slide.count), axis, x.rank) * slide.stride - slide.before
        coordinates.append((start + number % slide.taps * slide.dilation, slide.size))
        number = number // slide.taps
    plane = views.along(views.reshape(arange(x.shape[0] * x.shape[1]), x.shape[:2]), 0, x.rank)
    ordered = coordinates if storage_order else coordinates[::-1]
    return largest, reduce(lambda flat, pair: flat * pair[1] + pair[0], ordered, plane)


@computes("AveragePool")
def average_pool(x: Tensor, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **window: Any) -> Tensor:
    slides = Window(x.shape[2:], kernel_shape, **window)
    counts = [_taps_inside(slide, count_include_pad) for slide in slides]
    spread = (
        views.along(n.cast(x.dtype), axis, x.rank) if isinstance(n, Tensor) else n for axis, n in enumerate(counts, 2)
    )
    return _pooled("add", slides.padded(x), slides) / reduce(lambda a, b: a * b, spread)


def average_of_whole_windows(
    x: Tensor, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **window: Any
) -> Tensor:
    """As `AveragePool`, but where pads count, so does what hangs over them."""
    if not count_include_pad:
        return average_pool(x, kernel_shape=kernel_shape, **window)
    slides = Window(x.shape[2:], kernel_shape, **window)
    return _pooled("add", slides.padded(x), slides) / prod(kernel_shape)


def _taps_inside(slide: Slide, counts_pads: int) -> Any:
    """For each position, or one number for all. What hangs over the padding never counts."""
    if slide.overhang == 0 and (counts_pads or slide.before == slide.after == 0):
        return slide.taps
    low, high = (
        (0, slide.before + slide.size + slide.after) if counts_pads else (slide.before, slide.before + slide.size)
    )
    start = arange(slide.count) * slide.stride

    def taps_before(limit: Any) -> Tensor:
        return ((-start + limit + (slide.dilation - 1)).maximum(0) / slide.dilation).minimum(slide.taps)

    return taps_before(high) - taps_before(low)


def _to_the(x: Tensor, exponent: float) -> Tensor:
    if exponent in (1, 2, 0.5):
        return x if exponent == 1 else x * x if exponent == 2 else x.math("sqrt")
    return x.apply("powf", x, exponent)


@computes("LpPool")
def lp_pool(x: Tensor, *, kernel_shape: Sequence[int], p: int = 2, **window: Any) -> Tensor:
    slides = Window(x.shape[2:], kernel_shape, **window)
    return _to_the(_pooled("add", slides.padded(_to_the(abs(x), p)), slides), 1 / p)


@computes("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, range(2, x.rank))


@computes("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduced("max", x, range(2, x.rank))


@computes("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _to_the(reduced("add", _to_the(abs(x), p), range(2, x.rank)), 1 / p)
