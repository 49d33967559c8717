"""Builds standard ONNX nodes in place of another, each with its inferred type."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from iree_fusion_ext.importers.inference import infer_node

Value: TypeAlias = ir.Value
Operand: TypeAlias = Value | np.ndarray | float | Sequence[int] | None
"""A Python float takes the type of the last value among the operands. Integers are int64."""
Size: TypeAlias = int | Value
"""A run-time size is a tensor of one int64."""

MICROSOFT = "com.microsoft"
OURS = "iree_fusion"
FEWEST_WEIGHTS = 256
"""A constant of this many elements is kept out of the protobufs that inference and the checker read."""
END = 2**63 - 1


class Unsupported(Exception):
    """A node has no expansion, for this reason."""


def expect(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def array_of(value: Value | None) -> np.ndarray | None:
    """The contents of a constant, or of a copy or a reshape of one."""
    if value is None or (tensor := ir.convenience.get_const_tensor(value)) is not None:
        return value and tensor.numpy()
    node = value.producer()
    is_view = node is not None and node.op_type in ("Identity", "Reshape") and value.shape is not None
    array = array_of(node.inputs[0]) if is_view and value.shape.is_static() else None
    return None if array is None else array.reshape(value.shape.numpy())


def weights_of(value: Value, what: str) -> np.ndarray:
    array = array_of(value)
    if array is None:
        raise Unsupported(f"its {what} must be constant")
    return array


def static_size(value: Value, axis: int, what: str) -> int:
    expect(isinstance(value.shape[axis], int), f"its {what} must be known")
    return value.shape[axis]


def rank(value: Value) -> int:
    return len(value.shape)


class Ops:
    """`op.Add(a, b)` makes a node. The nodes all take the name of the one that they stand for."""

    def __init__(self, model: ir.Model, node: ir.Node, names: Iterator[str]) -> None:
        self.model, self.node, self._names = model, node, names
        self.opset: int = model.opset_imports[""]
        self.nodes: list[ir.Node] = []

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        return partial(self._single, op_type)

    def _single(self, op_type: str, *operands: Operand, **attributes: Any) -> Value:
        return self.make(op_type, operands, attributes)[0]

    def inner(self) -> Ops:
        """For the nodes of a loop's body."""
        return Ops(self.model, self.node, self._names)

    def value(self, dtype: ir.DataType | None = None, shape: Sequence[Any] | None = None) -> Value:
        return ir.val(next(self._names), dtype, shape)

    def make(
        self,
        op_type: str,
        operands: Sequence[Operand],
        attributes: dict[str, Any],
        outputs: Sequence[Value] = (),
        domain: str = "",
    ) -> Sequence[Value]:
        """`outputs` have their types already."""
        like = next((each for each in reversed(operands) if isinstance(each, ir.Value)), None)
        inputs = [self._operand(each, like) for each in operands]
        while inputs and inputs[-1] is None:
            inputs.pop()
        given = {name: each for name, each in attributes.items() if each is not None}
        results = list(outputs) or [self.value()]
        self.nodes.append(ir.node(op_type, inputs, given, domain=domain, outputs=results, name=self.node.name))
        if not outputs:
            infer_node(self.nodes[-1], self.opset)
        return results

    def _operand(self, operand: Operand, like: Value | None) -> Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, float) and like is not None:
            return self.constant(np.array(operand, like.dtype.numpy()))
        return self.constant(operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64))

    def constant(self, array: np.ndarray) -> Value:
        tensor = ir.Tensor(np.asarray(array, order="C"))
        value = self.value(tensor.dtype, array.shape)
        tensor.name = value.name
        if array.size < FEWEST_WEIGHTS:
            return self.make("Constant", [], {"value": tensor}, [value])[0]
        value.const_value = tensor
        self.model.graph.register_initializer(value)
        return value

    def size(self, x: Value, axis: int) -> Size:
        axis %= rank(x)
        return x.shape[axis] if isinstance(x.shape[axis], int) else self.Shape(x, start=axis, end=axis + 1)

    def sizes(self, x: Value) -> list[Size]:
        return [self.size(x, axis) for axis in range(rank(x))]

    def vector(self, sizes: Sequence[Size]) -> Operand:
        if all(isinstance(each, int) for each in sizes):
            return list(sizes)
        return self.Concat(*([each] if isinstance(each, int) else each for each in sizes), axis=0)

    def scalar(self, size: Size) -> Operand:
        return size if isinstance(size, int) else self.Squeeze(size, [0])

    def plus(self, a: Size, b: Size) -> Size:
        return a + b if isinstance(a, int) and isinstance(b, int) else self.Add(self.vector([a]), self.vector([b]))

    def minus(self, a: Size, b: Size) -> Size:
        return a - b if isinstance(a, int) and isinstance(b, int) else self.Sub(self.vector([a]), self.vector([b]))

    def times(self, a: Size, b: Size) -> Size:
        return a * b if isinstance(a, int) and isinstance(b, int) else self.Mul(self.vector([a]), self.vector([b]))

    def shaped(self, value: Value, sizes: Sequence[Any]) -> Value:
        """Declares the static ones among its sizes, which a single node's inference cannot see."""
        value.shape = ir.Shape([each if isinstance(each, int) else None for each in sizes])
        return value

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        if (array := array_of(x)) is not None and all(isinstance(each, int) for each in sizes):
            return self.constant(array.reshape(sizes))
        return self.shaped(self.Reshape(x, self.vector(sizes), allowzero=1), sizes)

    def transpose(self, x: Value, *order: int) -> Value:
        array = array_of(x)
        return self.Transpose(x, perm=order) if array is None else self.constant(array.transpose(order))

    def slice(self, x: Value, axis: int, start: Size, stop: Size = END) -> Value:
        if (array := array_of(x)) is not None and isinstance(start, int) and isinstance(stop, int):
            return self.constant(array[(*[slice(None)] * (axis % array.ndim), slice(start, stop))])
        return self.Slice(x, self.vector([start]), self.vector([stop]), [axis])

    def split(self, x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
        ends = np.cumsum(lengths).tolist()
        return [self.slice(x, axis, end - length, end) for end, length in zip(ends, lengths, strict=True)]

    def full(self, sizes: Sequence[Size], number: float, dtype: ir.DataType) -> Value:
        filler = ir.Tensor(np.full(1, number, dtype.numpy()))
        return self.shaped(self.ConstantOfShape(self.vector(sizes), value=filler), sizes)

    def positions(self, count: Size) -> Value:
        return self.shaped(self.Range(0, self.scalar(count), 1), [count])

    def cast(self, x: Value, dtype: ir.DataType) -> Value:
        """Also of four-bit integers, which inference knows only in later operator sets."""
        return x if x.dtype == dtype else self.make("Cast", [x], {"to": dtype}, [self.value(dtype, x.shape)])[0]

    def added(self, x: Value, *others: Value | None) -> Value:
        """With those that are given."""
        for each in others:
            x = x if each is None else self.Add(x, each)
        return x

    def reduce(self, op_type: str, x: Value, axes: Sequence[int], keepdims: int = 1) -> Value:
        if self.opset < 18 and op_type != "ReduceSum":
            return self._single(op_type, x, axes=list(axes), keepdims=keepdims)
        return self._single(op_type, x, list(axes), keepdims=keepdims)
