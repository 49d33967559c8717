"""Operations that only rearrange elements. Those of constants and of shapes are done at once, by NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate, pairwise
from typing import Any, Concatenate, ParamSpec

import numpy as np

from iree_fusion_ext.frontends.tensors import broadcasting, proofs, sizes
from iree_fusion_ext.frontends.tensors.dtypes import INT32, INT64
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.tensor import (
    MAX_FOLDED,
    Constant,
    Listed,
    Stored,
    Tensor,
    Widened,
    arranged,
    at_end_of,
    full,
    is_small,
    is_worth_folding,
    listed,
    numbers,
    stretched,
    tabulate,
)
from iree_fusion_ext.ir import build, build_linalg
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr, Index, permuted, product, total

P = ParamSpec("P")
_MAX_RANK = 16


def _view(function: Callable[Concatenate[Tensor, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Lets halves that are read as f32 be moved while they are still narrow."""

    @wraps(function)
    def narrow_first(x: Tensor, /, *arguments: P.args, **keywords: P.kwargs) -> Tensor:
        if isinstance(x, Widened):
            return function(x.narrow, *arguments, **keywords).cast(x.dtype)
        return function(x, *arguments, **keywords)

    return narrow_first


def axis_in(axis: int, rank: int) -> int:
    ensure(-rank <= axis < rank, f"it has the axis {axis}, on a tensor of rank {rank}")
    return axis % rank


