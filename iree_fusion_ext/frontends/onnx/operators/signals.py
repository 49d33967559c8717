"""Fourier transforms as matrix products, and the windows and filter banks that go with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import isqrt, pi

import numpy as np

from iree_fusion_ext.frontends.onnx.operands import added, dtype_of, integers, weights
from iree_fusion_ext.frontends.onnx.operators.convolutions import convolve
from iree_fusion_ext.frontends.onnx.registry import computes, keeps_types, this_node
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, FLOAT64
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.reductions import matmul
from iree_fusion_ext.frontends.tensors.tensor import Constant, Tensor, arange, is_small, numbers, tabulate
from iree_fusion_ext.ir.expr import Expr

Complex = Sequence[Tensor]
"""The real part, and the imaginary part if there is one."""
_MAX_DIRECT = 512
"""A longer transform is split into two shorter ones, if its length is known and has a factor."""
_MAX_CONSTANT = 1 << 24


def _size_in(x: Tensor, what: str) -> Expr:
    return sizes.require_natural(x.item(what).size)


def _roots(rows: Expr, columns: Expr, length: Expr, dtype: np.dtype, sign: int) -> Complex:
    """`exp(sign * 2 pi i * row * column / length)`."""
    if is_small([rows, columns], _MAX_CONSTANT) and isinstance(length, int):
        angles = np.outer(*map(np.arange, numbers([rows, columns]))) % length * (sign * 2 * pi / length)
        return [Constant(function(angles).astype(dtype)) for function in (np.cos, np.sin)]
    turns = tabulate([rows, columns], lambda row, column: (row * column % length).cast(dtype) / length)
    return [((turns - turns.math("roundeven")) * (sign * 2 * pi)).math(name).stored() for name in ("cos", "sin")]


def _times(x: Complex, y: Complex, product: Callable[[Tensor, Tensor], Tensor] = Tensor.__mul__) -> Complex:
    if len(x) == 1:
        return [product(x[0], part) for part in y]
    return [product(x[0], y[0]) - product(x[1], y[1]), product(x[0], y[1]) + product(x[1], y[0])]


def _transformed(x: Complex, count: Expr, sign: int) -> Complex:
    """The first `count` frequencies of the last axis."""
    (*batch, length), dtype = x[0].shape, x[0].dtype
    long = length if isinstance(length, int) and length > _MAX_DIRECT else 0
    inner = next((factor for factor in range(isqrt(long), 1, -1) if long % factor == 0), None)
    if inner is None:
        return _times(x, _roots(length, count, length, dtype, sign), matmul)
    outer = sizes.floordiv(length, inner)
    columns = [views.move_axis(views.reshape(part, [*batch, outer, inner]), -1, -2) for part in x]
    turned = _times(
        [part.settled() for part in _transformed(columns, outer, sign)], _roots(inner, outer, length, dtype, sign)
    )
    rows = _transformed([views.move_axis(part, -1, -2) for part in turned], inner, sign)
    return [views.narrow(views.reshape(views.move_axis(part, -1, -2), [*batch, length]), -1, 0, count) for part in rows]


def _parts(x: Tensor) -> Complex:
    expect(x.shape[-1] in (1, 2), "its last axis must have the size 1 or 2")
    return [views.row(x, -1, number) for number in range(1 + (x.shape[-1] == 2))]


def _resized(x: Tensor, length: Expr) -> Tensor:
    kept = sizes.minimum(x.shape[-1], length)
    return views.pad(views.narrow(x, -1, 0, kept), [], [sizes.require_natural(length - kept)])


@computes("DFT")
def fourier_transform(
    x: Tensor, dft_length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    [along] = views.axes_in(integers(axis, "axis", [1 if this_node().opset < 20 else -2]), x.rank)
    parts, given = [views.move_axis(part, along, -1) for part in _parts(x)], x.shape[along]
    length = _size_in(dft_length, "length") if dft_length else 2 * (given - 1) if inverse and onesided else given
    half = sizes.floordiv(length, 2) + 1
    if inverse and onesided:  # Each frequency but the first and the middle one stands for its conjugate too.
        is_single = arange(half).equals(0) | (arange(half) * 2).equals(length)
        parts = [_resized(part, half) * (2 - is_single.cast(x.dtype)) for part in parts]
    signal = [_resized(part, length) for part in parts]
    spectrum = _transformed(signal, half if onesided and not inverse else length, 1 if inverse else -1)
    results = [part / length for part in spectrum[: 2 - bool(onesided)]] if inverse else spectrum
    return views.stack([views.move_axis(part, -1, along) for part in results], -1)


@computes("STFT")
def short_time_transform(
    signal: Tensor, step: Tensor, window: Tensor | None = None, frame: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    """A convolution with the cosines and sines of each frequency."""
    parts = _parts(signal) if signal.rank == 3 else [signal]
    length = window.shape[0] if window else _size_in(frame, "frame_length") if frame else signal.shape[1]
    count = sizes.floordiv(length, 2) + 1 if onesided else length
    cos, sin = (table * window if window else table for table in _roots(count, length, length, signal.dtype, -1))
    bases = [views.stack(pair, 1) for pair in ([cos, sin], [-sin, cos])[: len(parts)]]
    filters = views.reshape(views.stack(bases, 2), [2 * count, len(parts), length])
    sums = convolve(views.stack(parts, 1), filters, strides=integers(step, "frame_step"))
    return views.reshape(views.transpose(sums, [0, 2, 1]), [sums.shape[0], sums.shape[2], count, 2])


def _cosine_sum(size: Tensor, periodic: int, output_datatype: int, *coefficients: float) -> Tensor:
    count, dtype = _size_in(size, "size"), dtype_of(output_datatype)
    positions = arange(count).cast(FLOAT64 if isinstance(count, int) or dtype == FLOAT64 else FLOAT32)
    angles = positions * (2 * pi) / (count if periodic else count - 1)
    return added(*((angles * order).math("cos") * factor for order, factor in enumerate(coefficients))).cast(dtype)


@keeps_types("HannWindow")
def hann_window(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_sum(size, periodic, output_datatype, 0.5, -0.5)


@keeps_types("HammingWindow")
def hamming_window(
    size: Tensor, *, periodic: int = 1, output_datatype: int = 1, alpha: float = 0.54, beta: float = 0.46
) -> Tensor:
    if this_node().opset < 29:
        alpha, beta = 25 / 46, 21 / 46
    return _cosine_sum(size, periodic, output_datatype, alpha, -beta)


@keeps_types("BlackmanWindow")
def blackman_window(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_sum(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@keeps_types("MelWeightMatrix")
def mel_weights(
    bands: Tensor, dft_length: Tensor, sample_rate: Tensor, lowest: Tensor, highest: Tensor, *, output_datatype: int = 1
) -> Tensor:
    """A triangle for each band, whose corners are at whole frequencies."""
    count, length, rate = (int(weights(x, "sizes").item()) for x in (bands, dft_length, sample_rate))
    low, high = (np.log1p(float(weights(x, "edges").item()) / 700) for x in (lowest, highest))
    corners = 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False)) * (length + 1) // rate
    at, (left, peak, right) = np.arange(length // 2 + 1)[:, None], (corners[n : n + count] for n in range(3))
    slopes = np.where(at < peak, (at - left) / np.maximum(peak - left, 1), (right - at) / np.maximum(right - peak, 1))
    return Constant(np.where(at == peak, 1, np.maximum(slopes, 0)).astype(dtype_of(output_datatype)))
