"""Builders of tensor ops at the current insertion point. They fold what they can, constants included."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from iree_fusion_ext.ir import constants, withheld
from iree_fusion_ext.ir.bindings import Attribute, Operation, Type, Value, mlir
from iree_fusion_ext.ir.expr import USUAL, Dynamic, Expr, Variable, estimate, product, terms, total
from iree_fusion_ext.ir.scalars import PREDICATES, Constant, Outer, Scalar
from iree_fusion_ext.ir.tensors import DYNAMIC, Reshape, is_tensor, shape_of
from iree_fusion_ext.ir.withheld import Contents
from iree_fusion_ext.runtime.signature import DTYPES


def create(
    name: str, operands: Sequence[Value], results: Sequence[Type], /, regions: int = 0, **attributes: Attribute
) -> Operation:
    return mlir.Operation.create(name, list(results), list(operands), attributes, regions=regions).operation


def segments(*groups: Sequence[Value]) -> Attribute:
    return mlir.DenseI32ArrayAttr.get([len(group) for group in groups])


def integer(value: int) -> Attribute:
    return mlir.IntegerAttr.get(mlir.IntegerType.get_signless(64), value)


def _static(sizes: Iterable[Expr]) -> list[int]:
    return [size if isinstance(size, int) else DYNAMIC for size in sizes]


def _dynamic(sizes: Iterable[Expr]) -> list[Value]:
    return [index_value(size) for size in sizes if not isinstance(size, int)]


def _array(sizes: Iterable[Expr]) -> Attribute:
    return mlir.DenseI64ArrayAttr.get(_static(sizes))


def tensor_type(shape: Iterable[Expr], element: Type) -> Type:
    return mlir.RankedTensorType.get(_static(shape), element)


def constant(attribute: Attribute) -> Value:
    return create("arith.constant", [], [attribute.type], value=attribute).result


def from_array(array: np.ndarray, element: Type) -> Value:
    return withheld.constant(np.asarray(array, DTYPES[str(element)]), element)


def from_contents(contents: Contents, element: Type) -> Value:
    if len(contents) == 1:
        return from_array(contents[0](), element)
    typed = constants.mapped(partial(np.asarray, dtype=DTYPES[str(element)]), contents)
    return withheld.stand_in(typed, mlir.RankedTensorType.get(typed[0]().shape, element))


def folded(compute: Callable[..., np.ndarray], element: Type, *values: Value) -> Value | None:
    """The constant that NumPy computes from the contents of `values`, or None if those are out of reach."""
    contents = constants.mapped(compute, *map(constants.contents_of, values))
    return from_contents(contents, element) if contents else None


def scalar(node: Scalar) -> Value:
    """A constant or outer scalar as a value."""
    assert isinstance(node, Constant | Outer)
    return constant(node.attribute) if isinstance(node, Constant) else node.value


def index_value(expr: Expr, known: Mapping[Variable, Value] | None = None) -> Value:
    index = mlir.IndexType.get()

    def variable(size: Variable) -> Value:
        if not isinstance(size, Dynamic):
            return (known or {})[size]
        if size.axis is None:
            return size.value if size.value.type == index else create("arith.index_cast", [size.value], [index]).result
        return create("tensor.dim", [size.value, index_value(size.axis)], [index]).result

    def combine(name: str, values: list[Value]) -> Value:
        return reduce(lambda a, b: create(name, [a, b], [index]).result, values)

    if isinstance(expr, int):
        return constant(mlir.IntegerAttr.get(index, expr))
    summands = [
        combine("arith.muli", [*map(variable, factors), *([index_value(c)] if c != 1 or not factors else [])])
        for factors, c in terms(expr)
    ]
    return combine("arith.addi", summands)


def ceiling(size: Expr, divisor: int) -> Expr:
    """`size / divisor`, rounded up."""
    if isinstance(size, int):
        return -(-size // divisor)
    operands = [index_value(size + (divisor - 1)), index_value(divisor)]
    usual = {USUAL: integer(-(-estimate(size) // divisor))}
    return Dynamic(create("arith.divui", operands, [operands[0].type], 0, **usual).result)


def compare(predicate: str, a: Value, b: Value) -> Value:
    truth = mlir.IntegerType.get_signless(1)
    return create("arith.cmpi", [a, b], [truth], predicate=integer(PREDICATES.index(predicate))).result


def empty(shape: Sequence[Expr], element: Type) -> Value:
    return create("tensor.empty", _dynamic(shape), [tensor_type(shape, element)]).result


def fill(shape: Sequence[Expr], value: Scalar) -> Value:
    operands = [scalar(value), empty(shape, value.type)]
    op = create("linalg.fill", operands, [operands[1].type], 1, operandSegmentSizes=mlir.DenseI32ArrayAttr.get([1, 1]))
    yield_first_argument(op, value.type)
    return op.result


def yield_first_argument(op: Operation, element: Type) -> None:
    block = op.regions[0].blocks.append(element, element)
    with mlir.InsertionPoint(block):
        create("linalg.yield", [block.arguments[0]], [])


def barrier(value: Value) -> Value:
    """`value`, about which IREE may assume nothing but its shape."""
    hidden = create("util.optimization_barrier", [value], [value.type]).result
    return with_shape(hidden, shape_of(value)) if is_tensor(value) and not value.type.has_static_shape else hidden


def with_shape(value: Value, shape: Sequence[Expr]) -> Value:
    """Tells IREE the run-time sizes of a tensor that it cannot trace them through."""
    return create("flow.tensor.tie_shape", [value, *dynamic_sizes(value.type, shape)], [value.type]).result


def dynamic_sizes(kind: Type, shape: Sequence[Expr]) -> list[Value]:
    """Those of `shape` that the type leaves open."""
    return [index_value(size) for size, known in zip(shape, kind.shape, strict=True) if known == DYNAMIC]


def cast(value: Value, to: Type) -> Value:
    """`value` with a type that knows more, or less, of the same shape."""
    return value if value.type == to else create("tensor.cast", [value], [to]).result


def _reassociation(groups: Sequence[Sequence[int]]) -> Attribute:
    return mlir.ArrayAttr.get([mlir.ArrayAttr.get([integer(axis) for axis in group]) for group in groups])


def collapse(value: Value, groups: Sequence[Sequence[int]]) -> Value:
    if len(groups) == value.type.rank:
        return value
    if (undone := Reshape.of(value)) is not None and undone.expands and undone.groups == groups:
        return undone.source
    shape = shape_of(value)
    static = [
        product(shape[axis] for axis in group) if DYNAMIC not in (value.type.shape[a] for a in group) else DYNAMIC
        for group in groups
    ]
    result = tensor_type(static, value.type.element_type)
    return create("tensor.collapse_shape", [value], [result], reassociation=_reassociation(groups)).result


def expand(value: Value, groups: Sequence[Sequence[int]], shape: Sequence[Expr]) -> Value:
    if len(shape) == value.type.rank:
        return value
    element = value.type.element_type
    value = cast(value, tensor_type([product(shape[axis] for axis in group) for group in groups], element))
    return create(
        "tensor.expand_shape",
        [value, *_dynamic(shape)],
        [tensor_type(shape, element)],
        reassociation=_reassociation(groups),
        static_output_shape=_array(shape),
    ).result


def consecutive_groups(lengths: Iterable[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    start = 0
    for length in lengths:
        groups.append(list(range(start, start + length)))
        start += length
    return groups


def _groups_between(narrow: Sequence[Expr], wide: Sequence[Expr]) -> list[list[int]] | None:
    lengths = []
    start = 0
    for position, size in enumerate(narrow):
        ends = (
            range(start + 1, len(wide) + 1)
            if position + 1 < len(narrow)
            else range(max(start + 1, len(wide)), len(wide) + 1)
        )
        end = next((end for end in ends if product(wide[start:end]) == size), None)
        if end is None:
            return None
        lengths.append(end - start)
        start = end
    return consecutive_groups(lengths)


def reshape(value: Value, shape: Sequence[Expr]) -> Value:
    """The same elements in the same order, by as few ops as will do."""
    present = shape_of(value)
    if present == tuple(shape):
        return value
    if len(shape) < len(present) and (groups := _groups_between(shape, present)) is not None:
        return collapse(value, groups)
    if len(shape) > len(present) and (groups := _groups_between(present, shape)) is not None:
        return expand(value, groups, shape)
    return expand(collapse(value, [list(range(len(present)))]), [list(range(len(shape)))], shape)


def _window(
    offsets: Sequence[Expr], sizes: Sequence[Expr], strides: Sequence[Expr] | None, *tensors: Value
) -> tuple[list[Value], dict[str, Attribute]]:
    strides = strides or [1] * len(sizes)
    groups = [*([tensor] for tensor in tensors), _dynamic(offsets), _dynamic(sizes), _dynamic(strides)]
    return [value for group in groups for value in group], {
        "static_offsets": _array(offsets),
        "static_sizes": _array(sizes),
        "static_strides": _array(strides),
        "operandSegmentSizes": segments(*groups),
    }


def extract_slice(
    value: Value, offsets: Sequence[Expr], sizes: Sequence[Expr], strides: Sequence[Expr] | None = None
) -> Value:
    if tuple(sizes) == shape_of(value) and not any(offsets):
        return value
    operands, attributes = _window(offsets, sizes, strides, value)
    return create(
        "tensor.extract_slice", operands, [tensor_type(sizes, value.type.element_type)], 0, **attributes
    ).result


def insert_slice(part: Value, whole: Value, offsets: Sequence[Expr], strides: Sequence[Expr]) -> Value:
    sizes = shape_of(part)
    operands, attributes = _window(
        offsets, sizes, strides, cast(part, tensor_type(sizes, part.type.element_type)), whole
    )
    return create("tensor.insert_slice", operands, [whole.type], 0, **attributes).result


def pad(value: Value, low: Sequence[Expr], high: Sequence[Expr], filler: Scalar) -> Value:
    if not any(low) and not any(high):
        return value
    shape = [
        DYNAMIC if size == DYNAMIC else total([size, *ends])
        for size, *ends in zip(value.type.shape, low, high, strict=True)
    ]
    groups = [[value], _dynamic(low), _dynamic(high)]
    element = scalar(filler)
    op = create(
        "tensor.pad",
        [axis for group in groups for axis in group],
        [tensor_type(shape, filler.type)],
        1,
        static_low=_array(low),
        static_high=_array(high),
        operandSegmentSizes=segments(*groups),
    )
    with mlir.InsertionPoint(op.regions[0].blocks.append(*[mlir.IndexType.get()] * len(shape))):
        create("tensor.yield", [element], [])
    return op.result


def concat(values: Sequence[Value], axis: int) -> Value:
    element = values[0].type.element_type
    if (joined := folded(lambda *arrays: np.concatenate(arrays, axis), element, *values)) is not None:
        return joined
    extents = list(zip(*(value.type.shape for value in values), strict=True))
    shape = [max(sizes) for sizes in extents]
    shape[axis] = DYNAMIC if DYNAMIC in extents[axis] else sum(extents[axis])
    return create("tensor.concat", values, [tensor_type(shape, element)], dim=integer(axis)).result
