"""IREE 3.14 crashes when it folds a transpose into an op with several results, so that is done here first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, build_linalg, graph
from iree_fusion_ext.ir.bindings import Module, Value, mlir
from iree_fusion_ext.ir.expr import permuted
from iree_fusion_ext.ir.module import all_ops, run_passes
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.structured import Elementwise, Structured, Transpose
from iree_fusion_ext.ir.tensors import Reshape, shape_of


@legalization
def store_results_transposed(module: Module) -> Changes:
    ops, has_changed = all_ops(module), False
    if not any(op.name == "linalg.generic" and len(op.results) > 1 for op in ops):
        return
    for op in ops:
        if (transpose := Transpose.match(op)) is not None and _leads_to_several_results(transpose.source):
            yield op, "the op before it stores its result in this order"
            with op.location, mlir.InsertionPoint(op):
                result = build.cast(_transposed(transpose.source, transpose.permutation), transpose.result.type)
            transpose.result.replace_all_uses_with(result)
            has_changed = True
    if has_changed:
        run_passes(module, "canonicalize")  # Drops the ops that were built again.


def _leads_to_several_results(value: Value) -> bool:
    """On its way there, IREE moves a transpose up through collapses and elementwise ops."""
    if len(graph.users(value)) != 1:
        return False
    if (reshape := Reshape.of(value)) is not None:
        return not reshape.expands and _leads_to_several_results(reshape.source)
    if (view := Structured.of(value)) is None or view.op.name != "linalg.generic":
        return False
    sources = (read.source for read in view.nest.reads if Elementwise.accepts(view.nest))
    return len(view.op.results) > 1 or any(map(_leads_to_several_results, sources))


def _transposed(value: Value, permutation: Sequence[int]) -> Value:
    if (collapse := Reshape.of(value)) is not None:
        wide = [axis for group in permuted(collapse.groups, permutation) for axis in group]
        return build.reshape(_transposed(collapse.source, wide), permuted(shape_of(value), permutation))
    view, number = Structured.of(value), graph.result_number(value)
    assert view is not None
    outputs = list(view.nest.outputs)
    with mlir.InsertionPoint(view.op):
        init = outputs[number].init
        outputs[number] = replace(
            outputs[number],
            index=permuted(outputs[number].index, permutation),
            init=None if init is None else build_linalg.transpose(init, permutation),
        )
        results = build_linalg.generic(Nest(view.nest.loops, tuple(outputs)))
        for old, new in zip(view.op.results, results, strict=True):
            if old != value:
                old.replace_all_uses_with(build.cast(new, old.type))
    for size in [use.owner for use in value.uses if use.owner.operation.name == "tensor.dim"]:
        size.operands[0] = view.op.operands[number - len(results)]
    return results[number]
