"""`Resize`, one axis at a time. Coordinates are computed in f32 and in ONNX Runtime's order, which decides ties."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

from iree_fusion_ext.frontends.onnx.operands import added, chosen, given, one_of, shape_in
from iree_fusion_ext.frontends.onnx.registry import computes, this_node
from iree_fusion_ext.frontends.tensors import proofs, sizes, views
from iree_fusion_ext.frontends.tensors.arithmetic import Arithmetic
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, INT64, is_float, limits_of
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import Invalid
from iree_fusion_ext.frontends.tensors.reductions import accumulate, reduced
from iree_fusion_ext.frontends.tensors.tensor import Tensor, arange, listed, tabulate
from iree_fusion_ext.ir.expr import Expr, divided

A = TypeVar("A", bound=Arithmetic)
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": lambda x: x.math("floor"),
    "ceil": lambda x: x.math("ceil"),
    "round_prefer_floor": lambda x: (x - 0.5).math("ceil"),
    "round_prefer_ceil": lambda x: (x - x.math("floor") < 0.5).where(x.math("floor"), x.math("ceil")),
}
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_TRANSFORMS = (*_CENTRED, "asymmetric", "align_corners", "tf_half_pixel_for_nn", "tf_crop_and_resize")


def _real(size: Expr) -> Element:
    return Element.of(size, FLOAT32)


@dataclass(frozen=True)
class _Axis:
    number: int
    old: Expr
    new: Expr
    scale: Element
    region: Sequence[Element] = ()

    @property
    def factor(self) -> int | None:
        """The scale, if it is a whole number."""
        factor = divided(self.new, self.old)
        return factor if isinstance(factor, int) and factor and self.scale.constant == factor else None

    def sources(self, transform: str) -> Tensor:
        """Where each result lies among the inputs."""
        at, scale = arange(self.new).cast(FLOAT32), listed(self.scale, FLOAT32)
        old, new = (listed(_real(size), FLOAT32) for size in (self.old, self.new))
        match transform:
            case "asymmetric":
                return at / scale
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / scale
            case "align_corners":
                return at * (old - 1) / (new - 1).maximum(1)
            case "tf_crop_and_resize":
                start, end = (listed(limit, FLOAT32) for limit in self.region)
                spread = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1).maximum(1)
                return (new > 1).where(spread, (start + end) * 0.5 * (old - 1))
            case "half_pixel_symmetric":
                return old * 0.5 * (1 - new / (scale * old)) + (at + 0.5) / scale - 0.5
        centred = (at + 0.5) / scale - 0.5
        return centred if transform == "half_pixel" else (new > 1).where(centred, 0)


@computes("Resize", "Upsample")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    transform = one_of(coordinate_transformation_mode, "coordinate_transformation_mode", *_TRANSFORMS)
    if this_node().opset < 11:  # The scales came second, and there was no choice of coordinates.
        scales, transform, nearest_mode = scales or roi, "asymmetric", ""
    crops = transform == "tf_crop_and_resize"
    resized = _axes(
        x, views.axes_in(axes or range(x.rank), x.rank), given(scales), given(sizes), keep_aspect_ratio_policy
    )
    if crops:
        limits = (given(roi) or listed([0] * len(resized) + [1] * len(resized))).cast(FLOAT32).elements("roi")
        resized = [replace(axis, region=limits[n :: len(resized)]) for n, axis in enumerate(resized)]
    resized = [
        axis for axis in resized if axis.factor != 1 or [limit.constant for limit in axis.region] not in ([], [0, 1])
    ]

    if one_of(mode, "mode", "nearest", "linear", "cubic") == "nearest":
        result = _nearest(x, resized, transform, nearest_mode)
    else:
        kernel = _Kernel(cubic_coeff_a if mode == "cubic" else None, exclude_outside, antialias)
        result = x if is_float(x.dtype) else x.cast(FLOAT32)
        # The last axis needs gathers, so it goes first while the tensor is small.
        for axis in reversed(resized):
            result = kernel.resampled(result.stored(), axis, axis.sources(transform))
        if not is_float(x.dtype):
            whole = result.math("roundeven") if antialias or mode == "cubic" else result
            result = whole.clamp(*limits_of(x.dtype)).cast(x.dtype)
    for axis in resized if crops else ():
        source = views.along(axis.sources(transform), axis.number, x.rank)
        result = ((source < 0) | (source > axis.old - 1)).where(extrapolation_value, result)
    return result


def _axes(x: Tensor, numbers: Sequence[int], scales: Tensor | None, shape: Tensor | None, policy: str) -> list[_Axis]:
    olds = [x.shape[number] for number in numbers]
    if shape is not None:
        news = shape_in(shape, "sizes")
        factors = list(map(_ratio, news, olds))
        if one_of(policy, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller") != "stretch":
            factors = [reduce(Element.minimum if policy == "not_larger" else Element.maximum, factors)] * len(olds)
            news = [sizes.require_natural((factors[0] * _real(old) + 0.5).size) for old in olds]
    elif scales is not None:
        factors = scales.cast(FLOAT32).elements("scales")
        news = list(map(_scaled, olds, factors))
    else:
        raise Invalid("it has neither scales nor sizes")
    return [_Axis(*fields) for fields in zip(numbers, olds, news, factors, strict=True)]


def _ratio(new: Expr, old: Expr) -> Element:
    factor = 1 if proofs.is_equal(new, old) else divided(new, old)
    return _real(factor) if isinstance(factor, int) else _real(new) / _real(old)


def _scaled(size: Expr, scale: Element) -> Expr:
    if scale.constant is not None:
        numerator, denominator = float(scale.constant).as_integer_ratio()
        if denominator <= 64:  # The product is then exact in f32.
            return sizes.require_natural(sizes.floordiv(size * numerator, denominator))
    return sizes.require_natural((_real(size) * scale).size)


def _nearest(x: Tensor, axes: Sequence[_Axis], transform: str, rounding: str) -> Tensor:
    """Where each pixel is only repeated, that is a broadcast."""
    repeats = rounding in ("floor", "") if transform == "asymmetric" else transform in _CENTRED and "prefer" in rounding
    factors = {axis.number: axis.factor for axis in axes if repeats and axis.factor}

    def positions(axis: _Axis) -> Tensor:
        source = axis.sources(transform)
        if rounding:
            rounded = chosen(_ROUNDINGS, rounding, "nearest_mode")(source)
        else:
            rounded = (listed(axis.scale, FLOAT32) < 1).where(source.math("ceil"), source.math("floor"))
        return rounded.cast(INT64).clamp(0, axis.old - 1)

    if tables := {axis.number: positions(axis) for axis in axes if axis.number not in factors}:
        source = x.stored()
        shape = [tables[axis].shape[0] if axis in tables else size for axis, size in enumerate(x.shape)]
        x = tabulate(shape, lambda *place: source[[tables[n][at] if n in tables else at for n, at in enumerate(place)]])
    groups = [[size, factors[axis]] if axis in factors else [size] for axis, size in enumerate(x.shape)]
    spread = views.reshape(x, [size for first, *rest in groups for size in (first, *[1] * len(rest))])
    repeated = views.broadcast_to(spread, [size for group in groups for size in group])
    return views.reshape(repeated, [size * factors.get(axis, 1) for axis, size in enumerate(x.shape)])


def cubic_weight(distance: A, a: float) -> A:
    d = distance.minimum(2)
    return (d <= 1).where((d * (a + 2) - (a + 3)) * d * d + 1, (d - 2) * (d - 2) * (d - 1) * a)


@dataclass(frozen=True)
class _Kernel:
    cubic: float | None
    excludes_outside: int
    antialias: int

    def weight(self, distance: Tensor) -> Tensor:
        return (1 - distance).maximum(0) if self.cubic is None else cubic_weight(distance, self.cubic)

    def resampled(self, x: Tensor, axis: _Axis, source: Tensor) -> Tensor:
        reach = 1 if self.cubic is None else 2
        if self.antialias:
            return self._filtered(x, axis, source.settled(), reach)
        taps = [source.math("floor") + offset for offset in range(1 - reach, reach + 1)]
        weights = [self._inside(self.weight(abs(tap - source)), tap, axis) for tap in taps]
        weights = [weight / added(*weights) for weight in weights] if self.excludes_outside else weights
        positions = [tap.cast(INT64).clamp(0, axis.old - 1) for tap in taps]

        def element(*place: Element) -> Any:
            at = place[axis.number]
            terms = (
                x[views.replaced(place, axis.number, position[at])] * weight[at].cast(x.dtype)
                for position, weight in zip(positions, weights, strict=True)
            )
            return reduce(Element.__add__, terms)

        return tabulate(views.replaced(x.shape, axis.number, axis.new), element)

    def _inside(self, weight: Tensor, tap: Tensor, axis: _Axis) -> Tensor:
        return ((tap < 0) | (tap > axis.old - 1)).where(0, weight) if self.excludes_outside else weight

    def _filtered(self, x: Tensor, axis: _Axis, source: Tensor, reach: int) -> Tensor:
        """A kernel that is widened by as much as the axis shrinks."""
        squeeze = axis.scale.minimum(1)
        radius = sizes.require_natural((reach / squeeze).math("ceil").size)
        centre = views.unsqueeze(source, [1])
        taps = (centre.math("floor") + (arange(2 * radius) + 1 - radius).cast(FLOAT32)).settled()
        weights = self._inside(self.weight(abs(taps - centre) * listed(squeeze, FLOAT32)), taps, axis).settled()
        weights = (weights / reduced("add", weights, [1])).cast(x.dtype).settled()
        positions = taps.cast(INT64).clamp(0, axis.old - 1)
        return accumulate(
            "add",
            views.replaced(x.shape, axis.number, axis.new),
            [2 * radius],
            lambda place, step: (
                x[views.replaced(place, axis.number, positions[place[axis.number], *step])]
                * weights[place[axis.number], *step]
            ),
        )
