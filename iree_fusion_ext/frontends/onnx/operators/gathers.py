"""Look-ups. A position outside its axis fails the call."""

from __future__ import annotations

from iree_fusion_ext.frontends.onnx.operands import static
from iree_fusion_ext.frontends.onnx.registry import keeps_types
from iree_fusion_ext.frontends.tensors import broadcasting, sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import INT64
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.tensor import Constant, Tensor, elementwise, stretched, tabulate
from iree_fusion_ext.ir.expr import Expr


def wrapped(position: Element, size: Expr) -> Element:
    """A negative position counts from the end."""
    position = position.cast(INT64)
    return (position < 0).where(position + size, position)


def all_wrapped(positions: Tensor, size: Expr) -> Tensor:
    if isinstance(positions, Constant) and positions.array.min(initial=0) >= 0:
        return positions.cast(INT64)
    return elementwise(wrapped, positions, size)


@keeps_types("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = views.axis_in(axis, x.rank)
    return views.take(x, all_wrapped(indices, x.shape[axis]), axis)


@keeps_types("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    ensure(x.rank == indices.rank, "its indices differ from its data in rank")
    axis, table = views.axis_in(axis, x.rank), x.stored()
    return tabulate(
        indices.shape, lambda *place: table[views.replaced(place, axis, wrapped(indices[place], x.shape[axis]))]
    )


@keeps_types("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    depth, outer, table = static(indices.shape[-1], "number of coordinates"), indices.rank - 1, x.stored()
    for size, wanted in zip(x.shape[:batch_dims], indices.shape, strict=False):
        broadcasting.fitted_to(size, wanted)
    table = stretched(table, [*indices.shape[:batch_dims], *x.shape[batch_dims:]])
    coordinates = [views.row(indices, -1, number) for number in range(depth)]

    def element(*place: Element) -> Element:
        batch = (0 if size == 1 else at for at, size in zip(place[:batch_dims], table.shape, strict=False))
        found = (wrapped(at[place[:outer]], size) for at, size in zip(coordinates, x.shape[batch_dims:], strict=False))
        return table[(*batch, *found, *place[outer:])]

    return tabulate([*indices.shape[:-1], *x.shape[batch_dims + depth :]], element)


@keeps_types("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    sizes.require_equal(lengths.shape[0], x.shape[batch_axis])
    table = x.stored()

    def element(*place: Element) -> Element:
        time, length = place[time_axis], lengths[place[batch_axis]]
        return table[views.replaced(place, time_axis, (time < length).where(length - 1 - time, time))]

    return tabulate(x.shape, element)
