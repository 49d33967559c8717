"""Stores at computed positions. They happen in order, so of two at one position the later wins."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from iree_fusion_ext.frontends.onnx.operands import one_of, shape_in, static
from iree_fusion_ext.frontends.onnx.operators.gathers import all_wrapped
from iree_fusion_ext.frontends.onnx.registry import computes, keeps_types
from iree_fusion_ext.frontends.tensors import routines, sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import BOOL, INT64, is_float
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.reductions import require_all
from iree_fusion_ext.frontends.tensors.routines import Blank, Buffer, counting, when
from iree_fusion_ext.frontends.tensors.tensor import Constant, Listed, Place, Tensor, arange, full, is_small, tabulate
from iree_fusion_ext.ir.expr import product

_ON_BOOLEANS = {"add": "max", "mul": "min"}
_MAX_ON_HOST = 16


def scattered(x: Tensor, coordinates: Sequence[Tensor], updates: Tensor, reduction: str = "none") -> Tensor:
    """`x[coordinates] = updates`, as in NumPy. The coordinates are for the first axes of `x`, and are not negative."""
    if reduction == "mean":
        return _mean(x, coordinates, updates)
    one_of(reduction, "reduction", "none", "add", "mul", "max", "min")
    reduction = _ON_BOOLEANS.get(reduction, reduction) if x.dtype == BOOL else reduction
    outer, inner = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    places = updates.shape[: updates.rank - len(inner)]
    ensure(updates.dtype == x.dtype and updates.rank >= len(inner), "its updates differ from its data in type")
    for a, b in zip(updates.shape[len(places) :], inner, strict=True):
        sizes.require_equal(a, b)
    rows, is_inside = full([], 0, INT64), full([], True, BOOL)
    for coordinate, size in zip(coordinates, outer, strict=True):
        rows, is_inside = rows * size + coordinate, is_inside & (coordinate >= 0) & (coordinate < size)
    require_all(views.broadcast_to(is_inside, places), "a position is outside a tensor")
    targets = views.reshape(views.broadcast_to(rows, places), [product(places)])
    table, values = (views.reshape(y, [product(lead), product(inner)]) for y, lead in ((x, outer), (updates, places)))
    return x if 0 in (*x.shape, *places) else views.reshape(_into_rows(table, targets, values, reduction), x.shape)


def _into_rows(table: Tensor, targets: Tensor, values: Tensor, reduction: str) -> Tensor:
    def combine(old: Element, new: Element) -> Element:
        return new if reduction == "none" else old.apply(reduction, old, new)

    def scatter(_: Place, old: Buffer, targets: Buffer, values: Buffer, table: Buffer) -> None:
        with counting(0, table.shape[0]) as row, counting(0, table.shape[1]) as column:
            table[row, column] = old[row, column]
        with counting(0, targets.shape[0]) as number:
            row = targets[number]
            with when((row >= 0) & (row < table.shape[0])), counting(0, table.shape[1]) as column:
                table[row, column] = combine(table[row, column], values[number, column])

    def on_host(row: Element, column: Element) -> Element:
        def step(held: Element, number: int) -> Element:
            return targets[number].equals(row).where(combine(held, values[number, column]), held)

        return reduce(step, range(static(targets.shape[0], "length")), table[row, column])

    if (
        isinstance(table, Constant)
        and isinstance(targets, Constant)
        and isinstance(values, Constant)
        and reduction == "none"
    ):
        array = table.array.copy()
        array[targets.array] = values.array
        return Constant(array)
    if all(isinstance(y, Listed) and is_small(y.shape, _MAX_ON_HOST) for y in (table, targets, values)):
        return tabulate(table.shape, on_host)
    return routines.run(scatter, [], [table, targets, values], [Blank(table.shape, table.dtype)])[0]


def _positions_along(axis: int, like: Tensor) -> Tensor:
    return views.along(arange(like.shape[axis]), axis, like.rank)


@computes("Scatter", "ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    axis = views.axis_in(axis, x.rank)
    for a, b in zip(indices.shape, updates.shape, strict=True):
        sizes.require_equal(a, b)
    others = [_positions_along(other, updates) for other in range(x.rank)]
    coordinates = views.replaced(others, axis, all_wrapped(indices, x.shape[axis]).settled())
    return scattered(x, coordinates, updates, reduction)


def _mean(x: Tensor, coordinates: Sequence[Tensor], updates: Tensor) -> Tensor:
    wide = x.dtype if is_float(x.dtype) or x.dtype.itemsize == 8 else INT64
    totals = scattered(x.cast(wide), coordinates, updates.cast(wide), "add")
    counts = scattered(full(x.shape, 1, wide), coordinates, full(updates.shape, 1, wide), "add")
    return (totals / counts if is_float(wide) else totals // counts).cast(x.dtype)


@computes("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    axes = range(static(indices.shape[-1], "number of coordinates"))
    for a, b in zip(indices.shape[:-1], updates.shape, strict=False):
        sizes.require_equal(a, b)
    coordinates = [all_wrapped(views.row(indices, -1, axis), x.shape[axis]) for axis in axes]
    return scattered(x, coordinates, updates, reduction)


@keeps_types("TensorScatter")
def append_to_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = views.axis_in(axis, cache.rank)
    *others, rows = (
        views.along(arange(size), number, axis + 1) for number, size in enumerate(update.shape[: axis + 1])
    )
    rows = rows + views.along(starts, 0, axis + 1) if starts else rows
    is_circular = one_of(mode, "mode", "linear", "circular") == "circular"
    return scattered(cache, [*others, rows % cache.shape[axis] if is_circular else rows], update)


@keeps_types("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Tensor:
    count = x.rank - 2
    strides, pads = strides or [1] * count, pads or [0] * 2 * count
    space = (
        (size - 1) * strides[axis] + kernel_shape[axis] - sum(pads[axis::count])
        for axis, size in enumerate(x.shape[2:])
    )
    shape = shape_in(output_shape) if output_shape else [*x.shape[:2], *map(sizes.require_natural, space)]
    return views.reshape(scattered(full([product(shape)], 0, x.dtype), [indices], x), shape)
