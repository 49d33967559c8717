"""Puts a GPU's whole schedule together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import ceil
from operator import or_

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Loop, estimate, is_open, iterations, linearize, product
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.narrow import fits
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce, loops_at
from iree_fusion_ext.schedule.choices import Choices
from iree_fusion_ext.schedule.flatten import flatten
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.blocking import staging_of, work_in
from iree_fusion_ext.schedule.gpu.mappings import (
    Room,
    extents_of,
    fastest_tile,
    is_chosen,
    mapping_of,
    power_above,
    power_below,
    steps_in,
)
from iree_fusion_ext.schedule.gpu.operands import Roles
from iree_fusion_ext.schedule.gpu.packing import packings_for
from iree_fusion_ext.schedule.gpu.scalar_tiles import Extents, ScalarTile
from iree_fusion_ext.schedule.gpu.thread_mapping import ThreadMapping
from iree_fusion_ext.schedule.schedule import Level, Schedule, Scope
from iree_fusion_ext.schedule.staging import Staging
from iree_fusion_ext.target.gpu import Gpu

_THREADS, _MIN_THREADS = 256, 64
_STEPS_EACH = 4
# A reduction is split only if each thread would otherwise take about as long as another launch.
_MIN_STEPS_TO_SPLIT = 256
# Matrix instructions are then given a few launches' time, since small pieces leave them waiting for their factors.
_MIN_CYCLES_TO_SPLIT = 25_000
_MIN_STEPS_IN_A_PIECE = 16
_WORKGROUPS_ON_A_UNIT = 2
_PIECES, _MAX_PIECES_OF_ANY_SIZE, _MOST_OF_THE_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 32), 4, 0.8
# On an H100. A launch also takes the host that long.
_LAUNCH_CYCLES, _CYCLES_FOR_A_PARTIAL_SUM = 6000, 0.2


def choose(kernel: Kernel, gpu: Gpu, choices: Choices) -> Schedule:
    staging = staging_of(kernel, gpu, choices)
    kernel = flatten(kernel, staging)
    if len(kernel.computes) > 1:
        return _staged(kernel, staging, gpu, choices)
    [compute] = kernel.computes
    packings = tuple(packings_for(compute)) if choices.pack and _whole_device(compute, gpu, choices).matrices else ()
    compute = compute.with_loads({packing.original: packing.packed for packing in packings})
    if (pieces := _split(compute, gpu, choices)) is None:
        return replace(_alone(compute, gpu, choices), packings=packings)
    first = replace(_alone(pieces[0], gpu, choices), packings=packings)
    return replace(_alone(pieces[1], gpu, Choices()), earlier={pieces[0].targets[0].buffer: first})


def _threads(wanted: int, gpu: Gpu, choices: Choices) -> int:
    threads = choices.threads or min(power_above(wanted), _THREADS)
    return min(max(threads, _MIN_THREADS, gpu.subgroup), power_below(gpu.max_threads))


def _whole_device(compute: Compute, gpu: Gpu, choices: Choices) -> ThreadMapping:
    # Smaller workgroups spread a small compute over more multiprocessors.
    threads = _threads(max(work_in(compute) // gpu.units, steps_in(compute) // _STEPS_EACH), gpu, choices)
    mapping = mapping_of(compute, Room(threads, gpu.units, gpu.shared_bytes, gpu.matrices), choices)
    if not mapping.depth or mapping.matrices or (roles := Roles.of(compute)) is None:
        return mapping
    return _tile_for(extents_of(compute, roles), gpu, choices).mapping(roles)


def _tile_for(product: Extents, gpu: Gpu, choices: Choices) -> ScalarTile:
    """With any number of threads."""
    counts = dict.fromkeys(_threads(count, gpu, choices) for count in (_THREADS, _THREADS // 2, _MIN_THREADS))
    tiles = (fastest_tile(product, Room(count, gpu.units, gpu.shared_bytes, ()), choices) for count in counts)
    return min(filter(None, tiles), key=lambda tile: (not is_chosen(tile, choices), tile.cycles(product, gpu.units)))


def _alone(compute: Compute, gpu: Gpu, choices: Choices) -> Schedule:
    mapping = _whole_device(compute, gpu, choices)
    stage = mapping.stage(compute, "workgroups")
    return Schedule(Kernel((compute,)), (stage,), threads=mapping.threads, workspace=mapping.workspace(compute))


def _staged(kernel: Kernel, staging: Staging, gpu: Gpu, choices: Choices) -> Schedule:
    """Where blocks are few, several workgroups share the last compute of each, and all repeat the earlier ones."""
    *earlier, last = kernel.computes
    threads = _threads(max(map(work_in, kernel.computes)) // _STEPS_EACH, gpu, choices)
    scratch = {target.buffer: estimate(target.buffer.size) * ceil(target.bytes) for target in kernel.scratch_targets}
    # Each type that is reduced or staged has a workspace of its own.
    types = {str(reduction.type) for compute in kernel.computes for reduction in compute.reductions}
    products = [part for compute in kernel.computes for part in compute.reductions if operands.can_stage(part)]
    types |= {
        matrix.stored
        for matrix in gpu.matrices
        if any(all(fits(factor, matrix.element) for factor in part.multiplied) for part in products)
    }
    room = Room(threads, None, (gpu.shared_bytes - sum(scratch.values())) // max(1, len(types)), gpu.matrices)
    blocks = ceil(iterations(kernel.shared) / staging.block)
    # Repeating the earlier computes may at most double the work.
    parts = min(ceil(_WORKGROUPS_ON_A_UNIT * gpu.units / blocks), work_in(last) // sum(map(work_in, earlier)))
    is_shared_out = kernel.scan is None and parts > 1
    final = mapping_of(last, replace(room, units=ceil(gpu.units / blocks)) if is_shared_out else room, choices)
    mappings = [mapping_of(compute, room, choices) for compute in earlier]
    part = Loop(min(parts, final.tiles) if is_shared_out else 1)
    stages = [mapping.stage(compute, "serial") for mapping, compute in zip(mappings, earlier, strict=True)]
    stages.append(final.stage(last, "workgroups", among=part) if is_shared_out else final.stage(last, "serial"))
    scope = Scope(
        (*staging.levels(kernel, "workgroups"), Level((part,), "workgroups")), staging.scanned(kernel, stages)
    )
    workspace = reduce(or_, map(ThreadMapping.workspace, (*mappings, final), kernel.computes))
    return Schedule(kernel, (scope,), threads=threads, workspace=workspace)


def _split(compute: Compute, gpu: Gpu, choices: Choices) -> tuple[Compute, Compute] | None:
    """Two dispatches, where one would have too few workgroups for a long reduction."""
    if not compute.reductions or (reduction := _longest(compute)).combiner is None:
        return None
    mapping, loops = _whole_device(compute, gpu, choices), operands.steps_of(reduction)
    has_scalar_tiles = mapping.depth and not mapping.matrices
    # A short second product, such as that of a ResNet's shortcut, is left to the second dispatch.
    is_alone = iterations(reduction.loops) >= _MOST_OF_THE_STEPS * steps_in(compute) and has_scalar_tiles
    if len(compute.reductions) > 1 and not (is_alone and _are_independent(compute.reductions)):
        return None

    def cut(most: int) -> tuple[int, Loop | None]:
        cuts = ((_divisor(loop.size, most), loop) for loop in loops if isinstance(loop.size, int))
        return max(cuts, key=lambda found: found[0], default=(1, None))

    if choices.split:
        count, loop = cut(choices.split)
    elif has_scalar_tiles:
        # The pieces of a product whose size is open may grow far beyond its estimate.
        most = _MAX_PIECES_OF_ANY_SIZE if any(is_open(loop.size) for loop in compute.loops) else _PIECES[-1]
        cuts = dict.fromkeys(cut(count) for count in _PIECES if count <= most)
        count, loop = min(cuts, key=lambda found: _cycles_in_pieces(compute, found[0], gpu, choices))
    else:
        count, loop = cut(_pieces_to_fill(mapping, steps_in(compute) // mapping.sharing, gpu))
    return None if count == 1 or loop is None else in_pieces(compute, loop, count)


def _longest(compute: Compute) -> Reduce:
    return max(compute.reductions, key=lambda reduction: iterations(reduction.loops))


def _are_independent(reductions: Sequence[Reduce]) -> bool:
    return not any(scalars.find(Reduce, reduction.operands) for reduction in reductions)


def _cycles_in_pieces(compute: Compute, count: int, gpu: Gpu, choices: Choices) -> float:
    roles = Roles.of(compute)
    assert roles is not None
    product = extents_of(compute, roles).in_pieces(count)
    combining = _LAUNCH_CYCLES + _CYCLES_FOR_A_PARTIAL_SUM * count * iterations(compute.loops) / gpu.units
    return _tile_for(product, gpu, choices).cycles(product, gpu.units) + combining * (count > 1)


def _pieces_to_fill(mapping: ThreadMapping, steps: int, gpu: Gpu) -> int:
    """The device, if the reduction is long enough to be worth another launch."""
    tile = mapping.matrices
    is_long = tile.cycles(steps) >= _MIN_CYCLES_TO_SPLIT if tile else steps >= _MIN_STEPS_TO_SPLIT
    most = min(_WORKGROUPS_ON_A_UNIT * gpu.units // mapping.tiles, steps // _MIN_STEPS_IN_A_PIECE)
    return most if is_long and 2 * mapping.tiles <= gpu.units else 1


def in_pieces(compute: Compute, loop: Loop, count: int) -> tuple[Compute, Compute]:
    """One compute that reduces each of `count` equal pieces of a loop, and one that combines those."""
    reduction = _longest(compute)
    assert reduction.combiner and reduction.term and isinstance(loop.size, int)
    piece, within, again = Loop(count), Loop(loop.size // count, reduction=True), Loop(count, reduction=True)
    loops = operands.in_memory_order(compute.loops, compute.targets[0])
    sizes = [count, *(kept.size for kept in loops)]
    partial = Load(Buffer("pieces", reduction.type, product(sizes)), (linearize([piece, *loops], sizes),))
    term = scalars.evaluated_at(reduction.term, {loop: piece * within.size + within})
    of_a_piece = Reduce.of(reduction.combiner, loops_at(reduction.loops, {loop: within}), reduction.identity, term)
    combined = Reduce.of(reduction.combiner, [again], reduction.inits[0], partial.at({piece: again}))
    first = Compute((piece, *loops), (Store(partial, of_a_piece),))
    return first, compute.rewritten(lambda node: combined if node is reduction else node)


def _divisor(size: int, most: int) -> int:
    return max(count for count in range(1, max(1, min(size, most)) + 1) if size % count == 0)
