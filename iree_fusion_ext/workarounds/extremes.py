"""On ROCm, and on CUDA before sm_80, IREE turns `maximumf` into `maxnumf`, which drops a NaN. Likewise for minima."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Operation, mlir
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.workarounds.replacing import replace_with_nest
from iree_fusion_ext.workarounds.scalar_ops import EDITABLE, is_on_the_host

_DROPPING_NANS = {"arith.maximumf": "arith.maxnumf", "arith.minimumf": "arith.minnumf"}


@legalization
def keep_nans_in_extremes(module: Module) -> Changes:
    for holder in dict.fromkeys(op.parent for op in _extremes(module)):
        if holder.name not in EDITABLE and (view := Structured.match(holder)) is not None:
            replace_with_nest(holder, view.nest)
    kernels = [op.operation for op in module.body.operations if op.operation.name == "stream.executable"]
    for holder in [*_extremes(module), *kernels]:
        if found := [op for op in (holder, *graph.nested(holder)) if op.name in _DROPPING_NANS]:
            yield holder, "a comparison passes NaN on"
            for op in found:
                with op.location, mlir.InsertionPoint(op):
                    _select_nans(op)


def _extremes(module: Module) -> list[Operation]:
    """Those that IREE will schedule."""
    candidates = (op for op in all_ops(module) if op.name in _DROPPING_NANS)
    return [op for op in candidates if isinstance(op.result.type, mlir.ShapedType) or not is_on_the_host(op)]


def _select_nans(op: Operation) -> None:
    pair, kind = list(op.operands), [op.result.type]
    has_nan = mlir.Operation.create(
        "arith.cmpf", operands=pair, attributes={"predicate": scalars.float_predicate("uno")}, infer_type=True
    )
    # The sum is a NaN of the right shape wherever it is chosen.
    nan, number = (build.create(name, pair, kind).result for name in ("arith.addf", _DROPPING_NANS[op.name]))
    op.result.replace_all_uses_with(build.create("arith.select", [has_nan.result, nan, number], kind).result)
    op.erase()
