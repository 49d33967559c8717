"""Puts a whole `scf.for`, such as a recurrent layer's, into one kernel. The carried tensors stay on the stack."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import inf

from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.fusion import edits, views
from iree_fusion_ext.fusion.kernels import Backend, check_op
from iree_fusion_ext.fusion.partition import Fusion, Partition, Producer, partition
from iree_fusion_ext.ir import constants, graph
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.expr import Dynamic, Expr, Index, Loop, variables
from iree_fusion_ext.ir.loops import TIE, Carried, CountedLoop
from iree_fusion_ext.ir.scalars import Apply, Outer, Position, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import element_count, is_size, shape_of, size_from
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Load, Temporary


@dataclass(frozen=True)
class LoopKernel:
    kernel: Kernel
    results: list[Carried]
    """In the order of the kernel's."""
    ops: Partition


def kernel_of(loop: CountedLoop, backend: Backend) -> LoopKernel:
    """The first axis of the states is shared out among workgroups, if no step mixes its rows."""
    first = next((tensor.shape for tensor in loop.carried if tensor.row is None), ())
    batch = Loop(first[0]) if len(first) > 1 and first[0] != 1 else None
    return _with_batch(loop, backend, batch) or _with_batch(loop, backend, None)  # type: ignore[return-value]


def _copy(target: Load, value: Load, is_scanned: bool = False, stores_results: bool = False) -> Compute:
    return Compute(tuple(value.loops), (Store(target, value),), is_scanned, stores_results)


def _with_batch(loop: CountedLoop, backend: Backend, batch: Loop | None) -> LoopKernel | None:
    carried = [tensor for tensor in loop.carried if tensor.row is None or tensor.result is not None]
    indices = [_index(shape_of(tensor.new), batch) for tensor in carried]
    if batch is not None and not all(batch in index for index in indices):
        return None
    shared = () if batch is None else (batch,)
    nexts = [
        Load(Temporary(f"next{n}", tensor.element), index)
        for n, (tensor, index) in enumerate(zip(carried, indices, strict=True))
    ]
    group = _Step(
        Kernel(tuple(_copy(to, Load(tensor.new, to.index)) for to, tensor in zip(nexts, carried, strict=True)), shared),
        backend,
    )
    ops = partition(group, [loop.end, *(tensor.row.op for tensor in carried if tensor.row)], group.kernel.inputs)
    step = group.kernel
    states = {
        tensor.held: Temporary(f"state{n}", tensor.element) for n, tensor in enumerate(carried) if tensor.row is None
    }
    nexts = [compute.targets[0] for compute in step.computes[-len(carried) :]]
    for tensor, following in zip(carried, nexts, strict=True):
        if step.shared != shared or edits.shareable(shared, [following, *_reads_of(tensor, step)]) != shared:
            return None
    return LoopKernel(*_around(step, carried, nexts, states, loop), ops)


def _reads_of(tensor: Carried, step: Kernel) -> list[Load]:
    reads = [load for load in step.loads if load.source == tensor.held]
    require(tensor.row is None or not reads, "loop-stays", "a step reads what earlier steps stacked")
    require(not any(load.guard for load in reads), "loop-stays", "a step pads or joins its state")
    return reads


def _around(
    step: Kernel, carried: list[Carried], nexts: list[Load], states: dict[Value, Temporary], loop: CountedLoop
) -> tuple[Kernel, list[Carried]]:
    """The step with the copies that start, carry on and store its states, and what the results stand for."""
    starts, updates, stacks, ends = [], [], [], []
    for tensor, following in zip(carried, nexts, strict=True):
        if tensor.row is not None:
            target = Load(tensor.result, tensor.row.position_of(tensor.new, following.index))
            stacks.append((tensor, _copy(target, following, is_scanned=True, stores_results=True)))
            continue
        state = replace(following, source=states[tensor.held])
        starts.append(_copy(state, Load(tensor.init, state.index)))
        updates.append(_copy(state, following, is_scanned=True))
        if tensor.result is not None:
            ends.append((tensor, _copy(replace(state, source=tensor.result), state, stores_results=True)))
    in_scratch = {load: replace(load, source=states[load.source]) for load in step.loads if load.source in states}
    scanned = (replace(compute, is_scanned=True) for compute in edits.with_loads(step, in_scratch).computes)
    kernel = Kernel((*starts, *scanned, *updates, *(compute for _, compute in [*stacks, *ends])), step.shared)
    return _counted_inside(kernel, loop), [tensor for tensor, _ in [*stacks, *ends]]


