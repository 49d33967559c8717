"""Puts a whole schedule together: staging, then for each compute its tile, packing, order and reductions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from iree_fusion_ext.ir.expr import Loop, estimate, iterations, stride
from iree_fusion_ext.kernel import nibbles, words
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Load, Reduce
from iree_fusion_ext.kernel.printer import Printer
from iree_fusion_ext.schedule import blocking, cycles
from iree_fusion_ext.schedule.flatten import flatten
from iree_fusion_ext.schedule.packing import packings_of
from iree_fusion_ext.schedule.schedule import Accumulation, Choices, Packing, Schedule, Staging, Tiling
from iree_fusion_ext.schedule.tiles import choose_tile
from iree_fusion_ext.target.machine import Machine

_MIN_ROWS_TO_WAIT = 64
_FULLY_UNROLLED_STEPS = 9
_UNROLL = 4
# More updates than this in one loop body cost compile time and gain nothing.
_MAX_UPDATES_IN_BODY = 48
_MAX_SCATTERED_VECTORS_TO_UNROLL = 4
_PARTIAL_RESULTS = 4
# A product's tile has no registers to spare for the sum of its blocks, so those are longer.
_TERMS_IN_A_BLOCK, _PRODUCTS_IN_A_BLOCK = 256, 2048
# A vocoder magnifies the rounding of the convolutions before it fiftyfold.
_TAPS_IN_A_BLOCK = 128


def choose(kernel: Kernel, staging: Staging, machine: Machine, choices: Choices) -> Schedule:
    schedule = _staged(kernel, staging, machine, choices)
    if kernel.stream is None or staging.row is None or isinstance(staging.row.size, int):
        return schedule
    row_by_row = replace(staging, row=None, block=1, rows_left=1)
    return replace(schedule, for_few_rows=(blocking.FEW_ROWS, _staged(kernel, row_by_row, machine, choices)))


def _staged(kernel: Kernel, staging: Staging, machine: Machine, choices: Choices) -> Schedule:
    kernel = flatten(kernel, staging)
    kernel = kernel.rewritten(partial(words.in_words, kind=machine.dot))
    kernel = kernel.rewritten(nibbles.looked_up) if machine.lanes == nibbles.TABLE_LANES else kernel
    name = Printer(kernel).variable
    choices = replace(choices, pack=choices.pack and kernel.stream is None)
    computes, tilings, packings = [], [], list[Packing]()
    for compute in kernel.computes:
        tiling = choose_tile(compute, machine, choices, name)
        own = packings_of(compute, tiling, staging.row, machine) if choices.pack else []
        compute = compute.with_loads({each.original: each.packed for each in own})
        order, streamed = _order(compute, tiling, machine)
        unrolled = replace(choices, unroll=choices.unroll or 1) if compute.is_conditional else choices
        accumulations = {each.loops: _accumulation(each, tiling, machine, unrolled) for each in compute.reductions}
        chosen = _in_chosen_order(order, choices, name)
        prefetched = tuple(streamed) if choices.prefetch and chosen == order else ()
        computes.append(compute)
        tilings.append(replace(tiling, order=tuple(chosen), accumulations=accumulations, prefetched=prefetched))
        packings += own
    kernel = replace(kernel, computes=tuple(computes))
    return Schedule(kernel, tuple(tilings), machine.workgroup_cycles, staging, tuple(packings))


def _in_chosen_order(order: list[Loop], choices: Choices, name: Callable[[Loop], str]) -> list[Loop]:
    """The loops that a script names change places among themselves."""
    named = iter(
        sorted(
            (loop for loop in order if name(loop) in choices.order), key=lambda loop: choices.order.index(name(loop))
        )
    )
    return [next(named) if name(loop) in choices.order else loop for loop in order]


def _order(compute: Compute, tiling: Tiling, machine: Machine) -> tuple[list[Loop], list[Load]]:
    """Outermost first, and the packed operands that are too large for the cache and so pass through it once."""
    vector, target = tiling.vector, compute.targets[0].address
    order = sorted(
        (loop for loop in compute.loops if loop not in compute.choosing_loops),
        key=lambda loop: (loop is vector, -estimate(stride(target, loop))),
    )
    if tiling.row is not None and not compute.reductions:
        # A transpose then reads a few rows from end to end, which the hardware prefetches.
        return sorted(order, key=lambda loop: loop is tiling.row), []
    factors = (load for reduction in compute.reductions for load in reduction.factors)
    panels = [load for load in factors if tiling.panel in load.loops or vector in load.loops]
    reused = [load for load in panels if any(loop not in load.loops for loop in compute.loops if loop is not vector)]
    columns = [loop for loop in order if loop is vector or any(loop in load.loops for load in reused)]
    rows = [loop for loop in order if loop not in columns]
    if not reused or not rows or vector is None:
        return order, []
    # Narrow weights are widened as they are read, which takes as long as loading wide ones would.
    column = 4 * sum(iterations(reduction.loops) for reduction in compute.reductions)
    fits = column * estimate(vector.size) <= machine.cache_bytes // 2
    # Of many matrices that each fit, few rows would spend their time waiting for the next.
    waits = iterations(rows) < _MIN_ROWS_TO_WAIT and column * iterations(columns) > machine.cache_bytes
    is_known = all(
        isinstance(loop.size, int) for loop in [vector, *(each for part in compute.reductions for each in part.loops)]
    )
    if fits and is_known and not (waits and any(each.buffer.is_constant for each in reused)):
        return [*columns[:-1], *rows, columns[-1]], []
    streams = [load for load in reused if load not in compute.block_constants and not load.gathered]
    return [*columns, *rows], [load for load in streams if tiling.panel in load.loops]


def _accumulation(reduction: Reduce, tiling: Tiling, machine: Machine, choices: Choices) -> Accumulation:
    is_float_sum = reduction.combiner == "arith.addf"
    products = _TAPS_IN_A_BLOCK if reduction.slides else _PRODUCTS_IN_A_BLOCK
    block = None if not is_float_sum else products if reduction.factors else _TERMS_IN_A_BLOCK
    if tiling.vector is None and (along := cycles.along(reduction, machine.lanes)) is not None:
        return Accumulation(along, _PARTIAL_RESULTS, block)
    size = reduction.loops[-1].size if reduction.loops else 1
    points = tiling.rows * -(-tiling.width // tiling.lanes)
    scattered = cycles.scattered_loads(reduction, tiling.vector) if tiling.vector else []
    # Unrolled, their values would spill by the hundred, past the end of a worker's stack.
    if not isinstance(size, int) or len(scattered) * points > _MAX_SCATTERED_VECTORS_TO_UNROLL:
        return Accumulation(block=block)
    # LLVM regroups the integer sums of an unrolled loop, and then runs out of registers.
    regroups = machine.dot == "pairs" and reduction.combiner == "arith.addi" and bool(reduction.factors)
    if choices.unroll is None and size <= _FULLY_UNROLLED_STEPS and not regroups:
        whole = iterations(reduction.loops)
        is_short = all(isinstance(loop.size, int) for loop in reduction.loops) and whole <= _FULLY_UNROLLED_STEPS
        return Accumulation(unroll=whole if is_short else size, block=block)
    most = choices.unroll or max(1, min(2 if regroups else _UNROLL, _MAX_UPDATES_IN_BODY // points))
    unroll = max(n for n in range(1, most + 1) if size % n == 0)
    in_flight = machine.core.latency * machine.core.operations if is_float_sum and reduction.factors else 1
    return Accumulation(unroll=unroll, block=block, in_flight=in_flight)
