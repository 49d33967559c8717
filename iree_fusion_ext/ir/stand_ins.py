"""The ops of a folded run of layers, in which one copy stands for them all. `compiler/layers.py` folds and unfolds.

    scf.execute_region {fusion.run = 0} {
      %x = "fusion.carried"(%first)            the result of the layer before
      %w = "fusion.of_layer"(%w0, %w1, %w2)    each layer's own weights, or its own input of the function
      ...
      "fusion.outputs"(%y)
    }
    %y2 = "fusion.result"(%size)               an output of one layer, with its dynamic sizes

They belong to no dialect, so MLIR neither moves nor erases them, and no rule looks across the region's edge.
What a rule computes from a layer's weights is a withheld constant, with contents for each layer.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from iree_fusion_ext.ir.bindings import Operation, mlir

CARRIED, OF_LAYER, OUTPUTS, RESULT = "fusion.carried", "fusion.of_layer", "fusion.outputs", "fusion.result"
_REGION, _RUN = "scf.execute_region", "fusion.run"

Places: TypeAlias = Mapping[str, str]
"""For the place of each op in the copy, that of the same op in one layer."""

_runs: ContextVar[list[Sequence[Places]]] = ContextVar("runs")


@contextmanager
def allowed(context: mlir.Context) -> Iterator[None]:
    token, before = _runs.set([]), context.allow_unregistered_dialects
    context.allow_unregistered_dialects = True
    try:
        yield
    finally:
        context.allow_unregistered_dialects = before
        _runs.reset(token)


def region(places: Sequence[Places]) -> Operation:
    (runs := _runs.get()).append(places)
    attributes = {"no_inline": mlir.UnitAttr.get(), _RUN: mlir.IntegerAttr.get(mlir.IndexType.get(), len(runs) - 1)}
    return mlir.Operation.create(_REGION, attributes=attributes, regions=1).operation


def is_run(op: Operation) -> bool:
    return op.name == _REGION and _RUN in op.attributes


def places_of(op: Operation) -> Sequence[Places]:
    """One for each layer that the op stands for. Outside a run, that is only itself."""
    while (op := op.parent) is not None:
        if is_run(op):
            return _runs.get()[op.attributes[_RUN].value]
    return [{}]
