"""Operators that choose elements by their values. All but `TopK` wait for the device to learn their size."""

from __future__ import annotations

import numpy as np

from iree_fusion_ext.frontends.onnx.registry import Results, computes, keeps_types
from iree_fusion_ext.frontends.tensors import routines, sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import BOOL, INT64
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.heaps import MAX_POSITION, Heap, is_larger, order_of
from iree_fusion_ext.frontends.tensors.routines import Blank, Buffer, counting, fold, unraveled, when
from iree_fusion_ext.frontends.tensors.tensor import Constant, Place, Tensor, full, tabulate
from iree_fusion_ext.ir.expr import Expr, product


def _count_in(x: Tensor) -> Expr:
    return sizes.require_natural(x.item().size)


def true_positions(mask: Tensor) -> Tensor:
    """The row-major positions of the elements that are true."""
    if isinstance(mask, Constant):
        return Constant(np.flatnonzero(mask.array))
    flat = views.reshape(mask, [product(mask.shape)])
    # One spare element keeps the buffer from being empty, which some devices refuse.
    positions, count = routines.run(_compact, [], [flat], [Blank([flat.shape[0] + 1], INT64), Blank([], INT64)])
    return views.narrow(positions, 0, 0, _count_in(count))


def _compact(_: Place, mask: Buffer, positions: Buffer, count: Buffer) -> None:
    def step(position: Element, found: Element) -> list[Element]:
        positions[found] = position
        return [found + mask[position].cast(BOOL).cast(INT64)]

    [count[()]] = fold(mask.shape[0], step, Element.of(0))


def coordinates_of(positions: Tensor, shape: tuple[Expr, ...]) -> list[Tensor]:
    return [
        tabulate(positions.shape, lambda number, axis=axis: unraveled(positions[number], shape)[axis])
        for axis in range(len(shape))
    ]


@computes("NonZero")
def non_zero(x: Tensor) -> Tensor:
    mask = x.cast(BOOL)
    if isinstance(mask, Constant):
        return Constant(np.array(np.atleast_1d(mask.array).nonzero(), INT64))
    if 0 in x.shape:
        return full([x.rank, 0], 0, INT64)
    return views.stack(coordinates_of(true_positions(mask), x.shape or (1,)), 0)


@keeps_types("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (views.reshape(x, [product(x.shape)]), 0) if axis is None else (x, views.axis_in(axis, x.rank))
    used = views.narrow(condition, 0, 0, sizes.minimum(condition.shape[0], x.shape[axis]))
    return views.take(x, true_positions(used), axis)


@computes("TopK")
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Results:
    """The results are sorted even where they need not be."""
    count, rows = _count_in(k), views.move_axis(x, axis, -1)
    sizes.require_natural(rows.shape[-1] - count, "k is larger than the axis")
    sizes.require_natural(MAX_POSITION - rows.shape[-1], "the axis has 2^32 elements or more")

    def select(row: Place, keys: Buffer, scratch: Buffer, values: Buffer, positions: Buffer) -> None:
        """The heap holds the best so far, with the worst of them first. Most keys only meet that one."""
        kept, order = values.shape[-1], order_of(lambda at: keys[*row, at], keys.dtype, largest)
        heap = Heap(scratch, row, lambda first, second: order.precedes(second, first))
        with counting(0, kept) as position:
            scratch[*row, position] = order.item(position)
        heap.build(kept)
        with counting(kept, (Element.of(kept) > 0).where(Element.of(keys.shape[-1]), 0)) as position:
            item = order.item(position)
            with when(order.precedes(item, scratch[*row, 0])):
                heap.replace_first(item, kept)
        with counting(0, kept) as number:
            position, rank = order.position(heap.pop(kept - number)), kept - 1 - number
            values[*row, rank], positions[*row, rank] = keys[*row, position], position

    shape = [*rows.shape[:-1], count]
    blanks = [Blank(shape, INT64), Blank(shape, x.dtype), Blank(shape, INT64)]
    _, *results = routines.run(select, [0] if count == 0 else rows.shape[:-1], [rows], blanks)
    return tuple(views.move_axis(result, -1, axis) for result in results)


@computes("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> Results:
    x, axis = (views.reshape(x, [product(x.shape)]), 0) if axis is None else (x, views.axis_in(axis, x.rank))
    length = x.shape[axis]
    rows = views.reshape(views.move_axis(x, axis, 0), [length, product(views.replaced(x.shape, axis))])
    if 0 in rows.shape:
        count = sizes.minimum(length, 1)
        return (
            views.narrow(x, axis, 0, count),
            full([count], 0, INT64),
            full([length], 0, INT64),
            full([count], length, INT64),
        )

    def group(
        _: Place, rows: Buffer, scratch: Buffer, firsts: Buffer, groups: Buffer, counts: Buffer, total: Buffer
    ) -> None:
        [total[()]] = _number_in_sorted_order(rows, scratch, firsts, groups)
        if not sorted:
            _renumber_by_first_use(rows.shape[0], scratch, firsts, groups)
        with counting(0, rows.shape[0]) as position:
            counts[position] = 0
        with counting(0, rows.shape[0]) as position:
            counts[groups[position]] += 1

    blanks = [*[Blank([length], INT64)] * 4, Blank([], INT64)]
    _, firsts, groups, counts, total = routines.run(group, [], [rows], blanks)
    firsts, counts = (views.narrow(table, 0, 0, _count_in(total)) for table in (firsts, counts))
    return views.take(x, firsts, axis), firsts, groups, counts


def _number_in_sorted_order(rows: Buffer, scratch: Buffer, firsts: Buffer, groups: Buffer) -> list[Element]:
    """Gives equal rows one number, stores the first row that has each, and gives how many there are."""
    length, width = rows.shape

    def compared(first: Element, second: Element) -> tuple[Element, Element]:
        """Whether the first row is smaller, and whether the rows are equal."""

        def step(column: Element, sign: Element) -> list[Element]:
            a, b = rows[first, column], rows[second, column]
            return [sign.equals(0).where(is_larger(a, b).cast(INT64) - is_larger(b, a).cast(INT64), sign)]

        [sign] = fold(width, step, Element.of(0))
        return sign < 0, sign.equals(0)

    def precedes(first: Element, second: Element) -> Element:
        is_smaller, is_same = compared(first, second)
        return is_smaller | (is_same & (first < second))

    def take(rank: Element, count: Element, previous: Element) -> list[Element]:
        position = heap.pop(length - rank)
        is_new = rank.equals(0) | ~compared(previous, position)[1]
        with when(is_new):
            firsts[count] = position
        groups[position] = count + is_new.cast(INT64) - 1
        return [count + is_new.cast(INT64), position]

    heap = Heap(scratch, (), precedes)
    with counting(0, length) as position:
        scratch[position] = position
    heap.build(length)
    return fold(length, take, Element.of(0), Element.of(0))[:1]


def _renumber_by_first_use(length: Expr, numbers: Buffer, firsts: Buffer, groups: Buffer) -> None:
    def step(position: Element, count: Element) -> list[Element]:
        old = groups[position]
        is_new = numbers[old] < 0
        with when(is_new):
            numbers[old], firsts[count] = count, position
        groups[position] = numbers[old]
        return [count + is_new.cast(INT64)]

    with counting(0, length) as position:
        numbers[position] = -1
    fold(length, step, Element.of(0))
