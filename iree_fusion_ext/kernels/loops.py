"""Writes the loops around the tiles, and shares them out among workgroups."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import ceil, prod

from iree_fusion_ext.ir.expr import Expr, Loop, estimate, iterations, linearize, product, static, stride, substitute
from iree_fusion_ext.ir.tensors import bit_width
from iree_fusion_ext.kernels.code import Code, Register
from iree_fusion_ext.kernels.kernel import Buffer, Fold, Kernel, Load, Stage
from iree_fusion_ext.kernels.machine import Machine
from iree_fusion_ext.kernels.memory import Memory
from iree_fusion_ext.kernels.schedule import Schedule
from iree_fusion_ext.kernels.tile import write_tile

WORKGROUP = Register("%workgroup")
_MAX_WORKGROUPS = 512
_MIN_WORKGROUPS_IF_DYNAMIC = 16
_CACHE_LINE_BYTES = 64
_MIN_ROWS_TO_WAIT = 64


def write_kernel(memory: Memory, kernel: Kernel, schedules: Sequence[Schedule], machine: Machine) -> int:
    """Returns the number of workgroups."""
    code = memory.code
    cycles = sum(schedule.cycles for schedule in schedules) * iterations(kernel.shared) / kernel.block
    loops = kernel.shared if len(kernel.stages) > 1 else kernel.stages[0].loops
    wanted = min(_MAX_WORKGROUPS, ceil(cycles / machine.workgroup_cycles))
    if not all(isinstance(loop.size, int) for loop in loops):
        wanted = max(wanted, _MIN_WORKGROUPS_IF_DYNAMIC)
    if len(kernel.stages) == 1:
        return _write_stage(memory, kernel.stages[0], schedules[0], {}, wanted, machine)

    def block(corner: dict[Loop, Expr], _: dict[Loop, Expr]) -> None:
        for stage, schedule in zip(kernel.stages, schedules, strict=True):
            _write_stage(memory, stage, schedule, corner, 1, machine)

    return _write_grid(
        code, [(loop, kernel.block if loop is kernel.shared[-1] else 1) for loop in kernel.shared], wanted, block
    )


def _write_stage(
    memory: Memory, stage: Stage, schedule: Schedule, outer: Mapping[Loop, Expr], wanted: int, machine: Machine
) -> int:
    code = memory.code
    order, streamed = _loop_order(stage, schedule, machine)
    counts = []

    def write(schedule: Schedule) -> None:
        def tile(corner: dict[Loop, Expr], numbers: dict[Loop, Expr]) -> None:
            corner = {**outer, **corner, schedule.panel: numbers.get(schedule.vector, 0)}  # type: ignore[arg-type]

            def prefetch(fold: Fold, place: Mapping[Loop, Expr], steps: int) -> None:
                for load in streamed:
                    if load in fold.loads:
                        _prefetch_next_panel(memory, load, fold, schedule, order, {**corner, **place}, numbers, steps)

            write_tile(memory, stage, schedule, corner, machine.lanes, prefetch)

        counts.append(_write_grid(code, [(loop, schedule.step(loop)) for loop in order], wanted, tile))

    short = schedule.for_short_loops()
    tests = [
        code.compare("sge", loop.size, schedule.step(loop)) for loop in order if short.step(loop) != schedule.step(loop)
    ]
    if tests:
        code.branch(code.all_of(tests), lambda: write(schedule), lambda: write(short))
    else:
        write(schedule)
    return counts[0]


def _loop_order(stage: Stage, schedule: Schedule, machine: Machine) -> tuple[list[Loop], list[Load]]:
    """Outermost first, and the packed operands that are too large for the cache and so pass through it once."""
    target = stage.stores[0].target.address
    order = sorted(
        (loop for loop in stage.loops if loop not in stage.unrolled),
        key=lambda loop: (loop is schedule.vector, -estimate(stride(target, loop))),
    )
    panels = [
        load
        for fold in stage.folds
        for load in fold.factors
        if schedule.panel in load.loops or schedule.vector in load.loops
    ]
    reused = [
        load for load in panels if any(loop not in load.loops for loop in stage.loops if loop is not schedule.vector)
    ]
    if not reused:
        return order, []
    columns = [loop for loop in order if loop is schedule.vector or any(loop in load.loops for load in reused)]
    rows = [loop for loop in order if loop not in columns]
    depth = sum(iterations(fold.loops) for fold in stage.folds)
    if not rows or schedule.vector is None:
        return order, []
    fits = 4 * depth * estimate(schedule.vector.size) <= machine.cache_bytes // 2
    # Of many matrices that each fit, few rows would spend their time waiting for the next.
    waits = iterations(rows) < _MIN_ROWS_TO_WAIT and 4 * depth * iterations(columns) > machine.cache_bytes
    if fits and not (waits and any(load.source.is_constant for load in reused)):
        return [*columns[:-1], *rows, columns[-1]], []
    return [*columns, *rows], [load for load in reused if schedule.panel in load.loops]


def _prefetch_next_panel(
    memory: Memory,
    load: Load,
    fold: Fold,
    schedule: Schedule,
    order: Sequence[Loop],
    at: Mapping[Loop, Expr],
    numbers: Mapping[Loop, Expr],
    steps: int,
) -> None:
    """The tiles that share a panel each fetch their share of the next, so that no tile waits for memory."""
    rows = order[order.index(schedule.vector) + 1 :]
    if not all(isinstance(loop.size, int) for loop in [*rows, *fold.loops]):
        return
    assert isinstance(load.source, Buffer)
    counts = [ceil(static(loop.size) / schedule.step(loop)) for loop in rows]
    share = ceil(schedule.width / prod(counts))
    done = linearize(
        [*(numbers[loop] for loop in rows), *(at[loop] for loop in fold.loops)],
        [*counts, *(loop.size for loop in fold.loops)],
    )
    start = substitute(load.address, {**at, **dict.fromkeys(fold.loops, 0), schedule.lane: 0}) + stride(
        load.address, schedule.panel
    )
    for ahead in range(0, share * steps, _CACHE_LINE_BYTES * 8 // bit_width(load.element)):
        memory.prefetch(load.source, start + done * share + ahead)


def _write_grid(
    code: Code,
    axes: Sequence[tuple[Loop, int]],
    wanted: int,
    body: Callable[[dict[Loop, Expr], dict[Loop, Expr]], None],
) -> int:
    """Calls `body` with the corner and the number of each tile of this workgroup, and returns how many there are.

    The last tile of an axis is moved back to end with it. It repeats a few results, and needs no code of its own.
    """
    if not axes:
        body({}, {})
        return 1
    counts = [code.ceiling(loop.size, step) for loop, step in axes]
    typical = [ceil(estimate(loop.size) / step) for loop, step in axes]
    known = all(isinstance(count, int) for count in counts)
    # The innermost axis is cut into chunks only when the others give too few workgroups.
    chunks = (
        min(ceil(wanted / prod(typical[:-1])), typical[-1]) if known else wanted if len(axes) == 1 else min(wanted, 4)
    )
    units = product(counts[:-1]) * chunks
    workgroups = min(wanted, units) if isinstance(units, int) else wanted
    workgroup: Expr = WORKGROUP if workgroups > 1 else 0

    def start_of(number: Expr, loop: Loop, step: int) -> Expr:
        divides = step == 1 or (isinstance(loop.size, int) and loop.size % step == 0)
        return number * step if divides else code.minimum(number * step, loop.size - step)

    def unit(number: Expr) -> None:
        chunk, rest = code.remainder(number, chunks), code.quotient(number, chunks)
        numbers: dict[Loop, Expr] = {}
        for (loop, _), count in reversed(list(zip(axes[:-1], counts[:-1], strict=True))):
            numbers[loop], rest = code.remainder(rest, count), code.quotient(rest, count)
        corner = {loop: start_of(numbers[loop], loop, step) for loop, step in axes[:-1]}
        inner, step = axes[-1]
        first, last = (code.quotient(counts[-1] * end, chunks) for end in (chunk, chunk + 1))
        code.loop(first, last, lambda at: body(corner | {inner: start_of(at, inner, step)}, numbers | {inner: at}))

    if units == workgroups:
        unit(workgroup)
    else:
        code.loop(
            code.quotient(units * workgroup, workgroups), code.quotient(units * (workgroup + 1), workgroups), unit
        )
    return workgroups
