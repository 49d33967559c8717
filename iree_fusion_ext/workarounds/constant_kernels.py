"""IREE evaluates constants on the host, which cannot run a GPU's kernel."""

from __future__ import annotations

from collections.abc import Iterator

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, constants, graph
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import functions_of
from iree_fusion_ext.ir.tensors import is_tensor


@legalization
def compute_constants_on_the_device(module: Module) -> Changes:
    varying = {argument for function in functions_of(module) for argument in function.regions[0].blocks[0].arguments}
    for op in (op for holder in module.body.operations for op in _host_ops(holder.operation)):
        is_state = op.name == "util.global.load" and not graph.is_pure(op)
        if op.name in graph.LOOPS and not constants.is_constant_loop(op):
            # IREE would not wait for a carried tensor that is behind a barrier.
            varying.update(op.results, *(block.arguments for region in op.regions for block in region.blocks))
        elif is_state or not varying.isdisjoint(graph.needs(op)):
            varying.update(op.results)
        elif op.name == "flow.dispatch" and (argument := _unwritten_argument(op)) is not None:
            yield op, "an input is hidden, so that the kernel runs on each call"
            with op.context, op.location, mlir.InsertionPoint(op):
                op.operands[list(op.operands).index(argument)] = build.barrier(argument)
            varying.update(op.results)


def _unwritten_argument(dispatch: Operation) -> Value | None:
    """IREE would not copy a constant behind a barrier before a kernel updates it in place."""
    arguments = list(dispatch.opview.arguments)
    tied = [arguments[tie.value] for tie in dispatch.opview.tied_operands or () if tie.value >= 0]
    return next((argument for argument in arguments if is_tensor(argument) and argument not in tied), None)


def _host_ops(holder: Operation) -> Iterator[Operation]:
    return graph.nested(holder) if holder.name in ("util.func", "util.initializer") else iter(())
