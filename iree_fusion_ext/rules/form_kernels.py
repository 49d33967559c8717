"""`form-kernels`: ops are grouped into dispatches whose loops are already tiled, for vectors or for threads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from iree_fusion_ext.backends.cpu import CpuBackend
from iree_fusion_ext.backends.dispatch import Scheduled
from iree_fusion_ext.backends.gpu import GpuBackend
from iree_fusion_ext.engine.driver import option, prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.fusion.edits import kernels_of
from iree_fusion_ext.fusion.kernels import KernelGroup, check_op
from iree_fusion_ext.fusion.partition import partition
from iree_fusion_ext.ir import build_flow, constants, graph
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Concat, Insert, Pad, Reshape, Slice, View, element_count, shape_of
from iree_fusion_ext.rules import cost, patches
from iree_fusion_ext.schedule.choices import Choices
from iree_fusion_ext.schedule.schedule import MAX_WORKGROUPS

Device: TypeAlias = CpuBackend | GpuBackend
# These have no say in which ops share a kernel, nor in its name.
_FOR_ONE_KERNEL = {
    "vector",
    "vectors",
    "row",
    "rows",
    "order",
    "overlap",
    "unroll",
    "pack",
    "prefetch",
    "workgroup_cycles",
}


@rule("form-kernels", on=Structured, stage="schedule")
def form_kernel(
    root: Structured,
    *,
    vector: str | None = None,
    vectors: int | None = None,
    row: str | None = None,
    rows: int | None = None,
    order: Sequence[str] = (),
    overlap: bool = True,
    unroll: int | None = None,
    pack: bool = True,
    prefetch: bool = True,
    block: int | None = None,
    chunk: int | None = None,
    workgroup_cycles: int | None = None,
    cache_bytes: int | None = None,
    threads: int | None = None,
    team: int | None = None,
    tile: Sequence[int] = (),
    split: int | None = None,
    kernels: Mapping[str, Mapping[str, Any]] | None = None,
) -> Plan | None:
    """relu(x @ W + b)  ->  one dispatch that keeps a tile of the result in registers"""
    if (backend := cost.backend()) is None or constants.splat_of(root.result) is not None:
        return None
    check_op(root, backend)
    choices = Choices(vector, vectors, row, rows, tuple(order), overlap, unroll, pack, prefetch, block, chunk)
    choices = replace(choices, threads=threads, team=team, tile=tuple(tile), split=split)
    backend = _with(replace(backend, choices=choices), workgroup_cycles=workgroup_cycles, cache_bytes=cache_bytes)
    return kernel_ending_in(root, backend)


def _options_for(name: str) -> Mapping[str, Any]:
    kernels = option("kernels") or {}
    own = kernels.get(name, {}) if isinstance(kernels, Mapping) else None
    if not isinstance(own, Mapping) or not set(own) <= _FOR_ONE_KERNEL:
        raise UsageError(f"`kernels` takes, for the name of a kernel, some of {', '.join(sorted(_FOR_ONE_KERNEL))}")
    return own


def _with(backend: Device, **options: Any) -> Device:
    of_machine = {name: each for name in ("workgroup_cycles", "cache_bytes") if (each := options.pop(name, None))}
    chosen = replace(backend.choices, **options)
    chosen = replace(chosen, order=tuple(chosen.order))
    counts = (chosen.vectors, chosen.rows, chosen.unroll, chosen.block, chosen.chunk, chosen.threads, chosen.team)
    sizes = (*counts, chosen.split, *chosen.tile, *of_machine.values())
    if not all(size is None or (isinstance(size, int) and size >= 0) for size in sizes):
        raise UsageError("a size in a schedule must be a whole number")
    powers = (chosen.threads or 1, chosen.team or 1, *chosen.tile)
    if len(chosen.tile) not in (0, 2) or any(power.bit_count() != 1 for power in powers):
        raise UsageError("threads, team and the two sizes of a tile must be powers of two")
    if isinstance(backend, CpuBackend):
        return CpuBackend(replace(backend.device, **of_machine), chosen)
    return replace(backend, choices=chosen)


@rule("form-kernels", on=Pad, stage="schedule")
def form_padding_kernel(root: Pad) -> Plan | None:
    """pad(x)  ->  one dispatch, in place of a fill and a copy"""
    return _copying_kernel(root)


@rule("form-kernels", on=Insert, stage="schedule")
def form_insert_kernel(root: Insert) -> Plan | None:
    """insert_slice(f(x), y)  ->  one dispatch that computes f into its place in y"""
    return _copying_kernel(root)


@rule("form-kernels", on=Concat, stage="schedule")
def form_concat_kernels(root: Concat) -> Plan | None:
    """concat(f(x), g(y))  ->  a dispatch for each part, which computes it into its place"""
    # IREE puts parts that lie one after another in place by itself, and lets them run side by side.
    is_interleaved = any(size != 1 for size in shape_of(root.result)[: root.axis])
    return _copying_kernel(root) if is_interleaved and len(set(root.op.operands)) == len(root.op.operands) else None


@rule("form-kernels", on=Slice, stage="schedule")
def form_slice_kernel(root: Slice) -> Plan | None:
    """return slices of (x @ W)  ->  each is computed into its own result, and none is copied"""
    source, backend = Structured.of(root.source), cost.backend()
    if backend is None or source is None or backend.obstacle(source.nest):
        return None
    parts = [Slice.match(user) for user in graph.users(root.source)]
    returned = [part for part in parts if part and all(map(graph.is_export, graph.users(part.result)))]
    if len(returned) < len(parts) or sum(element_count(part.result) for part in returned) > element_count(root.source):
        return None
    return kernel_ending_in(root, backend, peers=[part.op for part in returned])


@rule("form-kernels", on=Slice, stage="schedule")
def form_slice_copy(root: Slice) -> Plan | None:
    """slice(x), which no kernel reads in place  ->  a copy that a GPU can also launch when it is empty"""
    is_left_over = all(user.name.startswith("flow.") or graph.is_export(user) for user in graph.users(root.result))
    may_be_empty = not root.result.type.has_static_shape and not root.is_plainly_contiguous
    return _copying_kernel(root) if is_left_over and may_be_empty and isinstance(cost.backend(), GpuBackend) else None


def _copying_kernel(root: View) -> Plan | None:
    backend = cost.backend()
    return kernel_ending_in(root, backend) if backend and str(root.result.type.element_type) in backend.types else None


def kernel_ending_in(
    root: View, backend: Device, peers: Sequence[Operation] = (), extremes: Sequence[str] = ()
) -> Plan:
    """`peers` are other users of the root's operand, which each compute their own part of it.

    `extremes` are the combiners of further results, as for `Kernel.with_extremes`.
    """
    prefer(not constants.is_constant(root.result), "constant-result", "the op is computed ahead of time")
    # With kernels in it, IREE moves such a loop into an initializer, and can then fail to schedule that.
    require(not constants.in_constant_loop(root.op), "left-to-iree", "IREE schedules this op: its loop is constant")
    members: dict[Operation, None] = {}
    kernels = []
    stored: list[Operation] = []
    for kernel in kernels_of(root):
        require(not kernel.reads_what_it_overwrote, "overwritten", "the op reads elements that it overwrites")
        backend.can_launch(kernel)
        group = KernelGroup(kernel, backend)
        ops = partition(group, [root.op, *peers], kernel.inputs)
        whole = patches.with_its_image(group.kernel, ops, backend) if isinstance(backend, CpuBackend) else group.kernel
        members |= ops.members
        stored += reversed(ops.stored)
        whole = whole.with_extremes(extremes, MAX_WORKGROUPS)
        scheduled = Scheduled.of(whole, backend)
        own = _options_for(scheduled.name)
        kernels.append(Scheduled.of(whole, _with(backend, **own)) if own else scheduled)
    members = {op: None for op in members if op == root.op or op not in peers}

    def dispatches() -> list[Value]:
        if not isinstance(root, Concat):
            return kernels[0].dispatch(root.op)
        # IREE would merge equal empty tensors, and then copy one for each concat.
        whole = build_flow.alloca(shape_of(root.result), root.result.type.element_type)
        for part in kernels:
            [whole] = part.dispatch(root.op, into=whole)
        return [whole]

    return Plan(
        [*stored, root.op],
        dispatches,
        f"made {'one kernel' if len(kernels) == 1 else f'{len(kernels)} kernels'} of {len(members)} ops",
        members=len(members),
        absorbs=[op for op in reversed(members) if op.name not in Reshape.ROOTS],
        details=lambda: [kernel.described() for kernel in kernels],
    )
