"""A model's public functions, in the form that IREE gives to those of Torch programs.

`name$async` takes two fences after its inputs and does the work. `name` calls it and waits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from iree_fusion_ext.frontends.tensors import sizes
from iree_fusion_ext.frontends.tensors.dtypes import NIBBLES, type_of
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.scope import Scope, current
from iree_fusion_ext.frontends.tensors.tensor import Stored, Tensor
from iree_fusion_ext.ir import build, scalars
from iree_fusion_ext.ir.bindings import Attribute, Operation, Type, Value, mlir
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.ir.names import INPUT_TYPES
from iree_fusion_ext.runtime.signature import element_name


def _hal(name: str) -> Type:
    return mlir.Type.parse(f"!hal.{name}")


def _function(name: str, arguments: Sequence[Type], results: Sequence[Type], **attributes: Attribute) -> Operation:
    signature = mlir.TypeAttr.get(mlir.FunctionType.get(list(arguments), list(results)))
    attributes |= {"sym_name": mlir.StringAttr.get(name), "iree.abi.stub": mlir.UnitAttr.get()}
    function = build.create("util.func", [], [], 1, function_type=signature, **attributes)
    function.regions[0].blocks.append(*arguments)
    return function


def _declared(shape: Sequence[Expr], dtype: np.dtype) -> Attribute:
    """The type that the caller sees, which has the sign that the tensor lacks."""
    expect(dtype not in NIBBLES, "four-bit integers can be weights, but cannot be passed")
    type_of(dtype)
    return mlir.TypeAttr.get(build.tensor_type(shape, mlir.Type.parse(element_name(dtype))))


def _dynamic(shape: Sequence[Expr]) -> list[Value]:
    return [current().index(size) for size in shape if not isinstance(size, int)]


class EntryPoint:
    def __init__(self, name: str, input_count: int, result_count: int, reflection: Mapping[str, str]) -> None:
        """Adds both functions at the insertion point. `scope` is the body of the one that does the work."""
        inputs, results = [_hal("buffer_view")] * input_count, [_hal("buffer_view")] * result_count
        attributes = {
            "iree.abi.model": mlir.StringAttr.get("coarse-fences"),
            "inlining_policy": mlir.Attribute.parse("#util.inline.never"),
        }
        self._body = _function(f"{name}$async", [*inputs, _hal("fence"), _hal("fence")], results, **attributes)
        self.scope = Scope(self._body.regions[0].blocks[0])
        self._input_types: list[Attribute] = []
        *self._arguments, self._ready, self._done = self.scope.block.arguments

        entries = mlir.DictAttr.get({key: mlir.StringAttr.get(text) for key, text in reflection.items()})
        block = _function(name, inputs, results, **{"iree.reflection": entries}).regions[0].blocks[0]
        with mlir.InsertionPoint(block):
            word, flags = mlir.IntegerType.get_signless(32), build.integer(0)
            at_once = build.create("util.null", [], [_hal("fence")]).result
            device = build.create("hal.devices.get", [build.index_value(0)], [_hal("device")]).result
            done = build.create("hal.fence.create", [device], [_hal("fence")], flags=flags).result
            callee = mlir.FlatSymbolRefAttr.get(f"{name}$async")
            call = build.create("util.call", [*block.arguments, at_once, done], results, callee=callee)
            build.create("hal.fence.await", [build.scalar(scalars.number(-1, word)), done], [word], flags=flags)
            build.create("util.return", list(call.results), [])

    def next_input(self, declared: Sequence[int | None], dtype: np.dtype) -> Tensor:
        view, index = self._arguments[len(self._input_types)], mlir.IndexType.get()

        def size_of(axis: int) -> Expr:
            position = mlir.IntegerAttr.get(index, axis)
            return sizes.unknown(build.create("hal.buffer_view.dim", [view], [index], index=position).result)

        shape = [size_of(axis) if size is None else size for axis, size in enumerate(declared)]
        groups = [[view], _dynamic(shape), [self._ready], []]
        self._input_types.append(_declared(shape, dtype))
        attributes = {"target_encoding": self._input_types[-1], "operandSegmentSizes": build.segments(*groups)}
        operands, kind = [value for group in groups for value in group], build.tensor_type(shape, type_of(dtype))
        return Stored(build.create("hal.tensor.import", operands, [kind], 0, **attributes).result, shape, dtype)

    def finish(self, results: Sequence[Tensor], stored_into: Mapping[int, Tensor]) -> None:
        """`stored_into` has the new contents of the inputs that the call overwrites."""
        encodings, values = [_declared(x.shape, x.dtype) for x in results], [x.value for x in results]
        for number, contents in stored_into.items():
            groups = [[contents.value], _dynamic(contents.shape), [self._arguments[number]], [self._ready]]
            operands, segments = [value for group in groups for value in group], build.segments(*groups)
            values += build.create(
                "hal.tensor.alias", operands, [operands[0].type], operandSegmentSizes=segments
            ).results
        self.scope.finish()
        self._body.attributes[INPUT_TYPES] = mlir.ArrayAttr.get(self._input_types)
        barrier = build.create("hal.tensor.barrier", [*values, self._done], [value.type for value in values])
        views = [
            build.create("hal.tensor.export", [value, *_dynamic(x.shape)], [_hal("buffer_view")], source_encoding=kind)
            for value, x, kind in zip(barrier.results, results, encodings, strict=False)
        ]
        build.create("util.return", [view.result for view in views], [])
