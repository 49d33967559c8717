"""Resizes and short-time Fourier transforms, as weighted sums of neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.ops import Ops, Size, Value, array_of, expect, rank, weights_of

_TAKEN_BY_IREE = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")


@dataclass(frozen=True)
class _Interpolation:
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0.0


@expands("Resize")
def resize(
    op: Ops,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    **attributes: str | float,
) -> Results:
    """IREE takes the plainest forms on images. The others go one axis at a time."""
    how = _Interpolation(**attributes)  # type: ignore[arg-type]
    is_plain = how.coordinate_transformation_mode in _TAKEN_BY_IREE and not (axes or how.antialias)
    if is_plain and how.mode != "cubic" and (how.mode == "nearest" or rank(x) == 4):
        return None
    expect(how.coordinate_transformation_mode != "tf_crop_and_resize", "it also crops")
    expect(keep_aspect_ratio_policy == "stretch", "it keeps the aspect ratio")
    expect(how.mode == "nearest" or x.dtype.is_floating_point(), "it interpolates integers")
    known, inferred = array_of(sizes or scales), op.node.outputs[0].shape
    for number, axis in enumerate(each % rank(x) for each in axes or range(rank(x))):
        old = op.size(x, axis)
        if sizes is not None:
            new = int(known[number]) if known is not None else op.slice(sizes, 0, number, number + 1)
            new = inferred[axis] if inferred is not None and isinstance(inferred[axis], int) else new
            if isinstance(new, int) and new == old:
                continue
            if isinstance(new, int) and isinstance(old, int):
                scale = _float(op, new / old)
            else:
                scale = op.Div(*_lengths(op, new, old))
        elif known is not None and known[number] == 1:
            continue
        else:
            scale = op.slice(scales, 0, number, number + 1)
            if known is not None and isinstance(old, int):
                new = int(old * known[number])
            else:
                new = op.cast(op.Mul(*_lengths(op, old), scale), DataType.INT64)
        x = _resampled(op, x, axis, new, scale, how)
    return x


def _float(op: Ops, number: float) -> Value:
    return op.constant(np.array([number], np.float32))


def _lengths(op: Ops, *sizes: Size) -> list[Value]:
    return [_float(op, each) if isinstance(each, int) else op.cast(each, DataType.FLOAT) for each in sizes]


def _sources(op: Ops, old: Size, new: Size, scale: Value, form: str) -> Value:
    """Where each result lies among the inputs."""
    at, (before, after) = op.cast(op.positions(new), DataType.FLOAT), _lengths(op, old, new)
    if form == "asymmetric":
        return op.Div(at, scale)
    if form == "align_corners":
        return op.Div(op.Mul(at, op.Sub(before, 1.0)), op.Max(op.Sub(after, 1.0), 1.0))
    centred = op.Sub(op.Div(op.Add(at, 0.5), scale), 0.5)
    if form == "half_pixel_symmetric":
        return op.Add(centred, op.Mul(op.Sub(before, op.Div(after, scale)), 0.5))
    return op.Mul(centred, op.Min(op.Sub(after, 1.0), 1.0)) if form == "pytorch_half_pixel" else centred


def _resampled(op: Ops, x: Value, axis: int, new: Size, scale: Value, how: _Interpolation) -> Value:
    old = op.size(x, axis)
    source, last = _sources(op, old, new, scale, how.coordinate_transformation_mode), op.Sub(*_lengths(op, old), 1.0)

    def taken(at: Value) -> Value:
        return op.Gather(x, op.cast(op.Max(op.Min(at, last), 0.0), DataType.INT64), axis=axis)

    if how.mode == "nearest":
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(how.nearest_mode, 0.0)
        rounded = op.Ceil if how.nearest_mode in ("ceil", "round_prefer_floor") else op.Floor
        return taken(rounded(op.Add(source, shift)))
    squeeze = min(1.0, float(weights_of(scale, "scale").item())) if how.antialias else 1.0
    reach = ceil((2 if how.mode == "cubic" else 1) / squeeze)
    taps = [op.Add(op.Floor(source), float(each)) for each in range(1 - reach, reach + 1)]
    weights = [_weight(op, op.Abs(op.Mul(op.Sub(each, source), squeeze)), how) for each in taps]
    if how.exclude_outside:
        inside = (op.And(op.GreaterOrEqual(each, 0.0), op.LessOrEqual(each, last)) for each in taps)
        weights = [op.Mul(each, op.cast(test, DataType.FLOAT)) for each, test in zip(weights, inside, strict=True)]
    if how.exclude_outside or how.antialias:
        total = op.added(*weights)
        weights = [op.Div(each, total) for each in weights]
    along = [op.cast(op.reshape(each, [new, *[1] * (rank(x) - axis - 1)]), x.dtype) for each in weights]
    return op.added(*(op.Mul(taken(at), weight) for at, weight in zip(taps, along, strict=True)))


def _weight(op: Ops, distance: Value, how: _Interpolation) -> Value:
    if how.mode == "linear":
        return op.Max(op.Sub(1.0, distance), 0.0)
    a, d = how.cubic_coeff_a, op.Min(distance, 2.0)
    near = op.Add(op.Mul(op.Mul(op.Sub(op.Mul(d, a + 2), a + 3), d), d), 1.0)
    far = op.Mul(op.Mul(op.Mul(op.Sub(d, 2.0), op.Sub(d, 2.0)), op.Sub(d, 1.0)), a)
    return op.Where(op.LessOrEqual(d, 1.0), near, far)


@expands("STFT")
def short_time_transform(
    op: Ops, signal: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    """A convolution with the cosines and sines of each frequency."""
    expect(rank(signal) == 2 or signal.shape[2] == 1, "its signal is complex")
    weights = np.ones(weights_of(length, "frame's length").item()) if window is None else weights_of(window, "window")
    basis = (np.fft.rfft if onesided else np.fft.fft)(np.diag(weights.astype(np.float64)), axis=0)
    filters = np.stack([basis.real, basis.imag], 1).reshape(-1, 1, len(weights)).astype(signal.dtype.numpy())
    batch, samples = op.size(signal, 0), op.size(signal, 1)
    parts = op.Conv(op.reshape(signal, [batch, 1, samples]), filters, strides=[weights_of(step, "step").item()])
    return op.reshape(op.Transpose(parts, perm=[0, 2, 1]), [batch, op.size(parts, 2), len(basis), 2])
