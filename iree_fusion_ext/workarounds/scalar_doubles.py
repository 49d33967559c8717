"""IREE gives each thread vectors of one element. With f64 in those, LLVM's back end for AMD's GPUs crashes or hangs."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, graph
from iree_fusion_ext.ir.bindings import Module, Operation, mlir
from iree_fusion_ext.ir.module import ops_named
from iree_fusion_ext.workarounds.scalar_ops import EDITABLE, is_double


@legalization
def keep_doubles_scalar(module: Module) -> Changes:
    """Both faults need a `select`. IREE does not vectorize a body that has a region, so the body is put into one."""
    for holder in dict.fromkeys(op.parent for op in ops_named(module, "arith.select")):
        has_doubles = any(is_double(operand.type) for op in graph.nested(holder) for operand in op.operands)
        if holder.name in EDITABLE and has_doubles:
            yield holder, "it is not vectorized"
            _enclose_body(holder)


def _enclose_body(holder: Operation) -> None:
    *body, terminator = (op.operation for op in holder.regions[0].blocks[0].operations)
    results = list(terminator.operands)
    with holder.location, mlir.InsertionPoint(terminator):
        types = [result.type for result in results]
        region = build.create("scf.execute_region", [], types, 1, no_inline=mlir.UnitAttr.get())
        with mlir.InsertionPoint(region.regions[0].blocks.append()):
            end = build.create("scf.yield", results, [])
    for op in body:
        if op.name != "linalg.index":  # It must be a child of its linalg op.
            op.move_before(end)
    for position, result in enumerate(region.results):
        terminator.operands[position] = result
