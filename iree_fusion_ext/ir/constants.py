"""Constant tensors as NumPy arrays, shared with MLIR and never printed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import cmp_to_key, partial
from typing import Literal

import numpy as np

from iree_fusion_ext.ir import memo, scalars, stand_ins, withheld
from iree_fusion_ext.ir.bindings import Attribute, Operation, Type, Value, mlir
from iree_fusion_ext.ir.graph import LOOPS, ancestors, is_pure, needs, producer
from iree_fusion_ext.ir.module import run_passes
from iree_fusion_ext.ir.scalars import Constant, Scalar
from iree_fusion_ext.ir.tensors import Reshape, behind_reshapes, is_tensor
from iree_fusion_ext.ir.withheld import Contents
from iree_fusion_ext.runtime.signature import DTYPES

_ELEMENTS = ("bf16", "f16", "f32", "f64", "i8", "i16", "i32", "i64")


def _dense(value: Value) -> Attribute | None:
    op = producer(value, "arith.constant")
    attribute = None if op is None else op.attributes["value"]
    return attribute if isinstance(attribute, mlir.DenseElementsAttr) else None


def has_dtype(element: Type) -> bool:
    return str(element) in _ELEMENTS


def is_literal(value: Value) -> bool:
    """Whether the module holds its elements, in each layer that it stands for."""
    value = behind_reshapes(value)
    if (op := producer(value, stand_ins.OF_LAYER, withheld.OP)) is not None:
        return bool(withheld.contents_of(op)) if op.name == withheld.OP else is_literal(op.operands[0])
    return _dense(value) is not None


def array_of(value: Value, *, nibbles: bool = False) -> np.ndarray | None:
    """The contents of a constant, read-only, or None when they are out of NumPy's reach.

    With `nibbles`, four-bit integers come as bytes.
    """
    contents = contents_of(value, nibbles=nibbles)
    return contents[0]() if len(contents) == 1 else None


def contents_of(value: Value, *, nibbles: bool = False) -> Contents:
    """The same for each layer that the value stands for. It is empty where they are out of reach."""
    if (op := producer(value)) is None or not is_tensor(value) or not value.type.has_static_shape:
        return []
    if op.name in Reshape.ROOTS:
        shape = value.type.shape
        return mapped(lambda array: array.reshape(shape), contents_of(op.operands[0], nibbles=nibbles))
    if op.name == stand_ins.OF_LAYER:
        return [own for operand in op.operands for own in contents_of(operand, nibbles=nibbles)]
    attribute, element = _dense(value), value.type.element_type
    if op.name == withheld.OP and has_dtype(element):
        dtype = DTYPES[str(element)]  # A front end's integers may have no sign.
        return mapped(lambda array: array.view(dtype), withheld.contents_of(op))
    is_in_reach = attribute is not None and (has_dtype(element) or (nibbles and str(element) == "i4"))
    return [partial(_array_in, attribute)] if is_in_reach else []


def mapped(compute: Callable[..., np.ndarray], *sources: Contents) -> Contents:
    """Layer by layer. A source with one array gives it to every layer."""

    def in_layer(layer: int) -> np.ndarray:
        return compute(*(source[layer % len(source)]() for source in sources))

    return [partial(in_layer, layer) for layer in range(max(map(len, sources)))] if all(sources) else []


def holds_for(value: Value, test: Callable[[np.ndarray], bool]) -> bool:
    """Whether the contents are in reach, and pass the test in each layer."""
    contents = contents_of(value)
    return bool(contents) and all(test(array()) for array in contents)


def _array_in(attribute: Attribute) -> np.ndarray:
    element = str(attribute.type.element_type)
    if element == "i4":
        return _cast("arith.extui", attribute, 8)
    if attribute.is_splat:
        return np.broadcast_to(np.array(attribute.get_splat_value().value, DTYPES[element]), attribute.type.shape)
    return _cast("arith.bitcast", attribute, 16).view(DTYPES["bf16"]) if element == "bf16" else np.asarray(attribute)


def _cast(name: str, attribute: Attribute, bits: int) -> np.ndarray:
    """The bindings have no buffer for bf16 or sub-byte elements, so MLIR's folder makes integers of them first."""
    wide = mlir.RankedTensorType.get(attribute.type.shape, mlir.IntegerType.get_signless(bits))
    module = mlir.Module.create()
    with mlir.InsertionPoint(module.body):
        narrow = mlir.Operation.create("arith.constant", [attribute.type], [], {"value": attribute})
        widened = mlir.Operation.create(name, [wide], [narrow.result])
        keeper = mlir.Operation.create("util.optimization_barrier", [wide], [widened.result])
    run_passes(module, "canonicalize")
    return np.asarray(_dense(keeper.operands[0]))


