"""Lets a rule build its replacement out of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from iree_fusion_ext.frontends.tensors.scope import Scope
from iree_fusion_ext.frontends.tensors.tensor import Constant, Stored, Tensor
from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.runtime.signature import DTYPES


def on_tensors(function: Callable[..., Tensor | Sequence[Tensor]], *values: Value) -> Callable[[], list[Value]]:
    """A plan's `build`. It calls `function` with a tensor for each value. Integers count as signed."""

    def build() -> list[Value]:
        with (scope := Scope(mlir.InsertionPoint.current.block)).as_function():
            results = function(*map(_tensor_of, values))
            built = [x.value for x in ([results] if isinstance(results, Tensor) else results)]
            scope.finish()
        return built

    return build


def _tensor_of(value: Value) -> Tensor:
    if constants.splat_of(value) is None and (array := constants.array_of(value)) is not None:
        return Constant(array)
    return Stored(value, shape_of(value), DTYPES[str(value.type.element_type)])
