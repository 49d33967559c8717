"""Keeps large weights out of a module until they have their last form, since MLIR would copy and keep every form.

A parameter stands in for each, until `restore` makes it a constant. In a folded run it stands for one in each layer.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

import numpy as np

from iree_fusion_ext.ir import graph, memo
from iree_fusion_ext.ir.bindings import Attribute, Operation, Type, Value, mlir

Contents: TypeAlias = Sequence[Callable[[], np.ndarray]]
"""Of a constant, in each layer. They are computed when they are asked for."""

OP, MIN_BYTES = "flow.tensor.constant", 1 << 16
_SCOPE = "iree_fusion.withheld"
_table: ContextVar[list[Contents] | None] = ContextVar("table", default=None)


@contextmanager
def withholding(earlier: Iterable[Contents] = ()) -> Iterator[list[Contents]]:
    """The list gets the contents of the large constants that are built meanwhile."""
    token = _table.set(table := list(earlier))
    try:
        yield table
    finally:
        _table.reset(token)


@contextmanager
def suspended() -> Iterator[None]:
    token = _table.set(None)
    try:
        yield
    finally:
        _table.reset(token)


def constant(array: np.ndarray, element: Type) -> Value:
    kind = mlir.RankedTensorType.get(array.shape, element)
    if _table.get() is None or array.nbytes < MIN_BYTES or is_splat(array):
        return _dense(array, kind)
    return stand_in([lambda: array], kind)


def is_splat(array: np.ndarray) -> bool:
    bits = array.view(f"u{array.itemsize}").flat
    return bool((bits[:: array.size // 16] == bits[0]).all() and (bits[:] == bits[0]).all())


def stand_in(contents: Contents, kind: Type) -> Value:
    table = _table.get()
    assert table is not None
    table.append(contents)
    name = mlir.Attribute.parse(f'#flow.parameter.named<"{_SCOPE}"::"{len(table) - 1}"> : {kind}')
    return mlir.Operation.create(OP, [kind], [], {"value": name}).result


@memo.of_context
def _number_in(name: Attribute) -> int | None:
    found = re.match(rf'#flow.parameter.named<"{_SCOPE}"::"(\d+)">', str(name))
    return int(found[1]) if found else None


def contents_of(op: Operation) -> Contents:
    """Empty for any other op, and for a parameter of the user's."""
    table, number = _table.get(), _number_in(op.attributes["value"]) if op.name == OP else None
    return table[number] if table and number is not None else []


def restore(ops: Iterable[Operation]) -> None:
    """Of those that are stand-ins."""
    for op in ops:
        if contents := contents_of(op):
            [array] = contents
            with op.location, mlir.InsertionPoint(op):
                dense = _dense(array(), op.result.type)
            graph.replace(op, dense)


def _dense(array: np.ndarray, kind: Type) -> Value:
    # MLIR keeps a boolean or a four-bit integer in a byte, as NumPy does, so only the width of the buffer matters.
    contents = np.ascontiguousarray(array).view(f"u{array.itemsize}")
    elements = mlir.DenseElementsAttr.get(contents, type=kind.element_type, shape=kind.shape)
    return mlir.Operation.create("arith.constant", [kind], [], {"value": elements}).result
