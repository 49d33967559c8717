"""Transposed convolutions, pads that crop, and poolings that round their size up."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np
from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.ops import END, Ops, Size, Value, array_of, rank, static_size


def _padded(op: Ops, x: Value, before: Sequence[int], after: Sequence[int], filler: float = 0.0) -> Value:
    """Along the last axes."""
    pads = np.array([[0, 0]] * (rank(x) - len(before)) + list(zip(before, after, strict=True)))
    if not pads.any():
        return x
    array = array_of(x)
    return (
        op.Pad(x, pads.T.ravel(), filler) if array is None else op.constant(np.pad(array, pads, constant_values=filler))
    )


def _cropped(op: Ops, x: Value, before: Sequence[int], after: Sequence[int], axes: Sequence[int]) -> Value:
    is_whole = not any(before) and not any(after)
    return x if is_whole else op.Slice(x, list(before), [-each or END for each in after], list(axes))


@expands("Pad")
def pad(
    op: Ops,
    x: Value,
    pads: Value | None = None,
    filler: Value | None = None,
    axes: Value | None = None,
    **attributes: Any,
) -> Results:
    amounts, chosen = array_of(pads), np.arange(rank(x)) if axes is None else array_of(axes)
    if amounts is None or chosen is None or amounts.min(initial=0) >= 0:
        return None
    before, after = np.maximum(-amounts, 0).reshape(2, -1).tolist()
    cropped = _cropped(op, x, before, after, chosen.tolist())
    return op.Pad(cropped, np.maximum(amounts, 0), filler, axes, **attributes) if amounts.max() > 0 else cropped


@expands("ConvTranspose")
def conv_transpose(
    op: Ops,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Value:
    """A plain convolution with a feature for each position between two inputs. IREE would multiply inserted zeros."""
    count = rank(x) - 2
    steps, extra = np.array(strides or [1] * count), np.array(output_padding or [0] * count)
    w = _dilated(op, w, dilations)
    channels, features, *window = (static_size(w, axis, "filter's shape") for axis in range(rank(w)))
    reach = window + extra
    before, after = np.reshape(pads or [0] * 2 * count, (2, count))
    if output_shape or auto_pad.startswith("SAME"):
        total = reach - steps
        if output_shape:
            total += steps * [static_size(x, 2 + axis, "input's size") for axis in range(count)] - output_shape[-count:]
        before = np.maximum(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0) * (total > 0)
        after = total - before
    taps = -(-(reach + np.maximum(-after, 0)) // steps)
    after = after + taps * steps - reach
    # Whole steps are left out by padding less.
    skipped = [np.minimum(each // steps, taps - 1) for each in (before, after)]

    split = [size for pair in zip(taps.tolist(), steps.tolist(), strict=True) for size in pair]
    w = op.reshape(_padded(op, w, [0] * count, taps * steps - window), [group, channels // group, features, *split])
    w = op.transpose(w, 0, *range(4, 3 + 2 * count, 2), 2, 1, *range(3, 3 + 2 * count, 2))
    phases = prod(steps.tolist())
    w = _flipped(op, op.reshape(w, [group * phases * features, channels // group, *taps.tolist()]))
    y = op.Conv(x, w, group=group, pads=np.concatenate([taps - 1 - each for each in skipped]).tolist())

    batch, _, *sizes = op.sizes(y)
    y = op.reshape(y, [batch, group, *steps.tolist(), features, *sizes])
    y = op.Transpose(y, perm=[0, 1, 2 + count, *(each for a in range(count) for each in (3 + count + a, 2 + a))])
    longer: list[Size] = [op.times(*pair) for pair in zip(sizes, steps.tolist(), strict=True)]
    y = op.reshape(y, [batch, group * features, *longer])
    y = _cropped(
        op, y, (before - skipped[0] * steps).tolist(), (after - skipped[1] * steps).tolist(), range(2, rank(x))
    )
    return op.added(y, bias and op.reshape(bias, [group * features, *[1] * count]))


def _dilated(op: Ops, w: Value, dilations: Sequence[int]) -> Value:
    for axis, gap in enumerate(dilations, 2):
        if gap > 1:
            outer, size, inner = w.shape[:axis], w.shape[axis], w.shape[axis + 1 :]
            zeros = [0] * (1 + len(inner))
            spread = _padded(op, op.reshape(w, [*outer, size, 1, *inner]), zeros, [gap - 1, *zeros[1:]])
            w = op.slice(op.reshape(spread, [*outer, size * gap, *inner]), axis, 0, (size - 1) * gap + 1)
    return w


def _flipped(op: Ops, w: Value) -> Value:
    axes = range(2, rank(w))
    if (array := array_of(w)) is not None:
        return op.constant(np.flip(array, tuple(axes)))
    for axis in axes:
        w = op.Gather(w, list(reversed(range(w.shape[axis]))), axis=axis)
    return w


def _rounding_pads(
    window: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[int]
) -> tuple[Any, Any, Any]:
    """The pads, and those at the end that round the size up. No window may start in them."""
    before, after = np.reshape(pads or [0] * 2 * len(window), (2, -1))
    return before, after, np.minimum(after + (strides or 1) - 1, (np.array(window) - 1) * (dilations or 1))


@expands("MaxPool")
def max_pool(op: Ops, x: Value, *, ceil_mode: int = 0, pads: Sequence[int] = (), **others: Any) -> Results:
    if x.dtype == DataType.UINT8:  # IREE would compare them as signed. `narrow-products` goes back to bytes.
        one, shape = np.ones((), np.float32), op.node.outputs[0].shape
        results = [op.value(each, shape) for each in (DataType.FLOAT, DataType.INT64)[: len(op.node.outputs)]]
        attributes = {"ceil_mode": ceil_mode, "pads": pads or None, **others}
        pooled, *places = op.make("MaxPool", [op.DequantizeLinear(x, one)], attributes, results)
        return [op.QuantizeLinear(pooled, one), *places]
    if not ceil_mode or not any(pads) or len(op.node.outputs) > 1:
        return None
    before, _, overhang = _rounding_pads(
        others["kernel_shape"], others.get("strides", ()), others.get("dilations", ()), pads
    )
    lowest = x.dtype.min if x.dtype.is_integer() else -inf
    return op.MaxPool(_padded(op, x, before, overhang, float(lowest)), **others)


@expands("AveragePool")
def average_pool(
    op: Ops,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Results:
    """With `ceil_mode` a last window may hang over the padding. IREE counts what hangs over, and ONNX does not."""
    if not ceil_mode or auto_pad != "NOTSET":
        return None
    count = len(kernel_shape)
    before, after, overhang = _rounding_pads(kernel_shape, strides, dilations, pads)
    ones = op.full([1, 1, *op.sizes(x)[2:]], 1, x.dtype)
    ones = _padded(op, ones, before, np.minimum(after, overhang), float(count_include_pad))
    attributes = {"kernel_shape": kernel_shape, "strides": strides or None, "dilations": dilations or None}
    padded = _padded(op, x, before, overhang), _padded(op, ones, [0] * count, np.maximum(overhang - after, 0))
    return op.Div(*(op.AveragePool(each, count_include_pad=1, **attributes) for each in padded))
