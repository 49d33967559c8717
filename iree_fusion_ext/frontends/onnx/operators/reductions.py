"""Reductions, running totals and the softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import inf

from iree_fusion_ext.frontends.onnx.operands import integers
from iree_fusion_ext.frontends.onnx.registry import computes, this_node
from iree_fusion_ext.frontends.tensors import reductions, routines, views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT64, INT32, INT64, is_float
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.reductions import accumulate, reduced
from iree_fusion_ext.frontends.tensors.routines import Blank, Buffer
from iree_fusion_ext.frontends.tensors.tensor import Listed, Place, Tensor, arange, is_small
from iree_fusion_ext.ir.expr import product

Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def _in_floats(reduction: Reduction) -> Reduction:
    return lambda x, axes: reduction(x if is_float(x.dtype) else x.cast(FLOAT64), axes).cast(x.dtype)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    largest = reduced("max", x, axes)
    shift = (abs(largest) < inf).where(largest, 0).settled()
    return reduced("add", (x - shift).math("exp"), axes).math("log") + shift


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    is_narrow = not is_float(x.dtype) and x.dtype.itemsize < 8
    return reductions.mean(x.cast(INT64) if is_narrow else x, axes).cast(x.dtype)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes: reduced("add", abs(x), axes),
    "ReduceL2": _in_floats(lambda x, axes: reduced("add", x * x, axes).math("sqrt")),
    "ReduceLogSum": _in_floats(lambda x, axes: reduced("add", x, axes).math("log")),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": partial(reduced, "max"),
    "ReduceMean": _mean,
    "ReduceMin": partial(reduced, "min"),
    "ReduceProd": partial(reduced, "mul"),
    "ReduceSum": partial(reduced, "add"),
    "ReduceSumSquare": lambda x, axes: reduced("add", x * x, axes),
}


@computes(*_REDUCTIONS)
def reduce(x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
    chosen = integers(axes, "axes") or range(0 if noop_with_empty_axes else x.rank)
    chosen = sorted({views.axis_in(axis, x.rank) for axis in chosen})
    result = _REDUCTIONS[this_node().op_type](x, chosen)
    return result if keepdims else views.squeeze(result, chosen)


def position_of_extreme(x: Tensor, axis: int, combiner: str, is_last: object = False) -> Tensor:
    """The axis is kept. A NaN counts as the extreme."""
    x, axis = x.settled(), views.axis_in(axis, x.rank)
    is_extreme = x.equals(reduced(combiner, x, [axis])) | x.is_nan()
    # Twice as many positions of 32 bits fit in a vector.
    word = INT32 if is_small([x.shape[axis]], 2**31 - 1) else INT64
    positions = views.along(arange(x.shape[axis]).cast(word), axis, x.rank)
    if is_last:
        return reduced("max", is_extreme.where(positions, 0), [axis]).cast(INT64)
    return reduced("min", is_extreme.where(positions, x.shape[axis] - 1), [axis]).cast(INT64)


@computes("ArgMax", "ArgMin")
def arg_extreme(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    result = position_of_extreme(x, axis, this_node().op_type.removeprefix("Arg").lower(), select_last_index)
    return result if keepdims else views.squeeze(result, [axis])


def _softmax_axes(x: Tensor, axis: int | None) -> Sequence[int]:
    """Before operator set 13, the axes from `axis` on are taken as one."""
    if this_node().opset < 13:
        return range(views.axis_in(1 if axis is None else axis, x.rank), x.rank)
    return [views.axis_in(-1 if axis is None else axis, x.rank)]


@computes("Softmax")
def softmax(x: Tensor, *, axis: int | None = None) -> Tensor:
    return reductions.softmax(x, _softmax_axes(x, axis))


@computes("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None) -> Tensor:
    return reductions.log_softmax(x, _softmax_axes(x, axis))


@computes("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None) -> Tensor:
    axes = _softmax_axes(x, axis)
    rows = views.reshape(x, [*x.shape[: axes[0]], product(x.shape[axis] for axis in axes), *x.shape[axes[-1] + 1 :]])
    positions = views.along(arange(rows.shape[axes[0]]), axes[0], rows.rank)
    return views.reshape(position_of_extreme(rows, axes[0], "max").equals(positions).cast(x.dtype), x.shape)


@computes("CumSum", "CumProd")
def running_total(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    [along] = views.axes_in(integers(axis, "axis"), x.rank)
    combiner, identity = ("add", 0) if this_node().op_type == "CumSum" else ("mul", 1)

    def scan(place: Place, terms: Buffer, totals: Buffer) -> None:
        def step(number: Element, held: Element) -> list[Element]:
            at = (*place[:along], terms.shape[along] - 1 - number if reverse else number, *place[along:])
            total = held.apply(combiner, held, terms[at])
            totals[at] = held if exclusive else total
            return [total]

        routines.fold(terms.shape[along], step, Element.of(identity, x.dtype))

    def term(place: Place, step: Place) -> Element:
        distance = step[0] - place[along] if reverse else place[along] - step[0]
        return (distance >= exclusive).where(x[views.replaced(place, along, *step)], identity)

    if 0 in x.shape or (isinstance(x, Listed) and is_small([*x.shape, x.shape[along]])):
        return accumulate(combiner, x.shape, [x.shape[along]], term)
    return routines.run(scan, views.replaced(x.shape, along), [x], [Blank(x.shape, x.dtype)])[0]
