"""Turns a schedule into loops: the grid of workgroups, the blocks and chunks, the tiles and their tails."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from math import ceil, prod

from iree_fusion_ext.ir.expr import (
    Expr,
    Loop,
    bounds,
    estimate,
    iterations,
    linearize,
    loops_in,
    offset,
    product,
    stride,
    substitute,
    total,
    variables,
)
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.schedule.program import WORKGROUPS, Builder, Prefetch, Program, Tile
from iree_fusion_ext.schedule.schedule import Local, Schedule, Split, Tiling
from iree_fusion_ext.schedule.workgroups import share_out, workgroups_for
from iree_fusion_ext.target.machine import CACHE_LINE_BYTES

_BYTES_PER_CYCLE = 6
_SHARE_NOT_SKIPPED = 1 / 64
_SHORT, _PLENTY = 8, 256
# In a cycle, since the host counts in integers and a point takes much less than one.
_TICKS = 256

Axes = Sequence[tuple[Loop, Split]]
Place = dict[Loop, Expr]
Body = Callable[[Place, Place], None]
"""Takes the corner of a tile, and its number along each axis."""


def lower(schedule: Schedule) -> Program:
    host, code = Builder(), Builder()
    count = _workgroups(host, schedule)
    workgroups = count if isinstance(count, int) else WORKGROUPS
    if schedule.for_few_rows is None:
        _lower(code, schedule, workgroups)
    else:
        most, other = schedule.for_few_rows
        assert schedule.staging.row is not None
        branch = code.branch([(schedule.staging.row.size, most + 1)])
        for statements, variant in ((branch.then, other), (branch.otherwise, schedule)):
            with code.into(statements):
                _lower(code, variant, workgroups)
    return Program(code.statements, count, host.statements)


def _bound_axes(schedule: Schedule) -> Axes:
    """The loops that are shared out among workgroups."""
    staging, [tiling, *others] = schedule.staging, schedule.tilings
    if not others:
        return [(loop, tiling.split(loop)) for loop in tiling.order]
    block = Split(staging.block, "overlap" if isinstance(staging.rows_left, int) else "peel")
    return [(loop, block if loop is staging.row else Split()) for loop in schedule.kernel.shared]


def _workgroups(host: Builder, schedule: Schedule) -> Expr:
    shares = host.ceiling("shares", ticks_of(host, schedule), _TICKS * schedule.workgroup_cycles)
    return workgroups_for(host, host.let("useful", "min", shares, shared_tiles(host, schedule)))


def shared_tiles(host: Builder, schedule: Schedule) -> Expr:
    axes = _bound_axes(schedule)
    return _tile_count(host, axes[: _bound_count(axes)])


def _tile_count(host: Builder, axes: Axes) -> Expr:
    return product([host.ceiling("tiles", loop.size, split.size) for loop, split in axes])


def ticks_of(host: Builder, schedule: Schedule) -> Expr:
    """The kernel's work. The cycles at the usual sizes are scaled to the real ones."""
    kernel, staging = schedule.kernel, schedule.staging
    work: Expr = 0
    for compute, tiling in zip(kernel.computes, schedule.tilings, strict=True):
        longest = max((each.loops for each in compute.reductions), key=iterations, default=())
        points = product(_largest(loop.size) for loop in (*compute.loops, *longest))
        ticks = _TICKS * tiling.cycles * (_SHARE_NOT_SKIPPED if compute.is_conditional else 1)
        cycles = ceil(ticks) if isinstance(points, int) else points * ceil(ticks / estimate(points))
        stream = kernel.stream if compute.is_streamed else None
        cycles *= kernel.steps.size if compute.is_streamed and kernel.steps else 1
        work += cycles * (host.ceiling("chunks", stream.size, staging.chunk) if stream else 1)
    if len(kernel.computes) > 1:
        return work * _tile_count(host, _bound_axes(schedule))
    reading = _cycles_to_read_weights(kernel.computes[0])
    return host.let("work", "max", work, _TICKS * reading) if reading else work


def _cycles_to_read_weights(compute: Compute) -> int:
    """With few rows, that is what takes the time."""
    weights = [load for each in compute.reductions for load in each.factors if load.buffer.is_constant]
    return int(sum(estimate(load.buffer.size) * max(load.bytes, 1) for load in weights) / _BYTES_PER_CYCLE)


