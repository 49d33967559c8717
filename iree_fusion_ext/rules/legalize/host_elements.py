"""Arithmetic on sizes that an exporter wrote with tiny tensors, done on scalars instead.

The host would otherwise wait for the device to learn a size, and no rule could tell that two such sizes are equal.
"""

from __future__ import annotations

import numpy as np

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Value, mlir
from iree_fusion_ext.ir.expr import Index
from iree_fusion_ext.ir.module import ops_named
from iree_fusion_ext.ir.scalars import Apply, Position, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Concat, Recast, Reshape, Slice, size_from

_MAX_ELEMENTS = 16
_MAX_DEPTH = 64


class _OnDevice(Exception):
    """The element depends on the contents of an input, or on real work."""


@legalization
def compute_sizes_on_the_host(module: Module) -> Changes:
    known: dict[Read, Scalar] = {}
    extracts = [op for op in ops_named(module, "tensor.extract") if not op.parent.name.startswith("linalg.")]
    for op in extracts:
        tensor, *index = op.operands
        try:
            element = _element(tensor, tuple(map(size_from, index)), known, _MAX_DEPTH)
        except _OnDevice:
            continue
        yield op, "the host computes it"
        with op.location, mlir.InsertionPoint(op):
            op.result.replace_all_uses_with(_built(element))


def _element(tensor: Value, index: Index, known: dict[Read, Scalar], depth: int) -> Scalar:
    kind = tensor.type
    is_small = kind.has_static_shape and np.prod(kind.shape) <= _MAX_ELEMENTS
    if not (is_small and depth and isinstance(kind.element_type, mlir.IntegerType)):
        raise _OnDevice
    place = tuple(at for at, size in zip(index, kind.shape, strict=True) if isinstance(at, int) and 0 <= at < size)
    if len(place) < len(index):
        raise _OnDevice

    def read(node: Scalar) -> Scalar:
        if scalars.is_look_up(node) or scalars.can_trap(node):
            raise _OnDevice
        return _element(node.source, node.index, known, depth - 1) if isinstance(node, Read) else node

    if (key := Read(tensor, place)) not in known:
        [known[key]] = scalars.rewrite([_behind(tensor, place)], read)
    return known[key]


def _behind(tensor: Value, index: tuple[int, ...]) -> Scalar:
    """The element, in terms of the operands of the op that makes the tensor."""
    position = int(np.ravel_multi_index(index, tensor.type.shape)) if index else 0
    if (splat := constants.splat_of(tensor)) is not None:
        return splat
    if (array := constants.array_of(tensor)) is not None:
        return scalars.number(array[index], tensor.type.element_type)
    if (listed := graph.producer(tensor, "tensor.from_elements")) is not None:
        return scalars.from_outside(listed.operands[position])
    if (view := Reshape.of(tensor) or Recast.of(tensor)) is not None and view.source.type.has_static_shape:
        return Read(view.source, tuple(map(int, np.unravel_index(position, view.source.type.shape))))
    if (part := Slice.of(tensor)) is not None:
        return Read(part.source, part.position_of(tensor, index))
    if (concat := Concat.of(tensor)) is not None and all(each.type.has_static_shape for each in concat.op.operands):
        places = [(each, at) for each in concat.op.operands for at in range(each.type.shape[concat.axis])]
        source, at = places[index[concat.axis]]
        return Read(source, (*index[: concat.axis], at, *index[concat.axis + 1 :]))
    if (op := Elementwise.of(tensor)) is not None:
        return op.nest.element(graph.result_number(tensor), index)
    raise _OnDevice


def _built(root: Scalar) -> Value:
    values: dict[Scalar, Value] = {}
    for node in scalars.walk([root]):
        if isinstance(node, Apply):
            operands = [values[each] for each in node.arguments]
            values[node] = build.create(node.name, operands, [node.type], 0, **dict(node.attributes)).result
        else:
            values[node] = build.index_value(node.expr) if isinstance(node, Position) else build.scalar(node)
    return values[root]
