"""Writes one register tile of a compute: its reductions, the arithmetic after them, and its stores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product as combinations

from iree_fusion_ext.backends.cpu.memory import Memory
from iree_fusion_ext.backends.cpu.reductions import ReductionWriter
from iree_fusion_ext.backends.cpu.values import Known, Point, Values
from iree_fusion_ext.ir.expr import Expr, Loop, static, stride
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.schedule.cycles import can_transpose
from iree_fusion_ext.schedule.program import Tile
from iree_fusion_ext.schedule.schedule import MIN_ROWS_TO_TRANSPOSE
from iree_fusion_ext.target.machine import Machine


def write_tile(memory: Memory, tile: Tile, machine: Machine) -> list[str]:
    """Returns the vectors that it stores to the first target."""
    values, points = Values(memory, tile.compute, tile.is_guarded, machine), _points(tile)
    if (condition := tile.compute.condition) is None:
        return _write_points(values, tile, points, machine.lanes)
    holds = values.value(condition, Point(points[0].at, 1, ()), {})
    with memory.code.region(f"scf.if {memory.code.let(f'vector.extract {holds}[0] : i1 from vector<1xi1>')}"):
        _write_points(values, tile, points, machine.lanes)
    return []


def _write_points(values: Values, tile: Tile, points: Sequence[Point], lanes: int) -> list[str]:
    compute = tile.compute
    results: list[Known] = [{} for _ in points]
    for reduction in compute.reductions:
        how = tile.tiling.accumulations[reduction.loops]
        writer = ReductionWriter(values, reduction, how, tile.prefetches)
        inits = [
            values.value(init, point, dict(known))
            for point, known in zip(points, results, strict=True)
            for init in reduction.inits
        ]
        finals = [writer.along(how.along, points[0], inits[0], lanes)] if how.along else writer.across(points, inits)
        for known, final in zip(results, finals, strict=True):
            known[reduction] = final
    _load_transposed(values, tile, points, results)
    _store(values, tile, points, results)
    return [known[compute.stores[0].value] for known in results]


def _points(tile: Tile) -> list[Point]:
    """Row by row, for each iteration of the unrolled loops."""
    tiling, unrolled = tile.tiling, tile.compute.choosing_loops
    vector, row = tiling.vector, tiling.row
    choices = combinations(*(range(static(loop.size)) for loop in unrolled))
    corners = [{**tile.corner, **dict(zip(unrolled, at, strict=True))} for at in choices]
    if vector is None:
        return [Point(corner, 1, ()) for corner in corners]
    # In a tile that is no whole number of vectors, the last overlaps the one before it.
    starts = [min(start, tile.width - tiling.lanes) for start in range(0, tile.width, tiling.lanes)]
    rows: list[dict[Loop, Expr]] = [{}] if row is None else [{row: tile.corner[row] + n} for n in range(tile.rows)]
    across = (vector, tiling.lane)
    return [
        Point(corner | down | {loop: corner[loop] + start for loop in across}, tiling.lanes, across, tile.active)
        for corner in corners
        for down in rows
        for start in starts
    ]


def _blocks(tile: Tile, load: Load, points: int) -> Iterator[range]:
    """The numbers of each few points, one below another, that can be turned in registers for this access."""
    tiling, vectors, first = tile.tiling, points // tile.rows, 0
    if tiling.vector is None or not can_transpose(tile.compute, load, tiling.vector, tiling.row, tiling.lanes):
        return
    while (count := min(tiling.lanes, 1 << (tile.rows - first).bit_length() >> 1)) >= MIN_ROWS_TO_TRANSPOSE:
        for start in range(first * vectors, (first + 1) * vectors):
            yield range(start, start + count * vectors, vectors)
        first += count


def _load_transposed(values: Values, tile: Tile, points: Sequence[Point], known: Sequence[Known]) -> None:
    for load in tile.compute.loads:
        for block in _blocks(tile, load, len(points)):
            assert tile.tiling.row is not None
            steps = [stride(position, tile.tiling.row) for position, _ in load.guard]
            turned = values.memory.load_transposed(values.access(load, points[block[0]], {}), len(block), steps)
            for number, vector in zip(block, turned, strict=True):
                known[number][load] = vector


def _store(values: Values, tile: Tile, points: Sequence[Point], known: Sequence[Known]) -> None:
    stores, memory = tile.compute.stores, values.memory
    blocks = [list(_blocks(tile, each.target, len(points))) if tile.active is None else [] for each in stores]
    for number, point in enumerate(points):
        # One store may overwrite what the value of another reads.
        stored = [values.value(store.value, point, known[number]) for store in stores]
        for store, value, own in zip(stores, stored, blocks, strict=True):
            block = next((each for each in own if number in each), None)
            if block is None:
                memory.store(value, values.access(store.target, point, known[number]))
            elif number == block[-1]:
                column = [known[each][store.value] for each in block]
                memory.store_transposed(column, values.access(store.target, points[block[0]], {}))
