"""Checks that a kernel is well formed. A mistake in one would otherwise show as a wrong number, or not at all."""

from __future__ import annotations

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import bounds
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce, Temporary, loops_behind


class InvalidKernelError(Exception):
    pass


def check(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidKernelError(problem)


def verify(kernel: Kernel) -> None:
    scratch = {target.source for target in kernel.scratch_targets}
    stored: set[object] = set()
    for compute in kernel.computes:
        check(all(load.source in stored for load in compute.loads if load.source in scratch), "a read before the write")
        stored |= {target.source for target in compute.targets}
        _verify_compute(compute, kernel)
    scanned = [number for number, compute in enumerate(kernel.computes) if compute.is_scanned]
    check(not scanned or scanned[-1] - scanned[0] + 1 == len(scanned), "the scan is in two pieces")
    check(not (kernel.keys and kernel.computes[-1].is_scanned), "the results are stored for each chunk")
    is_flat = isinstance(kernel.computes[-1].targets[0].source, Buffer)
    check(is_flat or not kernel.reads_what_it_overwrote, "a read of an element that another point overwrites")


def _verify_compute(compute: Compute, kernel: Kernel) -> None:
    bound = {*kernel.shared, *compute.loops, kernel.scan if compute.is_scanned else None}
    used = loops_behind([*(store.value for store in compute.stores), *compute.targets])
    check(all(loop in bound or loop.size == 0 for loop in used), "a loop is used outside of itself")
    for store in compute.stores:
        check(store.value.type == store.target.type, f"a {store.value.type} is stored as a {store.target.type}")
    for reduction in compute.reductions:
        types = [[value.type for value in part] for part in (reduction.inits, reduction.updates)]
        check(types[0] == types[1], "a reduction's updates do not have the types of its tuple")
        check(not scalars.find(Reduce, reduction.updates), "a reduction inside another")
    for access in (*compute.loads, *compute.targets):
        # On buffers, only the schedule knows how far a block's first row and a packed operand's panel go.
        is_placed = any(loop.size == 0 or loop in (*kernel.shared, kernel.keys) for loop in access.loops)
        if not (isinstance(access.source, Buffer) and is_placed):
            _verify_access(access)


def _verify_access(access: Load) -> None:
    if isinstance(access.source, Temporary):
        return
    shape = (access.source.size,) if isinstance(access.source, Buffer) else shape_of(access.source)
    check(len(shape) == len(access.index), "an index has the wrong rank")
    for position, size in zip(access.index, shape, strict=True):
        if not access.guard and isinstance(size, int) and (reach := bounds(position)) is not None:
            check(reach[0] >= 0 and reach[1] < size, f"an access reaches from {reach[0]} to {reach[1]} of {size}")
