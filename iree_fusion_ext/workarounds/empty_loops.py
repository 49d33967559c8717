"""IREE's code generation divides by the length of a loop that is known to be empty."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.nest_reader import OpaqueError, read_indexing
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import is_tensor


@legalization
def drop_empty_loops(module: Module) -> Changes:
    for op in all_ops(module):
        has_empty_operand = any(is_tensor(operand) and 0 in operand.type.shape for operand in op.operands)
        if op.name not in Structured.ROOTS or not op.results or not has_empty_operand:
            continue
        try:
            loops, _ = read_indexing(op)
        except OpaqueError:
            continue
        if any(loop.size == 0 for loop in loops):
            yield op, "it has no iterations, so its results are its inits"
            for result, init in zip(op.results, list(op.operands)[-len(op.results) :], strict=True):
                result.replace_all_uses_with(init)
            op.erase()