def _largest(size: Expr) -> Expr:
    locals_ = [each for each in variables(size) if isinstance(each, Local)]
    return substitute(size, {each: each.usual for each in locals_})


def _lower(code: Builder, schedule: Schedule, workgroups: Expr) -> None:
    kernel, staging = schedule.kernel, schedule.staging
    if len(kernel.computes) == 1:
        return _lower_compute(code, kernel.computes[0], schedule.tilings[0], {}, workgroups)

    def block(corner: Place, _: Place) -> None:
        if isinstance(staging.rows_left, Local) and staging.row is not None:
            code.let(staging.rows_left, "min", staging.row.size - corner[staging.row], staging.block)
        for is_streamed, run in groupby(
            zip(kernel.computes, schedule.tilings, strict=True), lambda each: each[0].is_streamed
        ):
            if is_streamed and kernel.steps is not None:
                with code.loop("step", 0, kernel.steps.size) as step:
                    computes(run, corner | {kernel.steps: step}, code.let("odd", "mod", step, 2))
                continue
            if not is_streamed or kernel.stream is None:
                computes(run, corner)
                continue
            with code.loop(staging.first_key, 0, kernel.stream.size, staging.chunk) as first:
                if isinstance(staging.keys_left, Local):
                    code.let(staging.keys_left, "min", kernel.stream.size - first, staging.chunk)
                computes(run, corner)

    def computes(run: Iterator[tuple[Compute, Tiling]], corner: Place, is_odd_step: Expr = 0) -> None:
        for compute, tiling in run:
            # Of weights that pass through the cache at each step, those read last are still there.
            _lower_compute(code, compute, tiling, corner, 1, backwards=is_odd_step if tiling.prefetched else 0)

    _grid(code, _bound_axes(schedule), workgroups, block)


def _grid(code: Builder, axes: Axes, workgroups: Expr, body: Body) -> None:
    """Calls `body` for each tile of this workgroup."""
    counts = [code.ceiling("tiles", loop.size, split.size) for loop, split in axes]

    def tile(numbers: Place) -> None:
        body({loop: _start(code, numbers[loop], loop, split) for loop, split in axes}, numbers)

    def nest(depth: int, numbers: Place) -> None:
        if depth == len(axes):
            return tile(numbers)
        with code.loop("tile", 0, counts[depth]) as number:
            nest(depth + 1, numbers | {axes[depth][0]: number})

    if workgroups == 1 or not axes:
        return nest(0, {})
    bound = _bound_count(axes)
    share_out(code, [loop for loop, _ in axes[:bound]], counts[:bound], workgroups, partial(nest, bound))


def _bound_count(axes: Axes) -> int:
    """How many of the outer axes are shared out. Short ones are not, since finding a tile takes divisions."""
    counts = [ceil(estimate(loop.size) / split.size) for loop, split in axes]
    bound, is_static = len(axes), [isinstance(loop.size, int) for loop, _ in axes]
    while bound > 1 and is_static[bound - 1]:
        is_short = not all(is_static) and prod(counts[bound - 1 :]) <= _SHORT and prod(counts[: bound - 1]) >= _PLENTY
        if counts[bound - 1] > 1 and not is_short:
            break
        bound -= 1
    return bound


def _start(code: Builder, number: Expr, loop: Loop, split: Split) -> Expr:
    overlaps = split.tail == "overlap" and isinstance(loop.size, int) and loop.size % split.size
    return code.let("start", "min", number * split.size, loop.size - split.size) if overlaps else number * split.size


def _lower_compute(
    code: Builder, compute: Compute, tiling: Tiling, outer: Place, workgroups: Expr, backwards: Expr = 0
) -> None:
    """Where `backwards` is 1, the panels are taken from the last to the first."""
    vector, row = tiling.vector, tiling.row

    def tile(corner: Place, numbers: Place) -> None:
        if vector and backwards != 0:
            last, split = code.ceiling("tiles", vector.size, tiling.width) - 1, tiling.split(vector)
            number = numbers[vector] + backwards * (last - 2 * numbers[vector])
            corner, numbers = corner | {vector: _start(code, number, vector, split)}, numbers | {vector: number}
        corner = {**outer, **corner, tiling.panel: numbers[vector] if vector else 0}
        prefetches = list(_prefetches(code, compute, tiling, corner, numbers, 1 - 2 * backwards))
        for start, rows, _ in _pieces(code, row, tiling.split(row), corner, 1):
            down = corner | ({row: start} if row else {})
            for first, width, active in _pieces(code, vector, tiling.split(vector), corner, tiling.lanes):
                place = down | ({vector: first, tiling.lane: first - corner[vector]} if vector else {})
                # A single row streams its weights, which the hardware follows best by itself.
                _guarded(code, Tile(compute, tiling, place, rows, width, active, prefetches=prefetches * (rows > 1)))

    _grid(code, [(loop, tiling.split(loop)) for loop in tiling.order], workgroups, tile)