def splat_of(value: Value) -> Scalar | None:
    """The one value that fills a tensor."""
    value = behind_reshapes(value)
    if (fill := producer(value, "linalg.fill")) is not None and fill.operands[0].type == value.type.element_type:
        return scalars.from_outside(fill.operands[0])
    attribute = _dense(value)
    if (
        attribute is not None
        and attribute.is_splat
        and isinstance(value.type.element_type, mlir.FloatType | mlir.IntegerType)
    ):
        return Constant(attribute.get_splat_value())
    return None


def is_constant(value: Value) -> bool:
    """Whether `value` depends on constants and parameters alone, so that IREE computes it ahead of any call."""
    known = _known_constants()
    path = [(value, _conditions(value))]
    while path and value not in known:
        condition = next(path[-1][1], None)
        if condition is None:
            known[path.pop()[0]] = True
        elif condition is False or known.get(condition) is False:
            known.update((dependent, False) for dependent, _ in path)
            _known_to_vary().update((dependent, _fingerprint(dependent)) for dependent, _ in path)
        elif condition not in known:
            path.append((condition, _conditions(condition)))
    return known[value]


@memo.of_unchanged_ir
def _known_constants() -> dict[Value, bool]:
    return {}


@memo.of_context
def _known_to_vary() -> dict[Value, Hashable]:
    """It outlasts rewrites, since each proof would otherwise walk back through every earlier layer."""
    return {}


def _was_found_to_vary(value: Value) -> bool:
    return value in (known := _known_to_vary()) and known[value] == _fingerprint(value)


def _fingerprint(value: Value) -> Hashable:
    """Tells an op from one that has taken its address since. An op's hash covers its operands, types and attributes."""
    op = producer(value)
    return None if op is None else (hash(op), hash(op.location.attr))


def _conditions(value: Value) -> Iterator[Value | Literal[False]]:
    """What must be constant for `value` to be, or False if nothing would make it so. The cheapest tests come first."""
    op = producer(value)
    if op is None or op.name in ("flow.dispatch", "hal.tensor.import") or _was_found_to_vary(value):
        yield False
    elif op.name not in ("arith.constant", "flow.tensor.constant"):
        # The earliest operand is the shortest way back to an input, as along a chain of residual sums.
        yield from sorted(op.operands, key=cmp_to_key(_compare_definitions))
        yield from needs(op)
        if not is_pure(op):
            yield False


def _compare_definitions(a: Value, b: Value) -> int:
    first, second = producer(a), producer(b)
    if first is None or second is None or first.block != second.block:
        return (first is not None) - (second is not None)
    return -1 if first.is_before_in_block(second) else 1


def is_constant_loop(op: Operation) -> bool:
    """Whether IREE can run it ahead of any call, which it cannot if a result has a dynamic size."""
    is_static = op.name in LOOPS and all(getattr(result.type, "has_static_shape", True) for result in op.results)
    return is_static and all(map(is_constant, op.operands)) and all(map(is_constant, needs(op)))


def in_constant_loop(op: Operation) -> bool:
    return any(map(is_constant_loop, ancestors(op)))
