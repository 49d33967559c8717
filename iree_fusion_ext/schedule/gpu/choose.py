"""Puts a GPU's whole schedule together."""

from __future__ import annotations

from dataclasses import replace
from math import ceil

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Loop, estimate, iterations, linearize, product
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce
from iree_fusion_ext.schedule.flatten import flatten
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.blocking import work_in
from iree_fusion_ext.schedule.gpu.mappings import Room, mapping_of, power_above, power_below, steps_in, tiles_in
from iree_fusion_ext.schedule.gpu.schedule import GpuSchedule
from iree_fusion_ext.schedule.schedule import Choices, Staging
from iree_fusion_ext.target.gpu import Gpu

_THREADS, _MIN_THREADS = 256, 64
_STEPS_EACH = 4
# A reduction is split only if each thread would otherwise take about as long as another launch.
_MIN_STEPS_TO_SPLIT = 256
_MIN_STEPS_IN_A_PIECE = 16
_WORKGROUPS_ON_A_UNIT = 2


def choose(kernel: Kernel, staging: Staging, gpu: Gpu, choices: Choices) -> GpuSchedule:
    kernel = flatten(kernel, staging)
    if len(kernel.computes) > 1:
        return _staged(kernel, staging, gpu, choices)
    whole = _alone(kernel.computes[0], gpu, choices)
    return _split(whole, gpu, choices) or whole


def _threads(wanted: int, gpu: Gpu, choices: Choices) -> int:
    threads = choices.threads or min(power_above(wanted), _THREADS)
    return min(max(threads, _MIN_THREADS, gpu.subgroup), power_below(gpu.max_threads))


def _alone(compute: Compute, gpu: Gpu, choices: Choices) -> GpuSchedule:
    # Smaller workgroups spread a small compute over more multiprocessors.
    threads = _threads(max(work_in(compute) // gpu.units, steps_in(compute) // _STEPS_EACH), gpu, choices)
    mapping = mapping_of(compute, Room(threads, gpu.units, gpu.shared_bytes), choices)
    return GpuSchedule(Kernel((compute,)), (mapping,))


def _staged(kernel: Kernel, staging: Staging, gpu: Gpu, choices: Choices) -> GpuSchedule:
    *earlier, last = kernel.computes
    threads = _threads(max(map(work_in, kernel.computes)) // _STEPS_EACH, gpu, choices)
    scratch = {
        target.buffer: estimate(target.buffer.size) * ceil(target.bytes) for each in earlier for target in each.targets
    }
    # Each type that is reduced has a workspace of its own.
    types = {str(reduction.type) for each in kernel.computes for reduction in each.reductions}
    room = Room(threads, None, (gpu.shared_bytes - sum(scratch.values())) // max(1, len(types)))
    blocks = ceil(iterations(kernel.shared) / staging.block)
    # Repeating the earlier computes may at most double the work.
    parts = min(ceil(_WORKGROUPS_ON_A_UNIT * gpu.units / blocks), work_in(last) // sum(map(work_in, earlier)))
    is_shared_out = kernel.stream is None and parts > 1
    mapping = mapping_of(last, replace(room, units=ceil(gpu.units / blocks)) if is_shared_out else room, choices)
    mappings = (*(mapping_of(each, room, choices) for each in earlier), mapping)
    return GpuSchedule(kernel, mappings, staging, min(parts, tiles_in(mapping)) if is_shared_out else 1)


def _split(whole: GpuSchedule, gpu: Gpu, choices: Choices) -> GpuSchedule | None:
    """Two dispatches, where one would have too few workgroups for a long reduction."""
    [compute], [mapping] = whole.kernel.computes, whole.mappings
    if len(compute.reductions) != 1 or (combiner := compute.reductions[0].combiner) is None:
        return None
    [reduction], steps = compute.reductions, steps_in(compute) // mapping.team
    is_worth_it = steps >= _MIN_STEPS_TO_SPLIT and 2 * tiles_in(mapping) <= gpu.units
    most = min(_WORKGROUPS_ON_A_UNIT * gpu.units // tiles_in(mapping), steps // _MIN_STEPS_IN_A_PIECE)
    most = choices.split or (most if is_worth_it else 1)
    cuts = [(_divisor(loop.size, most), loop) for loop in operands.steps_of(reduction) if isinstance(loop.size, int)]
    count, loop = max(cuts, key=lambda cut: cut[0], default=(1, None))
    if count == 1 or loop is None or reduction.term is None:
        return None
    assert isinstance(loop.size, int)
    piece, within, again = Loop(count), Loop(loop.size // count, reduction=True), Loop(count, reduction=True)
    loops = operands.in_memory_order(compute.loops, compute.targets[0])
    sizes = [count, *(each.size for each in loops)]
    partial = Load(Buffer(reduction.type, product(sizes)), (linearize([piece, *loops], sizes),))
    term = scalars.evaluated_at(reduction.term, {loop: piece * within.size + within})
    steps_left = [within if each is loop else each for each in reduction.loops]
    first = Compute((piece, *loops), (Store(partial, Reduce.of(combiner, steps_left, reduction.identity, term)),))
    combined = Reduce.of(combiner, [again], reduction.inits[0], partial.at({piece: again}))
    second = compute.rewritten(lambda node: combined if node is reduction else node)
    return replace(_alone(second, gpu, Choices()), partials=_alone(first, gpu, choices))


def _divisor(size: int, most: int) -> int:
    return max(each for each in range(1, max(1, min(size, most)) + 1) if size % each == 0)
