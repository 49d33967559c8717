"""Arithmetic on sizes that an exporter wrote with tiny tensors, done on scalars instead.

The host would otherwise wait for the device to learn a size, and no rule could tell that two such sizes are equal.
"""

from __future__ import annotations

import numpy as np

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Block, Module, Value, mlir
from iree_fusion_ext.ir.module import ops_named
from iree_fusion_ext.ir.scalars import Apply, Position, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Concat, Recast, Reshape, Slice, size_from

_MAX_ELEMENTS = 16
_MAX_DEPTH = 64


@legalization
def compute_sizes_on_the_host(module: Module) -> Changes:
    known: dict[Read, Scalar] = {}
    fetched: dict[tuple[Read, Block], Value] = {}
    extracts = [op for op in ops_named(module, "tensor.extract") if not op.parent.name.startswith("linalg.")]
    for op in extracts:
        read = Read(op.operands[0], tuple(map(size_from, list(op.operands)[1:])))
        element = _element(read, known, _MAX_DEPTH)
        # Each element that is left on the device costs a wait.
        if element == read or len(scalars.find(Read, [element])) > 1:
            continue
        yield op, "the host computes it"
        with op.location, mlir.InsertionPoint(op):
            op.result.replace_all_uses_with(_built(element, op.block, fetched))


def _element(read: Read, known: dict[Read, Scalar], depth: int) -> Scalar:
    """In terms of scalars, and of elements that only the device has."""
    kind = read.source.type
    is_small = kind.has_static_shape and np.prod(kind.shape) <= _MAX_ELEMENTS
    place = tuple(at for at, size in zip(read.index, kind.shape, strict=True) if isinstance(at, int) and 0 <= at < size)
    if not (is_small and depth and place == read.index and isinstance(kind.element_type, mlir.IntegerType)):
        return read
    if read not in known:
        behind = _behind(read.source, place)
        if behind is None or any(scalars.is_look_up(node) or scalars.can_trap(node) for node in scalars.walk([behind])):
            return read
        reads = scalars.find(Read, [behind])
        known[read] = scalars.replaced(behind, {read: _element(read, known, depth - 1) for read in reads})
    return known[read]


def _behind(tensor: Value, index: tuple[int, ...]) -> Scalar | None:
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
    if (concat := Concat.of(tensor)) is not None and all(
        operand.type.has_static_shape for operand in concat.op.operands
    ):
        places = [(operand, at) for operand in concat.op.operands for at in range(operand.type.shape[concat.axis])]
        source, at = places[index[concat.axis]]
        return Read(source, (*index[: concat.axis], at, *index[concat.axis + 1 :]))
    if (op := Elementwise.of(tensor)) is not None:
        return op.nest.element(graph.result_number(tensor), index)
    return None


def _built(root: Scalar, block: Block, fetched: dict[tuple[Read, Block], Value]) -> Value:
    values: dict[Scalar, Value] = {}
    for node in scalars.walk([root]):
        if isinstance(node, Apply):
            operands = [values[argument] for argument in node.arguments]
            values[node] = build.create(node.name, operands, [node.type], 0, **dict(node.attributes)).result
        elif isinstance(node, Read):
            if (node, block) not in fetched:
                operands = [node.source, *map(build.index_value, node.index)]
                fetched[node, block] = build.create("tensor.extract", operands, [node.type]).result
            values[node] = fetched[node, block]
        else:
            values[node] = build.index_value(node.expr) if isinstance(node, Position) else build.scalar(node)
    return values[root]
