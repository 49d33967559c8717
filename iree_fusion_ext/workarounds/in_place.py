"""Gives results memory of their own, wherever IREE would share it wrongly."""

from __future__ import annotations

from collections.abc import Iterator

from iree_fusion_ext.engine.legalization import Changes, legalization, needs_flag
from iree_fusion_ext.ir import build, build_flow, graph, strings
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.expr import Dynamic
from iree_fusion_ext.ir.module import all_ops, ops_named
from iree_fusion_ext.ir.structured import Structured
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
    overwrites = [op for op in ops if _overwritten(op)]
    for op in overwrites:
        yield from _separate_source(op)
    for op in filter(_is_untied_kernel, ops):
        has_inputs = any(map(is_tensor, op.opview.arguments))
        is_captured = len(op.results) > 1 and any(
            user.block != op.block for each in op.results for user, _ in _reads(each)
        )
        if is_captured or ((overwrites or not has_inputs) and not all(map(_is_only_read, op.results))):
            yield op, "its results get buffers of their own"
            _tie_to_new_buffers(op)


@legalization
def keep_shared_tensors_intact(module: Module) -> Changes:
    """IREE updates a tensor in place at its last use, even the caller's input, or one that a barrier has passed on.

    A later use makes it copy the tensor first.
    """
    pending = [each for op in all_ops(module) for each in _updated_in_place(op)]
    candidates = dict.fromkeys(pending)
    while pending:
        sources = [each for each in _may_be_the_same_memory(pending.pop()) if each not in candidates]
        candidates |= dict.fromkeys(sources)
        pending += sources
    for tensor in list(filter(_is_shared, candidates)):
        block = graph.defining_block(tensor)
        yield graph.producer(tensor) or block.owner.operation, "it is copied before it is updated"
        is_entry = block == block.region.blocks[0]
        for each in block.region.blocks if is_entry else [block]:
            last = each.operations[len(each.operations) - 1].operation
            with last.location, mlir.InsertionPoint(last):
                build.create("util.optimization_barrier", [tensor], [tensor.type])


def _may_be_the_same_memory(tensor: Value) -> list[Value]:
    """Any op but a dispatch may fold away and pass an operand on."""
    op = graph.producer(tensor) or tensor.owner.owner.operation
    if op.name == "flow.dispatch" or op.name in ("util.func", "util.initializer"):
        return []
    ends = (each for each in graph.nested(op) if each.name in ("scf.yield", "scf.condition"))
    return [each for each in (*op.operands, *(value for end in ends for value in end.operands)) if is_tensor(each)]


def _is_shared(tensor: Value) -> bool:
    if (source := graph.producer(tensor, "hal.tensor.import")) is not None:
        is_storage = any(user.name == "hal.tensor.alias" for user in graph.users(source.opview.source))
        return not is_storage and "consume" not in source.attributes
    neighbours = [graph.producer(tensor), *(user for user, _ in _reads(tensor))]
    return any(op is not None and op.name == "util.optimization_barrier" for op in neighbours)


@needs_flag("--iree-stream-partitioning-favor=debug")
def keep_reads_before_updates(module: Module) -> Changes:
    """IREE orders groups of concurrent dispatches by their operands alone, so an update can overtake an earlier read.

    The cure is a flag, since IREE cannot read back the attribute that would say the same of one function.
    """
    for function in ops_named(module, "util.func"):
        updated = (each for op in graph.nested(function) for each in _updated_in_place(op))
        if any(len({user for user, _ in _reads(behind_reshapes(each))}) > 1 for each in updated):
            yield function, "dispatches run one after another"


def _updated_in_place(op: Operation) -> list[Value]:
    if op.name == "flow.dispatch" and "tied_operands" in op.attributes:
        return [op.opview.arguments[each.value] for each in op.attributes["tied_operands"] if each.value >= 0]
    if op.name.startswith("iree_linalg_ext.") and op.results:
        return list(filter(_has_contents, list(op.operands)[-len(op.results) :]))
    inits = [each for number, each in enumerate(op.operands) if _accumulates(op, number)]
    updated = inits if (whole := _overwritten(op)) is None else [whole]
    return list(filter(_has_contents, updated))


def _has_contents(tensor: Value) -> bool:
    return graph.producer(tensor, "tensor.empty", "linalg.fill", "arith.constant") is None


def _overwritten(op: Operation) -> Value | None:
    """The tensor whose memory the op stores into, if something may read it."""
    if op.name == "hal.tensor.alias":
        imports = (user.result for user in graph.users(op.opview.storage) if user.name == "hal.tensor.import")
        return next((each for each in imports if graph.users(each)), None)
    if op.name not in ("tensor.insert_slice", "flow.tensor.update"):
        return None
    whole = op.operands[op.name == "tensor.insert_slice"]
    return None if graph.producer(whole, "tensor.empty", "linalg.fill") else whole


def _separate_source(op: Operation) -> Changes:
    """IREE's own dispatches cannot be tied from here. A barrier keeps them apart too, but waits for the device."""
    position = list(op.operands).index(op.opview.update) if op.name == "flow.tensor.update" else 0
    source, whole = op.operands[position], _overwritten(op)
    maker = graph.producer(behind_reshapes(source))
    if maker is None or not maker.name.startswith(("linalg.", "flow.dispatch.region")):
        return
    reads = [(user, number) for user, number in _reads(behind_reshapes(whole)) if user != op]
    # An op that accumulates into the old contents is tied to them, and IREE then copies them where it has to.
    if reads and not any(_accumulates(*each) for each in reads):
        yield op, "what it stores is computed elsewhere first"
        with op.context, op.location, mlir.InsertionPoint(op):
            op.operands[position] = build.barrier(source)


def _reads(value: Value) -> Iterator[tuple[Operation, int]]:
    for use in value.uses:
        if (user := use.owner.operation).name in Reshape.ROOTS:
            yield from _reads(user.result)
        elif user.name != "tensor.dim":
            yield user, use.operand_number


def _accumulates(op: Operation, operand: int) -> bool:
    is_init = op.name in Structured.ROOTS and operand >= len(op.operands) - len(op.results)
    return is_init and any(True for _ in op.regions[0].blocks[0].arguments[operand].uses)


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
    shapes = [tuple(size if size >= 0 else Dynamic(next(sizes)) for size in each.type.shape) for each in op.results]
    with op.context, op.location, mlir.InsertionPoint(op):
        buffers = [
            build.create("flow.tensor.alloca", [size.value for size in shape if isinstance(size, Dynamic)], [each.type])
            for shape, each in zip(shapes, op.results, strict=True)
        ]
        results = [(shape, each.type.element_type) for shape, each in zip(shapes, op.results, strict=True)]
        tied = build_flow.dispatch(
            op.attributes["entry_points"], view.workload, view.arguments, results, [each.result for each in buffers]
        )
    for old, new in zip(op.results, tied, strict=True):
        old.replace_all_uses_with(new)
    op.erase()
