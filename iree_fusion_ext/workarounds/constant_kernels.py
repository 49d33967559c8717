"""IREE evaluates constants on the host, which cannot run a GPU's kernel."""

from __future__ import annotations

from collections.abc import Iterator

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, constants, graph, strings
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import functions_of
from iree_fusion_ext.ir.tensors import is_tensor


@legalization
def compute_constants_on_the_device(module: Module) -> Changes:
    varying = {argument for function in functions_of(module) for argument in function.regions[0].blocks[0].arguments}
    ops = [op for holder in module.body.operations for op in _host_ops(holder.operation)]
    states = {op.attributes["global"] for op in ops if _may_change_global(op)}
    for op in ops:
        is_state = op.name == "util.global.load" and op.attributes["global"] in states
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


def _may_change_global(op: Operation) -> bool:
    """IREE makes a constant of a global that no call changes, even if it is declared mutable."""
    if op.name == "util.global.address":
        return True
    if op.name != "util.global.store" or any(outer.name == "util.initializer" for outer in graph.ancestors(op)):
        return False
    name, source = op.attributes["global"], graph.producer(op.operands[0])
    if source is not None and source.name == "util.global.load":
        return bool(source.attributes["global"] != name)
    declared = strings.look_up(graph.module_of(op), name).attributes
    if source is None or source.name != "arith.constant" or "initial_value" not in declared:
        return True
    return bool(source.attributes["value"] != declared["initial_value"])


def _unwritten_argument(dispatch: Operation) -> Value | None:
    """IREE would not copy a constant behind a barrier before a kernel updates it in place."""
    arguments = list(dispatch.opview.arguments)
    tied = [arguments[tie.value] for tie in dispatch.opview.tied_operands or () if tie.value >= 0]
    return next((argument for argument in arguments if is_tensor(argument) and argument not in tied), None)


def _host_ops(holder: Operation) -> Iterator[Operation]:
    return graph.nested(holder) if holder.name in ("util.func", "util.initializer") else iter(())
