"""Writes one register tile of a compute: its reductions, the arithmetic after them, and its stores."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product as combinations

from iree_fusion_ext.backends.cpu.memory import Memory
from iree_fusion_ext.backends.cpu.reductions import ReductionWriter
from iree_fusion_ext.backends.cpu.values import Known, Point, Values
from iree_fusion_ext.ir.expr import Expr, Loop, static
from iree_fusion_ext.schedule.cycles import MIN_ROWS_TO_TRANSPOSE, can_transpose
from iree_fusion_ext.schedule.program import Tile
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
    compute, memory = tile.compute, values.memory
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
    for point, known in zip(points, results, strict=True):
        # One store may overwrite what the value of another reads.
        stored = [values.value(store.value, point, known) for store in compute.stores]
        for value, target in zip(stored, compute.targets, strict=True):
            memory.store(value, values.access(target, point, known))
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


def _load_transposed(values: Values, tile: Tile, points: Sequence[Point], known: Sequence[Known]) -> None:
    tiling, vectors = tile.tiling, len(points) // tile.rows
    for load in tile.compute.loads:
        if tiling.vector is None or not can_transpose(tile.compute, load, tiling.vector, tiling.row, tiling.lanes):
            continue
        first = 0
        while (count := min(tiling.lanes, 1 << (tile.rows - first).bit_length() >> 1)) >= MIN_ROWS_TO_TRANSPOSE:
            for start in range(first * vectors, (first + 1) * vectors):
                turned = values.memory.load_transposed(values.access(load, points[start], {}), count)
                for number, vector in enumerate(turned):
                    known[start + number * vectors][load] = vector
            first += count
