"""A convolution as a matrix product, once its patches are at hand."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.ir import build, build_linalg
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.expr import Loop, inverse, product
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Read


def matmul(conv: Convolution, patches: Read, rows: Sequence[Loop]) -> Value:
    """The convolution's result from `patches`, which plain loops index. `rows` are merged into the matrix's rows."""
    assert conv.filter is not None and conv.output.init is not None
    depth = [loop for loop in [*conv.taps, *conv.channels] if loop in patches.index or loop.size != 1]
    batch = [conv.groups] if conv.groups else []
    b = [Loop(product(loop.size for loop in conv.groups))] if conv.groups else []
    m, n = (Loop(product(loop.size for loop in loops)) for loops in (rows, conv.features))
    k = Loop(product(loop.size for loop in depth), reduction=True)

    lhs = Read(_matrix(patches, [*batch, rows, depth]), (*b, m, k))
    rhs = Read(_matrix(conv.filter, [*batch, depth, conv.features]), (*b, k, n))
    init = _matrix(Read(conv.output.init, conv.output.index), [*batch, rows, conv.features])
    [step] = conv.nest.with_reads({conv.image: lhs, conv.filter: rhs}).values
    result = build_linalg.contraction(Nest((*b, m, n, k), (Output(step, (*b, m, n), init),)))

    order = _axes(conv.output.index, [*conv.groups, *rows, *conv.features])
    wide = build.reshape(result, [conv.output.shape[axis] for axis in order])
    return build_linalg.transpose(wide, inverse(order))


def _axes(index: Sequence[object], loops: Sequence[Loop]) -> list[int]:
    """The axes in the order of `loops`, after any of size one that they leave out."""
    named = [index.index(loop) for loop in loops if loop in index]
    return [axis for axis in range(len(index)) if axis not in named] + named


def _matrix(read: Read, groups: Sequence[Sequence[Loop]]) -> Value:
    ordered = build_linalg.transpose(read.source, _axes(read.index, [loop for group in groups for loop in group]))
    return build_linalg.reshape(ordered, [product(loop.size for loop in group) for group in groups])
