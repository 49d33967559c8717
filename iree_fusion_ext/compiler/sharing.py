"""Finds the inputs and results that can use the caller's own memory, without a copy. Any doubt means a copy."""

from __future__ import annotations

from iree_fusion_ext.analysis.origins import Origins
from iree_fusion_ext.compiler.kernel_files import is_our_kernel
from iree_fusion_ext.compiler.signatures import add_entry, entry_points
from iree_fusion_ext.ir import graph, strings
from iree_fusion_ext.ir.bindings import Module, Operation, Value
from iree_fusion_ext.ir.tensors import Recast, Reshape, Slice
from iree_fusion_ext.runtime.sharing import SHARING, Sharing

_RENAMES = (*Reshape.ROOTS, *Recast.ROOTS, "flow.tensor.tie_shape")
_WITHOUT_VECTORS = ("tensor.dim", "util.optimization_barrier")


def declare_sharing(module: Module) -> None:
    for function, body in entry_points(module):
        returns = [op for op in graph.nested(body) if op.name == "util.return"]
        inputs = list(body.regions[0].blocks[0].arguments)[: len(function.regions[0].blocks[0].arguments)]
        read_only = [number for number, argument in enumerate(inputs) if _is_only_read(argument)]
        # IREE computes once, and keeps, what depends on no input.
        origins, results = Origins(body), returns[0].operands if len(returns) == 1 else []
        varies = [any(origin.input >= 0 for origin in origins.of([result])) for result in results]
        fresh = [number for number, result in enumerate(results) if _is_fresh(result) and varies[number]]
        unaligned = [number for number in read_only if _only_our_kernels_read(inputs[number])]
        add_entry(function, SHARING, Sharing(read_only, fresh, unaligned).to_json())


def _only_our_kernels_read(value: Value) -> bool:
    def takes_any_address(user: Operation) -> bool:
        if user.name in (*_RENAMES, "hal.tensor.import"):
            return _only_our_kernels_read(user.result)
        if user.name == "flow.dispatch":
            return is_our_kernel(strings.look_up(graph.module_of(user), user.attributes["entry_points"][0]))
        return user.name in _WITHOUT_VECTORS or user.name.startswith("hal.buffer_view.")

    return all(map(takes_any_address, graph.users(value)))


def _is_only_read(value: Value, but: Operation | None = None) -> bool:
    def reads(user: Operation, position: int) -> bool:
        if user.name in (*_RENAMES, *Slice.ROOTS, "hal.tensor.import"):
            return "consume" not in user.attributes and _is_only_read(user.result)
        if user.name == "util.optimization_barrier":
            return not graph.users(*user.results)
        if user.name == "flow.dispatch":
            return position - len(user.opview.workload) not in _tied_operands(user)
        return user.name in ("tensor.extract", "tensor.dim") or user.name.startswith("hal.buffer_view.") or _joins(user)

    uses = ((use.owner.operation, use.operand_number) for use in value.uses)
    return all(reads(user, position) for user, position in uses if but is None or user != but)


def _tied_operands(dispatch: Operation) -> list[int]:
    return [tie.value for tie in dispatch.attributes["tied_operands"]] if "tied_operands" in dispatch.attributes else []


def _joins(op: Operation) -> bool:
    """A concat with parts that are known to be empty folds away."""
    return op.name == "tensor.concat" and sum(0 not in operand.type.shape for operand in op.operands) > 1


def _is_fresh(value: Value, user: Operation | None = None) -> bool:
    """Whether it comes straight from a dispatch, and goes nowhere else but to ops that read it."""
    op = graph.producer(value)
    if op is None:
        return False
    if user is None:
        return op.name == "hal.tensor.export" and len(list(value.uses)) == 1 and _is_fresh(op.operands[0], op)
    if list(user.operands).count(value) > 1 or not _is_only_read(value, but=user):
        return False
    if op.name in (*_RENAMES, "hal.tensor.barrier"):
        return _is_fresh(op.operands[graph.result_number(value)], op)
    if op.name == "flow.dispatch":
        ties = _tied_operands(op)
        tie = ties[graph.result_number(value)] if ties else -1
        return tie < 0 or _is_fresh(op.opview.arguments[tie], op)
    return op.name in ("tensor.empty", "flow.tensor.alloca") or _joins(op)