def axes_in(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    ensure(len(set(found)) == len(found), "it names an axis twice")
    return found


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """A shape or a place with any number of items instead of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])


def _are_static(*groups: Sequence[Expr]) -> bool:
    return all(isinstance(size, int) for group in groups for size in group)


def _without_units(shape: Sequence[Expr]) -> list[Expr]:
    return [size for size in shape if size != 1]


@_view
def reshape(x: Tensor, shape: Sequence[Expr]) -> Tensor:
    """One size may be -1, and is then what the others leave."""
    shape = list(map(proofs.normal, shape))
    if -1 in shape:
        ensure(shape.count(-1) == 1, "its shape has more than one -1")
        rest = product(size for size in shape if size != -1)
        shape[shape.index(-1)] = sizes.floordiv(*sizes.cancelled(product(x.shape), rest))
    sizes.require_equal(*sizes.cancelled(product(x.shape), product(shape)), "the numbers of elements differ")
    old, new = x.shape, tuple(map(proofs.normal, shape))
    if old == new:
        return x
    if 0 in old or 0 in new:
        return full(new, 0, x.dtype)
    if isinstance(x, Listed) and _are_static(new):
        return x.with_array(x.array.reshape(numbers(new)))
    source = x.settled()
    if _without_units(old) != _without_units(new):
        return Stored(_reshaped(source.value, old, new), new, x.dtype)

    def element(*place: Element) -> Element:
        kept = iter(coordinate for coordinate, size in zip(place, new, strict=True) if size != 1)
        return source[[0 if size == 1 else next(kept) for size in old]]

    return tabulate(new, element, is_free_to_read=True, builder=lambda: _reshaped(source.value, old, new))


def _reshaped(value: Value, old: Index, new: Index) -> Value:
    """Collapses and expands the shortest runs of axes that hold the same elements."""
    before, after = _without_units(old), _without_units(new)

    def is_cut(i: int, j: int) -> bool:
        return product(before[:i]) == product(after[:j]) or product(before[i:]) == product(after[j:])

    cuts = [(0, 0)]
    for i in range(1, len(before)):
        cuts += [(i, j) for j in range(cuts[-1][1] + 1, len(after)) if is_cut(i, j)][:1]

    def groups(shape: Index, side: int) -> list[list[int]]:
        axes = [axis for axis, size in enumerate(shape) if size != 1]
        starts = [0, *(axes[cut[side]] for cut in cuts[1:]), len(shape)]
        return [list(range(*ends)) for ends in pairwise(starts)] if old and new else []

    return build.expand(build.collapse(value, groups(old, 0)), groups(new, 1), new)


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    axes = axes_in(axes, x.rank)
    for axis in axes:
        sizes.require_equal(x.shape[axis], 1, "a squeezed axis is not of size 1")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    rank, kept = x.rank + len(axes), iter(x.shape)
    added = axes_in(axes, rank)
    return reshape(x, [1 if axis in added else next(kept) for axis in range(rank)])


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """`x` with enough axes of size 1 after its own that it broadcasts from `axis` of a tensor of that rank."""
    return reshape(x, [*x.shape, *[1] * (rank - axis - x.rank)])


@_view
def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    ensure(sorted(order) == list(range(x.rank)), f"{list(order)} is no order of {x.rank} axes")
    shape = permuted(x.shape, order)
    if isinstance(x, Listed):
        return x.with_array(x.array.transpose(order))
    if list(order) == sorted(order) or 0 in shape:
        return reshape(x, shape)
    return Stored(build_linalg.transpose_op(x.value, order), shape, x.dtype)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != axis_in(source, x.rank)]
    order.insert(axis_in(destination, x.rank), source % x.rank)
    return transpose(x, order)


@_view
def broadcast_to(x: Tensor, shape: Sequence[Expr]) -> Tensor:
    ensure(x.rank <= len(shape), "an operand has too many axes to broadcast")
    for size, wanted in zip(reversed(x.shape), reversed(shape), strict=False):
        broadcasting.fitted_to(size, wanted)
    if x.shape == (shape := tuple(map(proofs.normal, shape))):
        return x
    if isinstance(x, Constant) and is_worth_folding(shape, x.dtype):
        return Constant(np.broadcast_to(x.array, numbers(shape)))
    source = stretched(x.settled(), shape)
    return tabulate(shape, lambda *place: at_end_of(place, source), is_free_to_read=True)


@_view
def window(x: Tensor, starts: Sequence[Expr], shape: Sequence[Expr], steps: Sequence[Expr] = ()) -> Tensor:
    """A part of `x`, which must lie inside it."""
    starts, shape, steps = (list(map(proofs.normal, group)) for group in (starts, shape, steps or [1] * x.rank))
    if 0 in shape:
        return full(shape, 0, x.dtype)
    if tuple(shape) == x.shape and not any(starts) and set(steps) <= {1}:
        return x
    if isinstance(x, Listed) and _are_static(starts, shape, steps):
        onward = x.array[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
        return x.with_array(onward[tuple(map(slice, shape))])
    if all(isinstance(step, int) and step > 0 for step in steps):
        return Stored(build.extract_slice(x.value, starts, shape, steps), shape, x.dtype)
    source = x.stored()
    return tabulate(
        shape, lambda *place: source[[at * step + start for at, start, step in zip(place, starts, steps, strict=True)]]
    )


def narrow(x: Tensor, axis: int, start: Expr, length: Expr) -> Tensor:
    axis = axis_in(axis, x.rank)
    sizes.require_natural(x.shape[axis] - start - length, "a position is past the end of a tensor")
    return window(x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, length))


def row(x: Tensor, axis: int, position: Expr) -> Tensor:
    """The part at one position of an axis, without that axis."""
    return squeeze(narrow(x, axis, position, 1), [axis])


def split(x: Tensor, axis: int, lengths: Sequence[Expr]) -> list[Tensor]:
    sizes.require_equal(x.shape[axis_in(axis, x.rank)], total(lengths), "the parts do not add up to the whole")
    starts = accumulate(lengths, initial=0)
    return [narrow(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(x.shape)]
    return window(x, starts, x.shape, [-1 if axis in axes else 1 for axis in range(x.rank)])


def updated(x: Tensor, axis: int, start: Expr, part: Tensor) -> Tensor:
    """`x` with `part` in it from `start` on, where it must fit."""
    value = build.insert_slice(part.value, x.value, replaced([0] * x.rank, axis, start), [1] * x.rank)
    return Stored(value, x.shape, x.dtype)


@_view
def pad(x: Tensor, before: Sequence[Expr], after: Sequence[Expr], filler: float = 0) -> Tensor:
    """The amounts are for the last axes, and are not negative."""
    before, after = ([*[0] * (x.rank - len(side)), *map(proofs.normal, side)] for side in (before, after))
    shape = [total(parts) for parts in zip(before, x.shape, after, strict=True)]
    if not any(before) and not any(after):
        return x
    if 0 in x.shape:
        return full(shape, filler, x.dtype)
    element = Element.of(filler, x.dtype)
    if isinstance(x, Constant) and _are_static(shape, before) and is_small(shape, MAX_FOLDED + 4 * x.array.size):
        padded = np.full(numbers(shape), element.constant, x.dtype)
        padded[tuple(slice(start, start + size) for start, size in zip(before, x.shape, strict=True))] = x.array
        return Constant(padded)
    return Stored(build.pad(x.value, before, after, element.node), shape, x.dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    # PyTorch lets an empty vector be joined with anything.
    parts = [part for part in parts if part.shape != (0,)] or parts[:1]
    first = parts[0]
    axis = axis_in(axis, first.rank)
    ensure(all((part.rank, part.dtype) == (first.rank, first.dtype) for part in parts), "its parts differ in type")
    halves = [part.narrow for part in parts if isinstance(part, Widened)]
    if len(halves) == len(parts) and len({half.dtype for half in halves}) == 1:
        return concat(halves, axis).cast(first.dtype)
    for part in parts[1:]:
        for a, b in zip(replaced(first.shape, axis), replaced(part.shape, axis), strict=True):
            sizes.require_equal(a, b)
    shape = replaced(first.shape, axis, total(part.shape[axis] for part in parts))
    parts = [part for part in parts if part.shape[axis] != 0]
    if len(parts) < 2 or 0 in shape:
        return parts[0] if len(parts) == 1 else full(shape, 0, first.dtype)
    return _joined(parts, axis, shape)


def _joined(parts: Sequence[Tensor], axis: int, shape: Index) -> Tensor:
    """Of several parts, none of which is empty."""
    first = parts[0]
    if len(arrays := [part.array for part in parts if isinstance(part, Constant)]) == len(parts):
        return Constant(np.concatenate(arrays, axis))
    # In a shape, the sizes that the host knows stay known beside any that come from the device.
    is_shape = first.dtype in (INT32, INT64) and first.rank == 1 and is_small(shape, _MAX_RANK)
    are_listed = [isinstance(part, Listed) for part in parts]
    if is_small(shape) and (all(are_listed) or (is_shape and any(are_listed))):
        arrays = [arranged(part.elements(), part.shape) for part in parts]
        return listed(np.concatenate(arrays, axis), first.dtype)
    return Stored(build.concat([part.value for part in parts], axis), shape, first.dtype)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


@_view
def take(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """The parts of `x` at positions that are not negative. One outside the axis fails the call."""
    shape = replaced(x.shape, axis, *positions.shape)
    if isinstance(positions, Constant) and positions.array.size:
        problem = "a position is outside a tensor"
        ensure(positions.array.min() >= 0, problem)
        sizes.require_natural(x.shape[axis] - 1 - int(positions.array.max()), problem)
        if isinstance(x, Constant) and is_small(shape, max(MAX_FOLDED, x.array.size)):
            return Constant(np.asarray(x.array.take(positions.array, axis)))
    if isinstance(positions, Listed) and positions.array.size == 1 and (only := positions.item()).is_on_host:
        return reshape(narrow(x, axis, sizes.require_natural(only.size), 1), shape)
    table, end = x.stored(), axis + positions.rank
    return tabulate(shape, lambda *place: table[(*place[:axis], positions[place[axis:end]], *place[end:])])
