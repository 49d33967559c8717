"""Sums, products and extremes over loops, and the matrix products that are made of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from iree_fusion_ext.frontends.tensors import broadcasting, proofs, sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import limits_of, type_of
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.primitives import PRIMITIVES
from iree_fusion_ext.frontends.tensors.scope import current
from iree_fusion_ext.frontends.tensors.tensor import (
    Constant,
    Place,
    Stored,
    Tensor,
    arranged,
    at_end_of,
    full,
    is_small,
    listed,
    new_loops,
    places_in,
    stretched,
)
from iree_fusion_ext.ir import build, build_linalg
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr, product
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Scalar


def accumulate(
    combiner: str, shape: Sequence[Expr], over: Sequence[Expr], term: Callable[[Place, Place], Element]
) -> Tensor:
    """At each place of `shape`, `term(place, step)` is combined over all steps by "add", "mul", "min" or "max"."""
    shape, over = (tuple(map(proofs.normal, group)) for group in (shape, over))
    outer, inner = new_loops(shape), new_loops(over, reduction=True)
    if is_small((*shape, *over)) and 0 not in (*shape, *over) and (known := _on_host(combiner, shape, over, term)):
        return known
    element = term(tuple(map(Element.of, outer)), tuple(map(Element.of, inner)))
    least, most = limits_of(dtype := element.dtype)
    start = Element.of({"add": 0, "mul": 1, "min": most, "max": least}[combiner], dtype)
    if 0 in (*shape, *over):
        return full(shape, start, dtype)
    held = Element(dtype, Accumulator(0, type_of(dtype)), is_on_host=False)
    output = Output(
        _without_signed_zeros(held.apply(combiner, held, element).node), outer, build.fill(shape, start.node)
    )
    nest = Nest((*outer, *inner), (output,)) if inner else Nest(outer, (Output(element.node, outer),))
    is_matrix = len(outer) >= 2 and len(inner) == 1
    return Stored(build_linalg.contraction(nest) if is_matrix else build_linalg.generic(nest)[0], shape, dtype)


def _without_signed_zeros(update: Scalar) -> Scalar:
    """ONNX does not say which zero is the greater, and telling them apart would double the work on x86."""
    if not isinstance(update, Apply) or update.name not in ("arith.maximumf", "arith.minimumf"):
        return update
    return replace(update, attributes=(("fastmath", mlir.Attribute.parse("#arith.fastmath<nsz>")),))


def _on_host(
    combiner: str, shape: Sequence[Expr], over: Sequence[Expr], term: Callable[[Place, Place], Element]
) -> Tensor | None:
    totals = []
    for place in places_in(shape):
        if not term(place, (Element.of(0),) * len(over)).is_on_host:
            return None
        totals.append(reduce(lambda a, b: a.apply(combiner, a, b), (term(place, step) for step in places_in(over))))
    is_known = all(total.is_on_host for total in totals)
    return listed(arranged(totals, shape), totals[0].dtype) if is_known else None


def reduced(combiner: str, x: Tensor, axes: Sequence[int], keepdims: object = True) -> Tensor:
    axes = sorted(views.axes_in(axes, x.rank))
    if isinstance(x, Constant) and x.array.size:
        ufunc: np.ufunc = PRIMITIVES[combiner].evaluate  # type: ignore[assignment]
        with np.errstate(all="ignore"):
            return Constant(np.asarray(ufunc.reduce(x.array, tuple(axes), x.dtype, keepdims=bool(keepdims))))

    def term(place: Place, step: Place) -> Element:
        kept, summed = iter(place), iter(step)
        return x[[next(summed if axis in axes else kept) for axis in range(x.rank)]]

    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    result = accumulate(combiner, shape, [x.shape[axis] for axis in axes], term)
    return views.unsqueeze(result, axes) if keepdims else result


def mean(x: Tensor, axes: Sequence[int], keepdims: object = True) -> Tensor:
    count = product(x.shape[axis] for axis in views.axes_in(axes, x.rank))
    return (reduced("add", x, axes, keepdims) / count).settled()


def softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    x = x.settled()
    powers = (x - reduced("max", x, axes)).math("exp").stored()
    return powers / reduced("add", powers, axes)


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The one that the maximum adds to the sum is kept out of it, where it would round small terms away."""
    x = x.settled()
    shifted = x - reduced("max", x, axes)
    is_largest = shifted.equals(0)
    others = reduced("add", is_largest.where(0, shifted.math("exp")), axes)
    return shifted - (others + (reduced("add", is_largest.cast(x.dtype), axes) - 1)).math("log1p")


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As NumPy's."""
    ensure(a.rank and b.rank, "an operand is a scalar")
    if b.rank == 1:
        return views.squeeze(matmul(a, views.unsqueeze(b, [1])), [-1])
    if a.rank == 1:
        return views.squeeze(matmul(views.unsqueeze(a, [0]), b), [-2])
    depth = sizes.require_equal(a.shape[-1], b.shape[-2])
    batch = broadcasting.common_shape([a.shape[:-2], b.shape[:-2]])
    left, right = (stretched(x, [*batch, *x.shape[-2:]]).stored() for x in (a, b))

    def term(place: Place, step: Place) -> Element:
        return at_end_of((*place[:-1], *step), left) * at_end_of((*place[:-2], *step, place[-1]), right)

    return accumulate("add", [*batch, a.shape[-2], b.shape[-1]], [depth], term)


def require_all(holds: Tensor, message: str) -> None:
    """Fails the call unless every element is true. The host asks at the end of the block, so as to wait only once."""
    verdict, location = reduced("min", holds, range(holds.rank), keepdims=False)[()], mlir.Location.current
    if verdict.constant is not None:
        ensure(verdict.constant, message)
        return

    def ask() -> None:
        with location:
            sizes.require(verdict.node, message)

    current().at_end.append(ask)