def _index(shape: Index, batch: Loop | None) -> Index:
    own: list[Expr] = [Loop(size) if size != 1 else 0 for size in shape]
    first = next((axis for axis, size in enumerate(shape) if size != 1), None)
    if batch is not None and first is not None and shape[first] == batch.size:
        own[first] = batch
    return tuple(own)


def _counted_inside(kernel: Kernel, loop: CountedLoop) -> Kernel:
    """With a loop of the kernel's own for the counter, and nothing else that the body defines."""
    steps = Loop(loop.count)

    def counted(node: Scalar) -> Scalar:
        if not (isinstance(node, Outer) and is_size(node) and graph.defined_inside(node.value, loop.op)):
            return node
        position = Position(size_from(node.value))
        return position if position.type == node.type else Apply("arith.index_cast", (position,), node.type)

    kernel = replace(kernel.rewritten(counted).at({Dynamic(loop.counter): steps}), scan=steps)  # type: ignore[dict-item]
    needed = [
        *kernel.inputs,
        *(node.value for compute in kernel.computes for node in compute.nodes if isinstance(node, Outer)),
        *(
            variable.value
            for compute in kernel.computes
            for variable in variables(*compute.exprs())
            if isinstance(variable, Dynamic)
        ),
    ]
    inner = next((value for value in needed if graph.defined_inside(value, loop.op)), None)
    source = None if inner is None else graph.producer(inner)
    require(
        inner is None, "loop-stays", f"no kernel takes the {'state' if source is None else source.name} in its body"
    )
    return kernel


class _Step:
    """The body's ops. Each is inlined where that computes nothing twice, and is otherwise a compute of its own."""

    max_inputs: float = inf
    max_operations: float = inf
    sees_through_views = True

    def __init__(self, kernel: Kernel, backend: Backend) -> None:
        self.kernel, self.backend = kernel, backend

    def can_fuse(self, producer: Producer) -> Fusion | None:
        op = producer.op
        is_splat = constants.splat_of(op.results[0]) is not None
        if not edits.uses_of(self.kernel, op) or (producer.is_outside and not is_splat):
            return None
        if (kernel := self._with(op, is_splat)) is None:
            return None

        def commit() -> list[Value]:
            self.kernel = kernel
            return kernel.inputs

        return Fusion(commit)

    def _with(self, op: Operation, is_splat: bool) -> Kernel | None:
        uses = edits.uses_of(self.kernel, op)
        loads = [load for _, load in uses]
        if op.name == TIE:
            return edits.with_loads(self.kernel, {load: replace(load, source=op.operands[0]) for load in loads})
        if is_splat or (view := Structured.match(op)) is None:
            return views.inlined(self.kernel, op)
        check_op(view, self.backend)
        once = sum(compute.evaluations(load) for compute, load in uses) <= element_count(view.result)
        is_plain = not any(load.guard or load.gathered for load in loads)
        if view.nest.only_moves_data or (is_plain and once and view.nest.is_elementwise):
            return edits.inlined(self.kernel, view)
        if not is_plain or len({output.index for output in view.nest.outputs}) > 1:
            return None
        return edits.with_earlier_compute(self.kernel, view, loads, edits.shareable(self.kernel.shared, loads))
