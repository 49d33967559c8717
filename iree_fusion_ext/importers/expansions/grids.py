"""`GridSample`. IREE's reads outside the image for a point that lies there, and rounds ties the other way."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from itertools import product

from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.ops import Ops, Value, expect, rank


@dataclass(frozen=True)
class _Tap:
    """Along one axis, a pixel that each point reads. Its offset is always inside the image."""

    offset: Value
    weight: Value
    is_inside: Value


@expands("GridSample")
def sample_grid(
    op: Ops, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Results:
    expect("cubic" not in mode, "it is cubic")
    (batch, channels, *space), places = op.sizes(x), op.sizes(grid)[1:-1]
    wide = DataType.DOUBLE if grid.dtype == DataType.DOUBLE else DataType.FLOAT
    count = reduce(op.times, places)
    points = op.reshape(op.cast(grid, wide), [batch, 1, count, rank(x) - 2])
    pixels = op.reshape(x, [batch, channels, reduce(op.times, space)])

    def taps_along(axis: int) -> list[_Tap]:
        length = op.Cast(op.vector([space[axis]]), to=wide)
        position = _position(op, op.Gather(points, len(space) - 1 - axis, axis=3), length, padding_mode, align_corners)
        step = op.vector([reduce(op.times, space[axis + 1 :], 1)])

        def tap(pixel: Value, weight: Value) -> _Tap:
            is_inside = op.And(op.GreaterOrEqual(pixel, 0.0), op.Less(pixel, length))
            return _Tap(op.Mul(op.cast(op.Where(is_inside, pixel, 0.0), DataType.INT64), step), weight, is_inside)

        if mode == "nearest":
            return [tap(op.Round(position), op.full([1], 1, wide))]
        low = op.Floor(position)
        share = op.Sub(position, low)
        return [tap(low, op.Sub(1.0, share)), tap(op.Add(low, 1.0), share)]

    def term(corner: tuple[_Tap, ...]) -> Value:
        offsets = op.Expand(reduce(op.Add, (each.offset for each in corner)), op.vector([batch, channels, count]))
        values = op.GatherElements(pixels, op.shaped(offsets, [batch, channels, count]), axis=2)
        weighted = op.Mul(op.cast(values, wide), reduce(op.Mul, (each.weight for each in corner)))
        return op.Where(reduce(op.And, (each.is_inside for each in corner)), weighted, 0.0)

    total = reduce(op.Add, map(term, product(*map(taps_along, range(len(space))))))
    return op.reshape(op.cast(total, x.dtype), [batch, channels, *places])


def _position(op: Ops, coordinate: Value, length: Value, padding_mode: str, align_corners: int) -> Value:
    """In pixels, for a coordinate that runs from -1 to 1."""
    last = op.Sub(length, 1.0)
    if padding_mode == "reflection":
        turns = op.Round(op.Mul(op.Add(coordinate, 1.0), 0.25))
        coordinate = op.Sub(op.Abs(op.Sub(op.Add(coordinate, 1.0), op.Mul(turns, 4.0))), 1.0)
    scaled = op.Mul(op.Add(coordinate, 1.0), last if align_corners else length)
    position = op.Mul(scaled if align_corners else op.Sub(scaled, 1.0), 0.5)
    return position if padding_mode == "zeros" else op.Min(op.Max(position, 0.0), last)