def _pieces(
    code: Builder, loop: Loop | None, split: Split, corner: Place, lanes: int
) -> Iterator[tuple[Expr, int, Expr | None]]:
    """The start, size and active lanes of a whole tile, and of those that take the tail."""
    start = 0 if loop is None else corner[loop]
    if loop is None or split.tail in ("none", "overlap"):
        yield start, split.size, None
        return
    branch = code.branch([(start + split.size - 1, loop.size)])
    with code.into(branch.then):
        yield start, split.size, None
    with code.into(branch.otherwise):
        if split.tail == "mask":
            with code.loop("first", start, loop.size, lanes) as first:
                yield first, lanes, code.let("active", "min", loop.size - first, lanes)
        for size in split.smaller:
            stop = loop.size - code.let("over", "mod", loop.size - start, size)
            with code.loop("first", start, stop, size) as first:
                yield first, size, None
            start = stop


def _guarded(code: Builder, tile: Tile) -> None:
    """A tile that no guard cuts through gets code without the tests."""
    compute, tiling = tile.compute, tile.tiling
    extents = {tiling.vector: tile.width, tiling.row: tile.rows}
    within = {loop: loop if loop not in tiling.order else Loop(extents.get(loop, 1)) for loop in compute.loops}
    within |= {loop: loop for reduction in compute.reductions for loop in reduction.loops}
    reach: dict[tuple[Expr, Expr], tuple[int, int]] = {}
    for position, size in compute.guards:
        start = substitute(position, {**dict.fromkeys(within, 0), **tile.corner})
        varying = total(stride(position, loop) * within[loop] for loop in loops_in(position) if loop in within)
        if (limits := bounds(varying)) is None:
            return code.statements.append(tile)
        shift = offset(start)
        low, high = reach.get((start - shift, size), (limits[0] + shift, limits[1] + shift))
        reach[start - shift, size] = (min(low, limits[0] + shift), max(high, limits[1] + shift))
    # A tail is too rare to be worth a second copy, as is a tile that is usually skipped.
    if not reach or tile.active is not None or compute.is_conditional:
        return code.statements.append(tile)
    branch = code.branch([(start + end, size) for (start, size), ends in reach.items() for end in ends])
    branch.then.append(replace(tile, is_guarded=False))
    branch.otherwise.append(tile)


def _prefetches(
    code: Builder, compute: Compute, tiling: Tiling, corner: Mapping[Loop, Expr], numbers: Place, direction: Expr
) -> Iterator[Prefetch]:
    """The tiles that share a panel each fetch their share of the next, so that no tile waits for memory."""
    if not tiling.prefetched or tiling.vector is None:
        return
    rows = tiling.order[tiling.order.index(tiling.vector) + 1 :]
    counts = [code.ceiling("tiles", loop.size, tiling.split(loop).size) for loop in rows]
    share = code.ceiling("share", tiling.width, product(counts))
    for load in tiling.prefetched:
        reduction = compute.reduction_around(load)
        assert reduction is not None
        loops = reduction.loops
        done = linearize([*(numbers[loop] for loop in rows), *loops], [*counts, *(loop.size for loop in loops)])
        panel = substitute(load.address, {**corner, **dict.fromkeys(loops, 0), tiling.lane: 0})
        ahead = replace(load, index=(panel + direction * stride(load.address, tiling.panel) + done * share,))
        # With an unknown number of rows, enough for the case of two tiles.
        elements = share if isinstance(share, int) else tiling.width / 2
        yield Prefetch(ahead, loops, share, elements * load.bytes / CACHE_LINE_BYTES)
