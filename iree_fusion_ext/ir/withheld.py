"""Keeps large weights out of a module while IREE imports it, since it would only copy them from one file to the next.

A parameter stands in for each, until `restore` makes it a constant.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.bindings import Module, Type, Value, mlir
from iree_fusion_ext.ir.module import ops_named

_MIN_BYTES = 1 << 16
_SCOPE = "iree_fusion.withheld"
_arrays: ContextVar[list[np.ndarray] | None] = ContextVar("arrays", default=None)


@contextmanager
def withholding() -> Iterator[list[np.ndarray]]:
    """The list gets the contents of the large constants that are built meanwhile."""
    token = _arrays.set(arrays := list[np.ndarray]())
    try:
        yield arrays
    finally:
        _arrays.reset(token)


def constant(array: np.ndarray, element: Type) -> Value:
    if (arrays := _arrays.get()) is None or array.nbytes < _MIN_BYTES or not any(array.strides):
        return _dense(array, element)
    arrays.append(array)
    kind = mlir.RankedTensorType.get(array.shape, element)
    name = mlir.Attribute.parse(f'#flow.parameter.named<"{_SCOPE}"::"{len(arrays) - 1}"> : {kind}')
    return build.create("flow.tensor.constant", [], [kind], value=name).result


def restore(module: Module, arrays: Sequence[np.ndarray]) -> None:
    for op in ops_named(module, "flow.tensor.constant") if arrays else ():
        [number] = re.findall(rf'"{_SCOPE}"::"(\d+)"', str(op.attributes["value"]))
        with op.location, mlir.InsertionPoint(op):
            op.result.replace_all_uses_with(_dense(arrays[int(number)], op.result.type.element_type))
        op.erase()


def _dense(array: np.ndarray, element: Type) -> Value:
    # MLIR keeps a boolean or a four-bit integer in a byte, as NumPy does, so only the width of the buffer matters.
    contents = np.ascontiguousarray(array).view(f"u{array.itemsize}")
    return build.constant(mlir.DenseElementsAttr.get(contents, type=element, shape=array.shape))
