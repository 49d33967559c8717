"""Operators that rearrange a tensor's elements."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.frontends.onnx import caches
from iree_fusion_ext.frontends.onnx.operands import given, integers, one_of, shape_in, sizes_in
from iree_fusion_ext.frontends.onnx.registry import Operand, Results, keeps_types, this_node
from iree_fusion_ext.frontends.tensors import broadcasting, proofs, sizes, views
from iree_fusion_ext.frontends.tensors.control import RanksDiffer
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure, expect
from iree_fusion_ext.frontends.tensors.tensor import Tensor
from iree_fusion_ext.ir.expr import Expr, product


@keeps_types("Identity")
def identity(x: Operand = None) -> Operand:
    return x


@keeps_types("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = sizes_in(shape, "shape")
    for axis, size in enumerate(wanted[: 0 if allowzero else x.rank]):
        if size == 0 or not proofs.is_bounded(size):
            wanted[axis] = Element.of(size).equals(0).where(Element.of(x.shape[axis]), size).size
    if -1 not in wanted and not all(map(proofs.is_bounded, wanted)):  # The -1 may be anywhere.
        rest = sizes.floordiv(product(x.shape), product(wanted) * -1)
        wanted = [Element.of(size).equals(-1).where(Element.of(rest), size).size for size in wanted]
    return views.reshape(x, [size if size == -1 else sizes.require_natural(size) for size in wanted])


@keeps_types("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    ensure(abs(axis) <= x.rank, f"it has the axis {axis}, on a tensor of rank {x.rank}")
    return views.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@keeps_types("Squeeze")
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    return views.squeeze(x, integers(axes, "axes")) if given(axes) else _without_ones(x, 0)


def _without_ones(x: Tensor, axis: int) -> Tensor:
    """`x` without its axes of size 1, from `axis` on."""
    if axis == x.rank:
        return x
    is_one = Element.of(x.shape[axis]).equals(1)
    arms = (lambda: [_without_ones(views.squeeze(x, [axis]), axis)], lambda: [_without_ones(x, axis + 1)])
    if is_one.constant is None:
        raise RanksDiffer(is_one, *arms)
    return arms[not is_one.constant]()[0]


@keeps_types("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return views.unsqueeze(x, integers(axes, "axes"))


@keeps_types("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return views.transpose(x, range(x.rank)[::-1] if perm is None else views.axes_in(perm, x.rank))


@keeps_types("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return views.broadcast_to(x, broadcasting.common_shape([x.shape, shape_in(shape)]))


@keeps_types("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(shape_in(repeats, "repeats"), x.shape, strict=True))
    # An axis that is not repeated needs no axis beside it, and nor does one of size 1.
    groups = [[(1, count), (size, size)] if 1 not in (count, size) else [(size, count * size)] for count, size in pairs]
    before, after = ([pair[side] for group in groups for pair in group] for side in (0, 1))
    return views.reshape(views.broadcast_to(views.reshape(x, before), after), [count * size for count, size in pairs])


@keeps_types("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return caches.joined(parts[0], parts[1], axis) if len(parts) == 2 else views.concat(parts, axis)


@keeps_types("Split")
def split(x: Tensor, split: Tensor | None = None, *, axis: int = 0, num_outputs: int | None = None) -> Results:
    if split is not None and given(split):
        return tuple(views.split(x, axis, shape_in(split, "split")))
    length, count = x.shape[views.axis_in(axis, x.rank)], num_outputs or len(this_node().used)
    part = sizes.ceildiv(length, count) if num_outputs else sizes.floordiv(length, count)
    last = sizes.require_natural(length - part * (count - 1)) if num_outputs else part
    return tuple(views.split(x, axis, [*[part] * (count - 1), last]))


@keeps_types("Slice")
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    firsts, lasts = sizes_in(starts, "starts"), sizes_in(ends, "ends")
    chosen = views.axes_in(integers(axes, "axes", range(len(firsts))), x.rank)
    strides = sizes_in(steps, "steps") if steps else [1] * len(firsts)
    parts: list[tuple[Expr, Expr, Expr]] = [(0, size, 1) for size in x.shape]
    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        parts[axis] = (*_sliced(x.shape[axis], first, last, step), step)
    return views.window(x, *zip(*parts, strict=True)) if parts else x


def _sliced(size: Expr, first: Expr, last: Expr, step: Expr) -> tuple[Expr, Expr]:
    """The first position and the count of `first:last:step`, as Python has them."""
    ensure(step != 0, "its step is 0")
    is_backward = Element.of(step) < 0
    lowest = is_backward.where(Element.of(-1), 0).size

    def position(at: Expr, low: Expr) -> Expr:
        from_end, from_start = sizes.maximum(at + size, low), sizes.minimum(at, size + lowest)
        return (Element.of(at) < 0).where(Element.of(sizes.minimum(from_end, size + lowest)), from_start).size

    start, stop = position(first, 0), position(last, lowest)
    span = is_backward.where(Element.of(start - stop), stop - start).size
    stride = sizes.minimum(is_backward.where(Element.of(step * -1), step).size, 2**48)
    return start, sizes.require_natural(sizes.ceildiv(sizes.maximum(span, 0), stride))


@keeps_types("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, depth, rows, columns = x.shape
    channels, block = sizes.floordiv(depth, blocksize**2), [blocksize] * 2
    if one_of(mode, "mode", "DCR", "CRD") == "DCR":
        moved = views.transpose(views.reshape(x, [batch, *block, channels, rows, columns]), [0, 3, 4, 1, 5, 2])
    else:
        moved = views.transpose(views.reshape(x, [batch, channels, *block, rows, columns]), [0, 1, 4, 2, 5, 3])
    return views.reshape(moved, [batch, channels, rows * blocksize, columns * blocksize])


@keeps_types("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    expect(x.rank == 4, "its input is not an image")
    for size in x.shape[2:]:
        sizes.require_equal(size, sizes.floordiv(size, blocksize) * blocksize, "a size is no multiple of the block's")
    (batch, channels), (rows, columns) = x.shape[:2], (sizes.floordiv(size, blocksize) for size in x.shape[2:])
    blocks = views.reshape(x, [batch, channels, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if one_of(mode, "mode", "DCR", "CRD") == "DCR" else [0, 1, 3, 5, 2, 4]
    return views.reshape(views.transpose(blocks, order), [batch, channels * blocksize**2, rows, columns])
