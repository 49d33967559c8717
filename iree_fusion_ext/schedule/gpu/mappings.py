"""Chooses how the threads of a workgroup share a compute."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product as combinations
from math import ceil, prod

from iree_fusion_ext.ir.expr import Loop, estimate, iterations
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.operands import Product
from iree_fusion_ext.schedule.gpu.schedule import Axis, ThreadMapping
from iree_fusion_ext.schedule.schedule import Choices

FEW_ROWS = 4
"""With no more rows than this, a product only streams its other operand, and each thread takes all the rows."""
SECTOR_BYTES = 32
_WARP = 32
# On each multiprocessor, so that some can run while others wait for memory.
_THREADS_TO_HIDE_WAITS = 1024
_MIN_STEPS_EACH = 4
_POINTS_EACH = 4
_TILE_SIZES = (128, 64, 32, 16, 8)
_MAX_SUMS_EACH = 32
_MAX_STAGED_EACH = 16
# Estimates for one multiprocessor, in cycles: a warp's multiply-add, its read of four staged values, its staging of
# one, and a wait for global memory.
_MULTIPLY, _READ, _STAGE, _WAIT = 0.25, 1.0, 4.0, 500.0


@dataclass(frozen=True)
class Room:
    """What a compute has to run on."""

    threads: int
    """In a workgroup."""
    units: int | None
    """None if it has just one workgroup."""
    shared_bytes: int


def power_above(count: float) -> int:
    return 1 << max(0, ceil(count) - 1).bit_length()


def power_below(count: float) -> int:
    return 1 << max(1, int(count)).bit_length() - 1


def tiles_in(mapping: ThreadMapping) -> int:
    return prod(ceil(estimate(axis.size) / axis.tile) for axis in mapping.axes)


def steps_in(compute: Compute) -> int:
    """Of the reductions that threads can share."""
    return sum(iterations(each.loops) for each in compute.reductions if each.combiner)


def mapping_of(compute: Compute, room: Room, choices: Choices) -> ThreadMapping:
    product = Product.of(compute)
    if product is None:
        return _by_points(compute, (), room, choices)
    few = min(product.rows, product.columns, key=iterations)
    if iterations(few) <= FEW_ROWS and all(isinstance(loop.size, int) for loop in few):
        return _by_points(compute, few, room, choices)
    tiled = [each for each in _tiles(product, room) if _is_chosen(each, choices)] or _tiles(product, room)
    best = min(tiled, key=lambda each: _cycles(each, steps_in(compute), room), default=None)
    return best or _by_points(compute, (), room, choices)


def _by_points(compute: Compute, rows: tuple[Loop, ...], room: Room, choices: Choices) -> ThreadMapping:
    """Each thread takes all of `rows`, and so reads once what they have in common."""
    streamed = operands.largest(load for each in compute.reductions for load in each.loads)
    read = streamed or operands.largest(compute.loads)
    leader = operands.largest([*([streamed] if streamed else []), *compute.targets, *([read] if read else [])])
    leader = leader if streamed or compute.targets[0].buffer.is_scratch else compute.targets[0]
    loops = operands.in_memory_order([loop for loop in compute.loops if loop not in rows], leader)
    steps = [loop for each in compute.reductions if each.combiner for loop in each.loops]
    is_along = operands.fastest_loop(streamed, [*loops, *steps]) in steps
    wanted = room.threads if room.units is None else room.units * _THREADS_TO_HIDE_WAITS
    points, longest = iterations(loops), max((iterations(each.loops) for each in compute.reductions), default=1)

    team = min(power_below(wanted / power_above(points)), power_below(longest / _MIN_STEPS_EACH)) if steps else 1
    if streamed and is_along:
        team = max(team, min(power_below(longest), _WARP))
    elif streamed:
        team = min(team, room.threads // min(power_above(points), int(SECTOR_BYTES / streamed.bytes)))
    team = max(1, min((choices.team or team) if steps else 1, room.threads))
    threads = room.threads // team
    outer = (Axis(rows, 1, power_above(iterations(rows))),) if rows else ()
    across = operands.fastest_loop(read, loops)
    if not compute.reductions and across and across not in loops[-1:] and iterations(loops[-1:]) >= 8:
        # A transposition. A warp stores whole sectors, and two rounds of it read whole ones.
        rest = tuple(loop for loop in loops[:-1] if loop is not across)
        return ThreadMapping((Axis((*rest, across), threads // 8), Axis(loops[-1:], 8, _POINTS_EACH)))
    each = _POINTS_EACH if not compute.reductions and points >= _POINTS_EACH * wanted else 1
    return ThreadMapping((*outer, Axis(loops, threads, each)), team, is_along)


def _tiles(product: Product, room: Room) -> list[ThreadMapping]:
    found = []
    for height, width, down, across in combinations(_TILE_SIZES, _TILE_SIZES, (1, 2, 4, 8), (1, 2, 4)):
        rows, columns = Axis(product.rows, height // down, down), Axis(product.columns, width // across, across)
        team = room.threads // (rows.threads * columns.threads)
        # A warp stays within one part of the depth, and stores whole sectors.
        if not team or rows.threads * columns.threads < min(_WARP, room.threads) or columns.threads < 8:
            continue
        for depth in sorted({max(8, team * steps) for steps in (4, 8, 16)}):
            mapping = ThreadMapping((Axis(product.batch), rows, columns), team, depth=depth)
            fits = 4 * workspace_size(mapping) <= room.shared_bytes and down * across <= _MAX_SUMS_EACH
            if fits and 2 * room.threads <= (height + width) * depth <= _MAX_STAGED_EACH * room.threads:
                found.append(mapping)
    return found


def pitch(axis: Axis) -> int:
    """From one step's staged values to the next's. Eight steps of four neighbours then lie in 32 different banks."""
    return axis.tile + 4


def workspace_size(mapping: ThreadMapping) -> int:
    """The elements of shared memory for staged operands, and after them for a team's partial results."""
    staged = mapping.depth * sum(map(pitch, mapping.axes[-2:]))
    return max(staged, mapping.threads * prod(axis.each for axis in mapping.axes) * (mapping.team > 1))


def _is_chosen(mapping: ThreadMapping, choices: Choices) -> bool:
    tile = tuple(axis.tile for axis in mapping.axes[-2:])
    return (choices.tile or tile) == tile and (choices.team or mapping.team) == mapping.team


def _cycles(mapping: ThreadMapping, steps: int, room: Room) -> float:
    rows, columns = mapping.axes[-2:]
    sums, rounds = rows.each * columns.each, ceil(steps / mapping.depth)
    step = rows.threads * columns.threads * (sums * _MULTIPLY + (ceil(rows.each / 4) + ceil(columns.each / 4)) * _READ)
    step += (rows.tile + columns.tile) * _STAGE
    combining = mapping.threads * sums * (mapping.team + 1) * _READ * (mapping.team > 1)
    busy = (rounds * mapping.depth * step + combining) / _WARP
    in_turn = ceil(tiles_in(mapping) / (room.units or 1))
    at_once = 1 if room.units is None else _THREADS_TO_HIDE_WAITS // mapping.threads // (1 + (sums > 16))
    return in_turn * busy + ceil(in_turn / max(1, at_once)) * rounds * _WAIT / 2
