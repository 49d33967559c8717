"""The ops of a folded run of layers, in which one copy stands for them all. `compiler/layers.py` folds and unfolds.

    scf.execute_region {fusion.run = 0} {
      %x = "fusion.carried"(%first)            the result of the layer before
      %w = "fusion.of_layer"(%w0, %w1, %w2)    each layer's own weights, or its own input of the function
      %t = "fusion.folded"() {number = 0}      what a rule has computed from such weights
      ...
      "fusion.outputs"(%y)
    }
    %y2 = "fusion.result"(%size)               an output of one layer, with its dynamic sizes

They belong to no dialect, so MLIR neither moves nor erases them, and no rule looks across the region's edge.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from iree_fusion_ext.ir.bindings import Operation, Type, Value, mlir

CARRIED, OF_LAYER, FOLDED = "fusion.carried", "fusion.of_layer", "fusion.folded"
OUTPUTS, RESULT = "fusion.outputs", "fusion.result"
WEIGHTS = (OF_LAYER, FOLDED)
_REGION, _RUN, _NUMBER = "scf.execute_region", "fusion.run", "number"

Contents: TypeAlias = Sequence[Callable[[], np.ndarray]]
"""Of a constant, in each layer. They are computed when asked for, so that only their last form is kept."""
Places: TypeAlias = Mapping[str, str]
"""For the place of each op in the copy, that of the same op in one layer."""


@dataclass
class _Tables:
    contents: list[Contents] = field(default_factory=list)
    places: list[Sequence[Places]] = field(default_factory=list)


_tables: ContextVar[_Tables] = ContextVar("tables")


@contextmanager
def allowed(context: mlir.Context) -> Iterator[None]:
    token, before = _tables.set(_Tables()), context.allow_unregistered_dialects
    context.allow_unregistered_dialects = True
    try:
        yield
    finally:
        context.allow_unregistered_dialects = before
        _tables.reset(token)


def region(places: Sequence[Places]) -> Operation:
    attributes = {"no_inline": mlir.UnitAttr.get(), _RUN: _entered(places, _tables.get().places)}
    return mlir.Operation.create(_REGION, attributes=attributes, regions=1).operation


def is_run(op: Operation) -> bool:
    return op.operation.name == _REGION and _RUN in op.attributes


def places_of(op: Operation) -> Sequence[Places]:
    """One for each layer that the op stands for. Outside a run, that is only itself."""
    while (op := op.parent) is not None:
        if is_run(op):
            return _tables.get().places[op.attributes[_RUN].value]
    return [{}]


def folded(contents: Contents, kind: Type) -> Value:
    return mlir.Operation.create(FOLDED, [kind], [], {_NUMBER: _entered(contents, _tables.get().contents)}).result


def contents_of(folded: Operation) -> Contents:
    return _tables.get().contents[folded.attributes[_NUMBER].value]


def _entered(entry: object, table: list) -> mlir.Attribute:  # type: ignore[type-arg]
    table.append(entry)
    return mlir.IntegerAttr.get(mlir.IndexType.get(), len(table) - 1)
