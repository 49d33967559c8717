"""Decides whether a convolution or a pooling computes its input itself, a patch at a time, or reads it from memory."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from math import ceil, prod

from iree_fusion_ext.backends.cpu import CpuBackend
from iree_fusion_ext.engine.driver import considering, prefer
from iree_fusion_ext.fusion import edits, views
from iree_fusion_ext.fusion.kernels import KernelGroup, check_op
from iree_fusion_ext.fusion.partition import Partition, partition
from iree_fusion_ext.ir import constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.expr import Loop, estimate, iterations, linearize, loops_in, stride
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Pad, Reshape, byte_count, element_count, shape_of
from iree_fusion_ext.kernel import patches
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.schedule.cpu import blocking
from iree_fusion_ext.schedule.staging import row_bytes
from iree_fusion_ext.target.machine import Machine

_MAX_VECTORS, _MIN_PATCHES, _MAX_ROWS = 4, 8, 32
_COLUMNS, _MAX_COLUMNS = 14, 28


def with_its_image(kernel: Kernel, members: Partition, backend: CpuBackend) -> Kernel:
    """The kernel with the one before it, whose ops then join `members`, or else as it is."""
    [consumer, *others] = kernel.computes
    if others or kernel.overwrites is not None or (image := _image_of(consumer)) is None:
        return kernel
    so_far, reader = Partition(dict(members.members)), kernel
    while (op := _sole_source(image, so_far)) is not None:
        with considering(op):
            if view := Pad.match(op) or Reshape.match(op):
                reader, image = views.inlined(reader, op, may_test_often=True) or reader, view.source
                so_far.members[op] = None
                continue
            if (root := Structured.match(op)) and (found := _cheapest(root, kernel, reader.computes[0], backend)):
                members.members |= so_far.members | found[1].members
                return found[0]
        break
    return kernel


def _image_of(compute: Compute) -> Value | None:
    """What it reads in windows or in tiles, each channel apart from the others."""
    if compute.is_conditional or any(map(scalars.can_trap, compute.nodes)):
        return None
    loads = [load for load in compute.loads if load.index and not load.gathered and load.index[-1] in compute.loops]
    if len(compute.reductions) == 1 and compute.reductions[0].slides:
        loads = [load for load in loads if load in compute.reductions[0].loads and compute.reuse(load) == 1]
    elif not compute.choosing_loops:
        return None
    counts = Counter(load.source for load in loads if not constants.is_constant(load.source))
    return max(counts, key=counts.__getitem__, default=None)


def _sole_source(image: Value, so_far: Partition) -> Operation | None:
    """The op that makes it, if nothing else needs that."""
    op = graph.producer(image)
    if op is None or len(op.results) > 1 or op.block != next(iter(so_far.members)).block:
        return None
    return op if all(so_far.holds(user, through_views=True) for user in graph.users(image)) else None


def _cheapest(
    root: Structured, apart: Kernel, consumer: Compute, backend: CpuBackend
) -> tuple[Kernel, Partition] | None:
    reads = [load for load in consumer.loads if load.source == root.result]
    if not reads or any(load.gathered or load.index[-1] not in consumer.loops for load in reads):
        return None
    check_op(root, backend)
    group = KernelGroup(edits.kernels_of(root)[0], backend, may_keep=False)
    ops = partition(group, [root.op], group.kernel.inputs)
    [producer, *others] = group.kernel.computes
    if others or not producer.is_product or any(map(scalars.can_trap, producer.nodes)):
        return None
    stored = backend.cycles(group.kernel) + backend.cycles(apart) + backend.cycles_to_copy(root.result)
    candidates = list(_candidates(producer, consumer, reads[0], backend))
    for candidate in candidates:
        backend.can_fuse(candidate)
    if not candidates:
        return None
    best = min(candidates, key=backend.cycles)
    repeats = iterations(best.computes[0].loops) / element_count(root.result)
    prefer(
        backend.cycles(best) < stored,
        "recomputed",
        f"in patches that fit the stack, each element would be computed {repeats:.2f} times",
    )
    return best, ops


def _candidates(producer: Compute, consumer: Compute, read: Load, backend: CpuBackend) -> Iterator[Kernel]:
    """For each number of channels, the largest patch that fits the stack and leaves work for every thread."""
    machine, address = backend.device, linearize(read.index, shape_of(read.source))
    *pixels, channels = sorted(
        (loop for loop in loops_in(address) if loop in consumer.loops),
        key=lambda loop: -estimate(stride(address, loop)),
    )
    if not pixels or channels is not read.index[-1] or not isinstance(channels.size, int):
        return
    weights = sum(byte_count(load.source) for load in producer.factors if constants.is_constant(load.source))
    widths = {min(vectors * machine.lanes, channels.size) for vectors in range(1, _MAX_VECTORS + 1)}
    for width in sorted(width for width in widths if channels.size % width == 0):
        if weights * width > machine.cache_bytes * channels.size:
            return
        # Whichever is the larger of the weights and the pixels passes through the cache only once.
        first, last = ({channels: width}, {}) if weights > machine.cache_bytes // 2 else ({}, {channels: width})
        fitting = (
            _first_that_fits(producer, consumer, (first | cut | last for cut in _cuts(pixels, columns)), machine)
            for columns in _steps(pixels[-1], _MAX_COLUMNS)[:1] + _steps(pixels[-1], _COLUMNS)[:1]
        )
        yield from sorted(filter(None, fitting), key=lambda kernel: iterations(kernel.computes[0].loops))[:1]


def _first_that_fits(
    producer: Compute, consumer: Compute, cuts: Iterable[dict[Loop, int]], machine: Machine
) -> Kernel | None:
    """`cuts` get ever smaller, so they are bisected."""

    def may_fit(steps: dict[Loop, int]) -> bool:
        count = prod(ceil(estimate(loop.size) / step) for loop, step in steps.items())
        return count >= _MIN_PATCHES and 4 * prod(steps.values()) <= machine.stack_bytes

    @cache
    def joined(number: int) -> Kernel | None:
        return patches.joined(producer, consumer, tried[number])

    def fits(number: int) -> bool:
        kernel = joined(number)
        return kernel is None or estimate(row_bytes(kernel)) <= blocking.stack_room(kernel, machine)

    tried = list(filter(may_fit, cuts))
    first = 0 if tried and fits(0) else bisect_left(range(len(tried)), True, key=fits)
    return joined(first) if first < len(tried) else None


def _cuts(pixels: Sequence[Loop], columns: int) -> Iterator[dict[Loop, int]]:
    """Ever smaller patches of that many columns."""
    *outer, across = pixels
    steps = dict.fromkeys(outer, 1)
    for down in outer[-1:]:
        yield from (steps | {down: rows, across: columns} for rows in _steps(down, _MAX_ROWS))
    yield from (steps | {across: fewer} for fewer in _steps(across, columns))


def _steps(loop: Loop, most: int) -> list[int]:
    """Those that cut it into nearly equal parts, largest first."""
    if not isinstance(size := loop.size, int):
        return []
    return list(dict.fromkeys(ceil(size / ceil(size / step)) for step in range(min(most, size), 0, -1)))
