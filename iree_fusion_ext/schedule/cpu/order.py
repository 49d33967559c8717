"""Chooses the order of the loops around a compute's tiles, and what a tile fetches for later ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.ir.expr import Loop, estimate, iterations, stride
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.schedule.cpu.tile import Tile
from iree_fusion_ext.schedule.schedule import Level
from iree_fusion_ext.target.machine import Machine

_MIN_ROWS_TO_WAIT = 64
# The hardware follows about this many streams, and takes places that are nearer than this for one.
_MAX_STREAMS, _STREAM_BYTES = 16, 2048


@dataclass(frozen=True)
class Order:
    loops: Sequence[Loop]
    """Outermost first."""
    streamed: Sequence[Load] = ()
    """Packed operands that are too large for the cache, and so pass through it once."""
    groups: Level | None = None
    """A loop around all others, over as many panels as stay in the cache."""

    def as_chosen(self, names: Sequence[str], name: Callable[[Loop], str]) -> Order:
        """The loops that a script names change places among themselves."""
        named = [loop for loop in self.loops if name(loop) in names]
        moved = iter(sorted(named, key=lambda loop: names.index(name(loop))))
        loops = [next(moved) if loop in named else loop for loop in self.loops]
        return self if loops == self.loops else Order(loops)


def order_of(compute: Compute, tile: Tile, machine: Machine) -> Order:
    vector, target = tile.vector, compute.targets[0].address
    order = sorted(
        (loop for loop in compute.loops if loop not in compute.choosing_loops),
        key=lambda loop: (loop is vector, -estimate(stride(target, loop))),
    )
    if tile.row is not None and not compute.reductions:
        # A transpose then reads a few rows from end to end, which the hardware prefetches.
        return Order(sorted(order, key=lambda loop: loop is tile.row))
    reused = [load for load in compute.factors if vector in load.loops and not {*compute.loops} <= {*load.loops}]
    columns = [loop for loop in order if any(loop in load.loops for load in reused)]
    rows = [loop for loop in order if loop not in columns]
    if not reused or not rows or tile.across is None:
        return Order(order)
    return _for_a_product(compute, tile.across, reused, columns, rows, machine)


def _for_a_product(
    compute: Compute, panels: Level, reused: Sequence[Load], columns: list[Loop], rows: list[Loop], machine: Machine
) -> Order:
    """The `reused` operands change along `columns`, of which the last has the panels."""
    # Narrow weights are widened as they are read, which takes as long as loading wide ones would.
    column = 4 * sum(iterations(reduction.loops) for reduction in compute.reductions)
    room = machine.cache_bytes // 2 // max(1, column)
    # Of many matrices that each fit, few rows would spend their time waiting for the next.
    waits = iterations(rows) < _MIN_ROWS_TO_WAIT and column * iterations(columns) > machine.cache_bytes
    loops = [columns[-1], *(loop for reduction in compute.reductions for loop in reduction.loops)]
    is_known = all(isinstance(loop.size, int) for loop in loops)
    by_rows = Order([*columns[:-1], *rows, columns[-1]])
    if (
        is_known
        and iterations(columns[-1:]) <= room
        and not (waits and any(load.buffer.is_constant for load in reused))
    ):
        return by_rows
    # With a panel at a time, each would pass over all the rows and their results, in short pieces from far memory.
    is_tall = iterations(rows) * (column + 4 * iterations(columns[-1:])) > 4 * machine.cache_bytes
    if (
        is_known
        and is_tall
        and len(columns) == 1
        and room >= 2 * panels.step
        and iterations(rows) >= 4 * _MIN_ROWS_TO_WAIT
    ):
        return replace(by_rows, groups=Level(panels.loops, "serial", room // panels.step * panels.step, "shorten"))
    streams = [load for load in reused if load not in compute.block_constants and not load.gathered]
    return Order([*columns, *rows], [load for load in streams if panels.counter in load.loops])


def in_many_streams(compute: Compute, tile: Tile, machine: Machine) -> Iterator[Load]:
    """Large operands of which a reduction takes a little from each of many places, as from an image's planes."""
    if tile.vector is None or compute.is_conditional:
        return
    for reduction in compute.reductions:
        for load in reduction.loads:
            steps = {loop: estimate(stride(load.address, loop)) for loop in (*reduction.loops, tile.vector)}
            streams = iterations(loop for loop in reduction.loops if steps[loop] * load.bytes >= _STREAM_BYTES)
            is_large = estimate(load.buffer.size) * load.bytes > machine.cache_bytes and not load.buffer.is_scratch
            if is_large and streams > _MAX_STREAMS and steps[tile.vector] in (1, 2) and not load.gathered:
                yield load
