"""Gives a kernel's results memory of their own, wherever IREE would share it wrongly."""

from __future__ import annotations

from iree_fusion_ext.ir import build, graph, strings
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.tensors import Concat, Reshape, is_tensor


def separate_results(module: Module) -> None:
    """IREE leaves a result where it is if it is tied to an operand, so each of these gets a new buffer as one.

    A result that goes on to overwrite part of a tensor is otherwise computed right there, even while the kernel, or a
    later one, still reads that tensor. And in place of copying the result of a kernel without inputs, IREE runs the
    kernel again, then merges the two runs as equal, so that two updates in place land in one buffer.
    """
    ops = all_ops(module)
    overwrites = any(map(_overwrites, ops))
    for op in filter(_is_untied_kernel, ops):
        has_inputs = any(map(is_tensor, op.opview.arguments))
        if (overwrites or not has_inputs) and not all(map(_is_only_read, op.results)):
            _tie_to_new_buffers(op)


def _overwrites(op: Operation) -> bool:
    """Whether the op stores into memory that something may read."""
    if op.name == "hal.tensor.alias":
        storage = op.opview.storage
        return any(user.name == "hal.tensor.import" and graph.users(user.result) for user in graph.users(storage))
    whole = {"tensor.insert_slice": 1, "flow.tensor.update": 0}.get(op.name)
    return whole is not None and graph.producer(op.operands[whole], "tensor.empty", "linalg.fill") is None


def _is_untied_kernel(op: Operation) -> bool:
    if op.name != "flow.dispatch" or "tied_operands" in op.attributes:
        return False
    return strings.look_up(graph.module_of(op), op.attributes["entry_points"][0]).name == "stream.executable"


def _is_only_read(value: Value) -> bool:
    """Many ops fold away and pass their operand on, so only those are trusted that do not."""

    def reads(user: Operation) -> bool:
        if user.name in (*Reshape.ROOTS, "hal.tensor.barrier"):
            return all(map(_is_only_read, user.results))
        joins = Concat.match(user) is not None and len(user.operands) > 1
        return joins or user.name == "hal.tensor.export" or _is_untied_kernel(user)

    return all(map(reads, graph.users(value)))


def _tie_to_new_buffers(op: Operation) -> None:
    """The executable stays as it is: a result's binding comes last either way."""
    view = op.opview
    with op.context, op.location, mlir.InsertionPoint(op):
        sizes = list(view.result_dims)
        remaining = iter(sizes)
        buffers = [
            build.create(
                "flow.tensor.alloca",
                [next(remaining) for size in result.type.shape if size < 0],
                [result.type],
            ).result
            for result in op.results
        ]
        groups = [list(view.workload), [*view.arguments, *buffers], [*view.argument_dims, *sizes], sizes]
        tied = [mlir.IntegerAttr.get(mlir.IndexType.get(), len(view.arguments) + n) for n in range(len(buffers))]
        new = build.create(
            "flow.dispatch",
            [value for group in groups for value in group],
            [result.type for result in op.results],
            entry_points=op.attributes["entry_points"],
            tied_operands=mlir.ArrayAttr.get(tied),
            operandSegmentSizes=build.segments(*groups),
        )
    for old, result in zip(op.results, new.results, strict=True):
        old.replace_all_uses_with(result)
    op.erase()
