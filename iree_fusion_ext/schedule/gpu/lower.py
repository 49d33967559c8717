"""Turns a GPU's schedule into loops: the grid of workgroups, the blocks and chunks, the tiles and the barriers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby

from iree_fusion_ext.ir.expr import Expr, Loop, product
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.schedule.gpu.schedule import GpuSchedule, ThreadMapping
from iree_fusion_ext.schedule.program import WORKGROUP, WORKGROUPS, Barrier, Builder, Program, SharedTile
from iree_fusion_ext.schedule.schedule import Local

Steps = Sequence[tuple[Expr, int]]
"""For each axis of a grid, its size and that of a tile."""


def lower(schedule: GpuSchedule, max_workgroups: int) -> Program:
    host, code = Builder(), Builder()
    kernel, staging = schedule.kernel, schedule.staging
    if len(kernel.computes) == 1:
        steps = _steps(schedule.mappings[0])
    else:
        steps = [
            *((loop.size, staging.block if loop is staging.row else 1) for loop in kernel.shared),
            (schedule.parts, 1),
        ]
    tiles = product(host.ceiling("tiles", *each) for each in steps)
    count = host.let("count", "max", host.let("useful", "min", tiles, max_workgroups), 1)
    with _grid(code, steps, WORKGROUP, count if isinstance(count, int) else WORKGROUPS) as starts:
        if len(kernel.computes) == 1:
            code.statements.append(SharedTile(kernel.computes[0], schedule.mappings[0], {}, starts))
        else:
            _block(code, schedule, dict(zip(kernel.shared, starts[:-1], strict=True)), starts[-1])
            # The next block stores into the same scratch space.
            code.statements += [Barrier()] * (count != tiles)
    return Program(code.statements, count, host.statements)


def _steps(mapping: ThreadMapping) -> Steps:
    return [(axis.size, axis.tile) for axis in mapping.axes]


@contextmanager
def _grid(code: Builder, steps: Steps, first: Expr, stride: Expr) -> Iterator[tuple[Expr, ...]]:
    """The starts of every `stride`th tile, from the `first`."""
    counts = [code.ceiling("tiles", *each) for each in steps]

    def starts(number: Expr) -> tuple[Expr, ...]:
        found: list[Expr] = []
        for at in reversed(range(len(steps))):
            is_outermost = product(counts[:at]) == 1
            found.append(
                0 if counts[at] == 1 else number if is_outermost else code.let("tile", "mod", number, counts[at])
            )
            number = 0 if is_outermost else code.let("rest", "div", number, counts[at])
        return tuple(each * size for each, (_, size) in zip(reversed(found), steps, strict=True))

    if product(counts) == stride:
        yield starts(first)
        return
    with code.loop("tile", first, product(counts), stride) as number:
        yield starts(number)


def _block(code: Builder, schedule: GpuSchedule, corner: Mapping[Loop, Expr], part: Expr) -> None:
    kernel, staging = schedule.kernel, schedule.staging

    def run(computes: Iterable[tuple[Compute, ThreadMapping]]) -> None:
        for compute, mapping in computes:
            is_last = compute is kernel.computes[-1]
            with _grid(code, _steps(mapping), part if is_last else 0, schedule.parts if is_last else 1) as starts:
                code.statements.append(SharedTile(compute, mapping, corner, starts))
            code.statements += [Barrier()] * (not is_last)

    if isinstance(staging.rows_left, Local) and staging.row is not None:
        code.let(staging.rows_left, "min", staging.row.size - corner[staging.row], staging.block)
    pairs = zip(kernel.computes, schedule.mappings, strict=True)
    for is_streamed, computes in groupby(pairs, lambda each: each[0].is_streamed):
        if not is_streamed or kernel.stream is None:
            run(computes)
            continue
        with code.loop(staging.first_key, 0, kernel.stream.size, staging.chunk) as first:
            if isinstance(staging.keys_left, Local):
                code.let(staging.keys_left, "min", kernel.stream.size - first, staging.chunk)
            run(computes)
