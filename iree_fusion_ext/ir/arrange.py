"""Builds the transposes, broadcasts and reshapes that give an operand one axis for each of some loops."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.ir import build, build_linalg, constants
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr, Index, Loop, inverse, loops_in, product
from iree_fusion_ext.ir.nest import Output
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import behind_reshapes, shape_of

Groups = Sequence[Sequence[Loop]]


def is_projection(index: Index) -> bool:
    """Distinct plain loops, and zeros."""
    loops = [expr for expr in index if expr != 0]
    return all(isinstance(loop, Loop) for loop in loops) and len(set(loops)) == len(loops)


def reads_whole_axes(read: Read) -> bool:
    return is_projection(read.index) and all(
        position != 0 or size == 1 for position, size in zip(read.index, shape_of(read.source), strict=True)
    )


def behind_views(read: Read) -> Read:
    """The same element in the tensor before any transposes and broadcasts."""
    while (view := Elementwise.of(read.source)) is not None and len(view.nest.outputs) == 1:
        element = view.nest.element(0, read.index) if view.nest.only_moves_data else None
        if not isinstance(element, Read) or not reads_whole_axes(element):
            break
        read = element
    return read


def _axes(index: Index, loops: Sequence[Loop]) -> list[int]:
    """The axes in the order of `loops`, after those of size one that they leave out."""
    named = [index.index(loop) for loop in loops if loop in index]
    return [axis for axis in range(len(index)) if axis not in named] + named


def _sizes(groups: Groups) -> list[Expr]:
    return [product(loop.size for loop in group) for group in groups]


def broadcast_to(read: Read, loops: Sequence[Loop]) -> Value:
    """A tensor with one axis for each of `loops`, made by explicit transposes and broadcasts."""
    present = [loop for loop in loops if loop in read.index]
    kept = [expr for expr in read.index if expr in present]
    squeezed = (
        read.source if len(kept) == len(read.index) else reshape(read.source, [loop.size for loop in loops_in(*kept)])
    )
    ordered = build_linalg.transpose(squeezed, [kept.index(loop) for loop in present])
    return build_linalg.broadcast(
        ordered, [loop.size for loop in loops], [axis for axis, loop in enumerate(loops) if loop not in present]
    )


def merged(read: Read, groups: Groups) -> Value:
    """A tensor with one axis for each group of loops. A broadcast is made last, so that it stays recognizable."""
    shape = _sizes(groups)
    if (splat := constants.splat_of(read.source)) is not None:
        return build.fill(shape, splat)
    inner = behind_views(read)
    varying = [group for group in groups if any(loop in inner.index and loop.size != 1 for loop in group)]
    if len(varying) == len([size for size in shape if size != 1]):
        varying, inner = list(groups), read
    loops = [loop for group in varying for loop in group if loop in inner.index or loop.size != 1]
    small = reshape(broadcast_to(inner, loops), _sizes(varying))
    return build_linalg.broadcast(
        small, shape, [axis for axis, group in enumerate(groups) if not any(group is other for other in varying)]
    )


def unmerged(value: Value, groups: Groups, output: Output) -> Value:
    """The inverse of `merged`, for the result of an op."""
    order = _axes(output.index, [loop for group in groups for loop in group])
    non_unit = [axis for axis in order if output.shape[axis] != 1]
    if non_unit == sorted(non_unit):
        return reshape(value, output.shape)
    return build_linalg.transpose(reshape(value, [output.shape[axis] for axis in order]), inverse(order))


def reshape(value: Value, shape: Sequence[Expr]) -> Value:
    """A reshape that cancels earlier ones, and folds into constants."""
    origin = behind_reshapes(value)
    if shape_of(value) == tuple(shape):
        return value
    if shape_of(origin) == tuple(shape) or origin.type.has_static_shape:
        value = origin
    return build.reshape(value, shape)
