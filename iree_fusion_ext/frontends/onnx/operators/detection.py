"""What a detector does with its boxes: suppression, and pooling over regions."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from iree_fusion_ext.frontends.onnx.operands import given, one_of
from iree_fusion_ext.frontends.onnx.operators.selection import coordinates_of, true_positions
from iree_fusion_ext.frontends.onnx.registry import computes, this_node
from iree_fusion_ext.frontends.tensors import routines, sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import BOOL, INT64
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.heaps import Heap, by_key
from iree_fusion_ext.frontends.tensors.reductions import require_all
from iree_fusion_ext.frontends.tensors.routines import Blank, Buffer, counting, fold, iterate, when
from iree_fusion_ext.frontends.tensors.tensor import Place, Tensor, arange, full
from iree_fusion_ext.ir.expr import Expr


@computes("NonMaxSuppression")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    for a, b in zip(boxes.shape, (scores.shape[0], scores.shape[2], 4), strict=True):
        sizes.require_equal(a, b)
    room = (
        sizes.require_natural(sizes.clamp(most.item("limit").size, 0, scores.shape[2])) if most and given(most) else 0
    )
    if 0 in (*scores.shape, room):
        return full([0, 3], 0, INT64)
    first, second = views.split(boxes, 2, [2, 2])
    corners = (
        (first - second / 2, first + second / 2) if center_point_box else (first.minimum(second), first.maximum(second))
    )
    overlap = views.reshape(given(iou_threshold) or full([], 0, boxes.dtype), [])
    least = given(score_threshold)
    is_candidate = scores > views.reshape(least, []) if least else full(scores.shape, True, BOOL)
    blanks = [Blank(scores.shape, INT64), Blank([*scores.shape[:2], room], INT64), Blank(scores.shape[:2], INT64)]
    _, kept, counts = routines.run(_suppress, scores.shape[:2], [*corners, scores, is_candidate, overlap], blanks)
    positions = true_positions(arange(room) < views.unsqueeze(counts, [2]))
    found = views.take(views.reshape(kept, [scores.shape[0] * scores.shape[1] * room]), positions, 0)
    return views.stack([*coordinates_of(positions, kept.shape)[:2], found], 1)


def _suppress(row: Place, *buffers: Buffer) -> None:
    """Takes the boxes of one image and class by falling score, and keeps each that overlaps none kept before."""
    lows, highs, scores, is_candidate, threshold, scratch, kept, counts = buffers
    heap = Heap(scratch, row, by_key(lambda box: scores[*row, box], descending=True))

    def collect(box: Element, count: Element) -> list[Element]:
        scratch[*row, count] = box
        return [count + is_candidate[*row, box].cast(INT64)]

    def overlaps(a: Element, b: Element) -> Element:
        def area(first: Element, second: Element) -> Element:
            rows, columns = (
                highs[row[0], first, axis].minimum(highs[row[0], second, axis])
                - lows[row[0], first, axis].maximum(lows[row[0], second, axis])
                for axis in range(2)
            )
            return rows.maximum(0) * columns.maximum(0)

        common = area(a, b)
        return (common > 0) & (common / (area(a, a) + area(b, b) - common) > threshold[()])

    def consider(left: Element, count: Element) -> list[Element]:
        box = heap.pop(left)
        kept[*row, count] = box

        def compare(number: Element) -> list[Element]:
            goes_on = (number < count) & ~overlaps(box, kept[*row, number])
            return [goes_on, number + goes_on.cast(INT64)]

        count += iterate(compare, Element.of(0))[0].equals(count).cast(INT64)
        return [(left > 1) & (count < kept.shape[2]), left - 1, count]

    [candidates] = fold(scores.shape[2], collect, Element.of(0))
    heap.build(candidates)
    counts[row] = 0
    with when((candidates > 0) & (Element.of(kept.shape[2]) > 0)):
        counts[row] = iterate(consider, candidates, Element.of(0))[1]


def _checked_images(images: Tensor, x: Tensor) -> Tensor:
    images = images.cast(INT64).settled()
    require_all((images >= 0) & (images < x.shape[0]), "a region names an image that is not there")
    for size in (x.shape[0], *x.shape[2:]):
        sizes.require_natural(size - 1, "its image is empty")
    return images.clamp(0, x.shape[0] - 1)


@computes("RoiAlign")
def align_regions(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "",
) -> Tensor:
    transform = coordinate_transformation_mode or ("half_pixel" if this_node().opset >= 16 else "output_half_pixel")
    is_centred = one_of(transform, "coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel"
    is_mean, bins = one_of(mode, "mode", "avg", "max") == "avg", (output_height, output_width)
    combine = Element.__add__ if is_mean else Element.maximum
    for a, b in zip(regions.shape, (images.shape[0], 4), strict=True):
        sizes.require_equal(a, b)

    def align(place: Place, x: Buffer, regions: Buffer, images: Buffer, result: Buffer) -> None:
        region, channel = place
        image, starts, ends = images[region], *([regions[region, at + 1 - axis] for axis in range(2)] for at in (0, 2))
        spans = [
            end - start if is_centred else (end - start).maximum(1) for start, end in zip(starts, ends, strict=True)
        ]
        steps = [span / count for span, count in zip(spans, bins, strict=True)]
        counts = [Element.of(sampling_ratio) if sampling_ratio > 0 else _whole(step.math("ceil")) for step in steps]
        with counting(0, bins[0]) as row, counting(0, bins[1]) as column:

            def add_sample(number: Element, held: Element) -> list[Element]:
                axes = zip(starts, steps, (row, column), routines.unraveled(number, counts), counts, strict=True)
                point = (
                    start + step * at.cast(x.dtype) + (part.cast(x.dtype) + 0.5) * step / count.cast(x.dtype)
                    for start, step, at, part, count in axes
                )
                rows, columns = map(_neighbours, point, x.shape[2:])
                first, *others = (x[image, channel, i, j] * (a * b) for i, a in rows for j, b in columns)
                for term in others:
                    first = combine(first, term)
                return [number.equals(0).where(first, combine(held, first))]

            [total] = fold(counts[0] * counts[1], add_sample, Element.of(0, x.dtype))
            result[*place, row, column] = total / (counts[0] * counts[1]).maximum(1).cast(x.dtype) if is_mean else total

    shape, scaled = [images.shape[0], x.shape[1], *bins], regions * spatial_scale - 0.5 * is_centred
    return routines.run(align, shape[:2], [x, scaled, _checked_images(images, x)], [Blank(shape, x.dtype)])[0]


def _whole(number: Element) -> Element:
    """A count or a position. NaN is 0."""
    return (number > 0).where(number.minimum(2**24), 0).cast(INT64)


def _neighbours(position: Element, size: Expr) -> list[tuple[Element, Element]]:
    """The two pixels around a position, with their weights. Those are 0 if it is over a pixel outside the image."""
    inside, is_near = position.clamp(0, size - 1), (position >= -1) & (position <= size)
    low = _whole(inside).minimum(size - 1)
    share = inside - low.cast(position.dtype)
    return [(low, is_near.where(1 - share, 0)), ((low + 1).minimum(size - 1), is_near.where(share, 0))]


@computes("MaxRoiPool")
def pool_regions(x: Tensor, regions: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    images, corners = views.split(regions, 1, [1, 4])
    scaled = corners * spatial_scale
    rounded = scaled.apply("copysign", (abs(scaled) + 0.5).math("floor"), scaled)

    def pool(place: Place, x: Buffer, corners: Buffer, images: Buffer, result: Buffer) -> None:
        region, channel, *bins = place

        def limits(axis: int) -> list[Element]:
            start = corners[region, 1 - axis]
            step = (corners[region, 3 - axis] - start + 1).maximum(1) / pooled_shape[axis]
            ends = (step * bins[axis].cast(x.dtype)).math("floor"), (step * (bins[axis] + 1).cast(x.dtype)).math("ceil")
            return [_whole(end + start).minimum(x.shape[2 + axis]) for end in ends]

        (top, bottom), (left, right) = limits(0), limits(1)
        result[place] = ((top < bottom) & (left < right)).where(Element.of(-inf, x.dtype), 0)
        with counting(top, bottom) as row, counting(left, right) as column:
            result[place] = result[place].maximum(x[images[region, 0], channel, row, column])

    shape = [regions.shape[0], x.shape[1], *pooled_shape]
    return routines.run(pool, shape, [x, rounded, _checked_images(images, x)], [Blank(shape, x.dtype)])[0]
