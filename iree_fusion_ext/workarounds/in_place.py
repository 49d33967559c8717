"""Gives a dispatch's result a buffer of its own, where IREE would reuse one that is still being read."""

from __future__ import annotations

from iree_fusion_ext.analysis.updates import accumulates, overwritten, reads_of, updated_in_place
from iree_fusion_ext.engine.legalization import Changes, legalization, needs_flag
from iree_fusion_ext.ir import build, build_flow, graph, strings
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.expr import Dynamic
from iree_fusion_ext.ir.module import all_ops, ops_named
from iree_fusion_ext.ir.tensors import Concat, Reshape, behind_reshapes, is_tensor


@legalization
def separate_results(module: Module) -> Changes:
    """IREE leaves a result where it is if it is tied to an operand, so each of these gets a new buffer as one.

    A result that goes on to overwrite part of a tensor is otherwise computed right there, even while the kernel, or a
    later one, still reads that tensor. And in place of copying the result of a kernel without inputs, IREE runs the
    kernel again, then merges the two runs as equal, so that two updates in place land in one buffer. And to
    compute one result inside a concat, it moves the kernel down, even past a branch or a loop that reads another.
    """
    ops = all_ops(module)
    overwrites = [op for op in ops if overwritten(op)]
    for op in overwrites:
        yield from _separate_source(op)
    for op in filter(_is_untied_kernel, ops):
        has_inputs = any(map(is_tensor, op.opview.arguments))
        is_captured = len(op.results) > 1 and any(
            user.block != op.block for result in op.results for user, _ in reads_of(result)
        )
        if is_captured or ((overwrites or not has_inputs) and not all(map(_is_only_read, op.results))):
            yield op, "its results get buffers of their own"
            _tie_to_new_buffers(op)


@needs_flag("--iree-stream-partitioning-favor=debug")
def keep_reads_before_updates(module: Module) -> Changes:
    """IREE orders groups of concurrent dispatches by their operands alone, so an update can overtake an earlier read.

    The cure is a flag, since IREE cannot read back the attribute that would say the same of one function.
    """
    for function in ops_named(module, "util.func"):
        updated = (tensor for op in graph.nested(function) for tensor in updated_in_place(op))
        if any(len({user for user, _ in reads_of(behind_reshapes(tensor))}) > 1 for tensor in updated):
            yield function, "dispatches run one after another"


def _separate_source(op: Operation) -> Changes:
    """IREE's own dispatches cannot be tied from here. A barrier keeps them apart too, but waits for the device."""
    position = list(op.operands).index(op.opview.update) if op.name == "flow.tensor.update" else 0
    source, whole = op.operands[position], overwritten(op)
    maker = graph.producer(behind_reshapes(source))
    if maker is None or not maker.name.startswith(("linalg.", "flow.dispatch.region")):
        return
    reads = [(user, number) for user, number in reads_of(behind_reshapes(whole)) if user != op]
    # An op that accumulates into the old contents is tied to them, and IREE then copies them where it has to.
    if reads and not any(accumulates(*read) for read in reads):
        yield op, "what it stores is computed elsewhere first"
        with op.context, op.location, mlir.InsertionPoint(op):
            op.operands[position] = build.barrier(source)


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
    view, sizes = op.opview, iter(op.opview.result_dims)
    shapes = [tuple(size if size >= 0 else Dynamic(next(sizes)) for size in result.type.shape) for result in op.results]
    with op.context, op.location, mlir.InsertionPoint(op):
        results = [(shape, result.type.element_type) for shape, result in zip(shapes, op.results, strict=True)]
        buffers = [build_flow.alloca(*result) for result in results]
        tied = build_flow.dispatch(op.attributes["entry_points"], view.workload, view.arguments, results, buffers)
    for old, new in zip(op.results, tied, strict=True):
        old.replace_all_uses_with(new)
    op.erase()
