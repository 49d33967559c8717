"""Chooses how the threads of a workgroup share a compute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, prod

from iree_fusion_ext.ir.expr import Loop, iterations
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.narrow import fits
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.schedule.choices import Choices
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.matrix_tiles import MatrixTile, matrix_tiles
from iree_fusion_ext.schedule.gpu.operands import Roles
from iree_fusion_ext.schedule.gpu.scalar_tiles import WARP, Extents, ScalarTile, scalar_tiles
from iree_fusion_ext.schedule.gpu.thread_mapping import Axis, ThreadMapping
from iree_fusion_ext.target.matrices import Matrix

FEW_ROWS = 4
"""With no more rows than this, a product only streams its other operand, and each thread takes all the rows."""
SECTOR_BYTES = 32
# On each multiprocessor, so that some can run while others wait for memory.
_THREADS_TO_HIDE_WAITS = 1024
_MIN_STEPS_EACH = 4
_POINTS_EACH = 4
_MIN_DEPTH = 8
_SHARED_CACHE_RATE = 48
# Of a multiprocessor, and of a workgroup, so that two fit.
_SHARED_BYTES, _MAX_MATRIX_BYTES = 64 << 10, 32 << 10
# The cycles that a round waits for global memory, by estimate.
_WAIT = 250


@dataclass(frozen=True)
class Room:
    """What a compute has to run on."""

    threads: int
    """In a workgroup."""
    units: int | None
    """None if it has just one workgroup."""
    shared_bytes: int
    """For each type."""
    matrices: tuple[Matrix, ...]

    @property
    def wanted_threads(self) -> int:
        return self.threads if self.units is None else self.units * _THREADS_TO_HIDE_WAITS


def power_above(count: float) -> int:
    return 1 << max(0, ceil(count) - 1).bit_length()


def power_below(count: float) -> int:
    return 1 << max(1, int(count)).bit_length() - 1


def steps_in(compute: Compute) -> int:
    """Of the reductions that threads can share."""
    return sum(iterations(reduction.loops) for reduction in compute.reductions if reduction.combiner)


def mapping_of(compute: Compute, room: Room, choices: Choices) -> ThreadMapping:
    roles = Roles.of(compute)
    if roles is None:
        return _by_points(compute, (), room, choices)
    few = min(roles.rows, roles.columns, key=iterations)
    if iterations(few) <= FEW_ROWS and all(isinstance(loop.size, int) for loop in few):
        return _by_points(compute, few, room, choices)
    with_matrices = list(_matrix_tiles(compute, roles, room))
    chosen = [each for each in with_matrices if each.matrices and is_chosen(each.matrices, choices)]
    tile = None if chosen else fastest_tile(extents_of(compute, roles), room, choices)
    if tile and (not with_matrices or is_chosen(tile, choices)):
        return tile.mapping(roles)
    best = min(chosen or with_matrices, key=lambda mapping: _cycles(mapping, steps_in(compute), room), default=None)
    return best or _by_points(compute, (), room, choices)


def _by_points(compute: Compute, rows: tuple[Loop, ...], room: Room, choices: Choices) -> ThreadMapping:
    """Each thread takes all of `rows`, and so reads once what they have in common."""
    streamed = operands.largest(load for reduction in compute.reductions for load in reduction.loads)
    read = streamed or operands.largest(compute.loads)
    leader = operands.largest(load for load in (streamed, *compute.targets, read) if load)
    leader = leader if streamed or compute.targets[0].buffer.is_scratch else compute.targets[0]
    loops = operands.in_memory_order([loop for loop in compute.loops if loop not in rows], leader)
    sharing, is_along = _sharing(compute, streamed, loops, room, choices)
    threads = room.threads // sharing
    across = operands.fastest_loop(read, loops)
    if not compute.reductions and across and across not in loops[-1:] and iterations(loops[-1:]) >= 8:
        # A transposition. A warp stores whole sectors, and two rounds of it read whole ones.
        rest = tuple(loop for loop in loops[:-1] if loop is not across)
        return ThreadMapping((Axis((*rest, across), threads // 8), Axis(loops[-1:], 8, _POINTS_EACH)))
    is_plenty = not compute.reductions and iterations(loops) >= _POINTS_EACH * room.wanted_threads
    outer = (Axis(rows, 1, power_above(iterations(rows))),) if rows else ()
    return ThreadMapping((*outer, Axis(loops, threads, _POINTS_EACH if is_plenty else 1)), sharing, is_along)


def _sharing(
    compute: Compute, streamed: Load | None, loops: Sequence[Loop], room: Room, choices: Choices
) -> tuple[int, bool]:
    """How many threads share a point's reductions, and whether those run along what they read."""
    steps = [loop for reduction in compute.reductions if reduction.combiner for loop in reduction.loops]
    if not steps:
        return 1, False
    is_along = operands.fastest_loop(streamed, [*loops, *steps]) in steps
    points, longest = power_above(iterations(loops)), max(iterations(part.loops) for part in compute.reductions)
    sharing = min(power_below(room.wanted_threads / points), power_below(longest / _MIN_STEPS_EACH))
    if streamed and is_along:
        sharing = max(sharing, min(power_below(longest), WARP))
    elif streamed:
        sharing = min(sharing, room.threads // min(points, int(SECTOR_BYTES / streamed.bytes)))
    return max(1, min(choices.team or sharing, room.threads)), is_along


def extents_of(compute: Compute, roles: Roles) -> Extents:
    batch, rows, columns = map(iterations, (roles.batch, roles.rows, roles.columns))
    return Extents(batch, rows, columns, steps_in(compute), any(len(part.loops) > 1 for part in compute.reductions))


def fastest_tile(product: Extents, room: Room, choices: Choices) -> ScalarTile | None:
    tiles = scalar_tiles(room.threads, room.shared_bytes)
    chosen = [tile for tile in tiles if is_chosen(tile, choices)] or tiles
    return min(chosen, key=lambda tile: tile.cycles(product, room.units), default=None)


def _matrix_tiles(compute: Compute, roles: Roles, room: Room) -> Iterator[ThreadMapping]:
    """With the fastest instruction that takes every staged factor as it is."""
    pairs = (operands.factors_by_axis(reduction, roles.rows, roles.columns) for reduction in compute.reductions)
    factors = [factor for pair in pairs for factor in pair]
    suitable = (
        matrix
        for matrix in room.matrices
        if factors and all(fits(factor, matrix.element) and str(factor.type) == matrix.summed for factor in factors)
    )
    instruction = min(suitable, key=lambda matrix: matrix.cycles / prod(matrix.shape), default=None)
    if instruction is None or steps_in(compute) < _MIN_DEPTH:
        return
    for tile in matrix_tiles(instruction, room.threads):
        (height, width), across = tile.sizes, min(tile.sizes[1], room.threads)
        down = room.threads // across
        axes = Axis(roles.batch), Axis(roles.rows, down, height // down), Axis(roles.columns, across, width // across)
        if max(tile.bytes) <= room.shared_bytes and sum(tile.bytes) <= _MAX_MATRIX_BYTES:
            yield ThreadMapping(axes, depth=tile.depth, matrices=tile)


def is_chosen(tile: ScalarTile | MatrixTile, choices: Choices) -> bool:
    sharing = tile.sharing if isinstance(tile, ScalarTile) else 1
    return (choices.tile or tile.sizes) == tile.sizes and (choices.team or sharing) == sharing


def _cycles(mapping: ThreadMapping, steps: int, room: Room) -> float:
    tile, in_turn = mapping.matrices, ceil(mapping.tiles / (room.units or 1))
    assert tile is not None
    at_once = min(_SHARED_BYTES // sum(tile.bytes), _THREADS_TO_HIDE_WAITS // mapping.threads) if room.units else 1
    # All multiprocessors also share the way to the cache, so of two tiles that are as fast, the larger wins.
    traffic = mapping.tiles / (room.units or 1) * steps * sum(tile.sizes) * tile.instruction.bytes / _SHARED_CACHE_RATE
    return traffic + in_turn * tile.cycles(steps) + ceil(in_turn / at_once) * ceil(steps / tile.depth) * _WAIT
