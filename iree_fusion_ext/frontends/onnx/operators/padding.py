"""Pads in every mode, which crop where an amount is negative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from iree_fusion_ext.frontends.onnx.operands import chosen, given, integers, shape_in, sizes_in
from iree_fusion_ext.frontends.onnx.registry import keeps_types
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import BOOL
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.tensor import Listed, Tensor, full, tabulate
from iree_fusion_ext.ir.expr import Expr


def mirrored(position: Element, size: Expr, repeats_edge: bool = False) -> Element:
    """The position inside an axis that one outside it stands for, if the axis is reflected at its ends."""
    period = sizes.maximum(2 * size - 2 * (not repeats_edge), 1)
    turned = position % period
    return turned.minimum(period - repeats_edge - turned)


_SOURCES: dict[str, Callable[[Element, Expr], Element]] = {
    "edge": lambda position, size: position.clamp(0, size - 1),
    "reflect": mirrored,
    "wrap": lambda position, size: position % size,
}


@keeps_types("Pad")
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    amounts, padded = sizes_in(pads, "pads"), views.axes_in(integers(axes, "axes", range(x.rank)), x.rank)
    ends = dict(zip(padded, zip(amounts[: len(padded)], amounts[len(padded) :], strict=True), strict=True))
    before, after = ([ends.get(axis, (0, 0))[side] for axis in range(x.rank)] for side in (0, 1))
    if mode == "constant":
        return _with_constant(x, before, after, (given(value) or full([], 0, x.dtype)).cast(x.dtype))
    source = chosen(_SOURCES, mode, "mode")
    x, before, after = _cropped(x, before, after)
    for axis in range(x.rank):
        if before[axis] != 0 or after[axis] != 0:
            sizes.require_natural(x.shape[axis] - 1, "it pads an empty axis with its own elements")
            margin = partial(_margin, x := x.stored(), axis, source)
            x = views.concat([margin(before[axis] * -1, before[axis]), x, margin(x.shape[axis], after[axis])], axis)
    return x


def _margin(x: Tensor, axis: int, source: Callable[[Element, Expr], Element], start: Expr, length: Expr) -> Tensor:
    return tabulate(
        views.replaced(x.shape, axis, length),
        lambda *place: x[views.replaced(place, axis, source(place[axis] + start, x.shape[axis]))],
    )


def _cropped(x: Tensor, before: Sequence[Expr], after: Sequence[Expr]) -> tuple[Tensor, list[Expr], list[Expr]]:
    """`x` less what negative amounts take, and the amounts that are left to add."""
    starts, lengths, lows, highs = [], [], [], []
    for size, low, high in zip(x.shape, before, after, strict=True):
        whole = sizes.require_natural(low + size + high)
        starts.append(sizes.clamp(low * -1, 0, size))
        lengths.append(sizes.require_natural(sizes.clamp(size + high, starts[-1], size) - starts[-1]))
        lows.append(sizes.require_natural(sizes.clamp(low, 0, whole)))
        highs.append(sizes.require_natural(whole - lows[-1] - lengths[-1]))
    return views.window(x, starts, lengths), lows, highs


def _with_constant(x: Tensor, before: Sequence[Expr], after: Sequence[Expr], filler: Tensor) -> Tensor:
    x, before, after = _cropped(x, before, after)
    if (number := filler.item("value").constant) is not None and not (type(x) is Listed and x.rank == 1):
        return views.pad(x, before, after, number.item())
    if x.rank == 1:
        ends = [full([length], filler.item(), x.dtype) for length in (*before, *after)]
        return views.concat([ends[0], x, ends[1]], 0)
    is_inside = views.pad(full(x.shape, True, BOOL), before, after)
    return is_inside.where(views.pad(x, before, after), views.reshape(filler, []))


@keeps_types("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    wanted = dict(zip(views.axes_in(axes or range(x.rank), x.rank), shape_in(shape), strict=True))
    growths = [wanted.get(axis, size) - size for axis, size in enumerate(x.shape)]
    before = [(Element.of(growth) / 2).size for growth in growths]
    after = [growth - low for growth, low in zip(growths, before, strict=True)]
    return _with_constant(x, before, after, full([], 0, x.dtype))
