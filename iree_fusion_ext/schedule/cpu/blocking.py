"""Whether computes can share a kernel, and how many rows and keys they then take at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.ir.expr import Loop, estimate, is_open, iterations, stride
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.schedule.choices import Choices
from iree_fusion_ext.schedule.cpu import helper
from iree_fusion_ext.schedule.schedule import Local
from iree_fusion_ext.schedule.staging import Staging, first_that_fits, query_loop, row_bytes
from iree_fusion_ext.target.machine import Machine

# Work below this many steps is over before a second thread has started.
_SMALL_WORK = 60_000
_MIN_PARALLEL_BLOCKS = 8
_ROWS_PER_PRODUCT, _TALLER_BLOCKS, _PLENTY_OF_BLOCKS = 6, (12, 14), 32
# A longer step of a loop is worth the wait for a dispatch of its own, which every thread takes part in.
_MAX_WORK_IN_A_STEP = 1_200_000
_SHORT_ROWS, _MAX_WORK_IN_A_SHORT_ROW = 4, 4000
# With large weights, two threads do better to share these than to each read all the weights for half of them.
_HELPED_ROWS = 4
# Each is a whole number of the usual register tiles.
_CHUNKS = (96, 48, 24)
FEW_ROWS = 2
"""With no more queries than this, lanes are better spent along the keys and the features."""


def staging_of(kernel: Kernel, machine: Machine, choices: Choices) -> Staging:
    """Raises Refusal if the computes cannot share a kernel, or are better off apart."""
    if len(kernel.computes) == 1:
        return Staging()
    if kernel.keys is not None:
        return _for_attention(kernel, kernel.keys, machine, choices)
    scratch = row_bytes(kernel)
    needed = f"{scratch} bytes" if isinstance(scratch, int) else "an unknown amount"
    require(
        isinstance(scratch, int) and scratch <= stack_room(kernel, machine),
        "stack-limit",
        f"a row would take {needed} of stack, and IREE allows {machine.stack_bytes} bytes",
    )
    most_rows = stack_room(kernel, machine) // max(1, estimate(scratch))
    if kernel.scan is not None:
        return _for_steps(kernel, most_rows, choices)
    if kernel.has_patches:
        return Staging()
    work = _reduced_terms(kernel) + sum(iterations(compute.loops) for compute in kernel.computes)
    products = [(compute, load) for compute in kernel.computes for load in compute.factors]
    if products and work > _SMALL_WORK:
        prefer(
            not any(_has_no_lanes(compute, load, kernel) for compute, load in products),
            "operand-too-large",
            "a convolution would compute one feature at a time",
        )
        row = _row_for_products(kernel, products, most_rows, machine)
        prefer(row, "operand-too-large", "a product would have to stream its weights again for every few rows")
        return _blocked(kernel, row, min(choices.block or _ROWS_PER_PRODUCT, most_rows))

    # Few rows are no loss if the reductions had no more to run in parallel by themselves.
    rows = iterations(kernel.shared)
    widest = max((iterations(compute.loops) for compute in kernel.computes if compute.reductions), default=rows)
    prefer(
        work <= _SMALL_WORK or rows >= min(_MIN_PARALLEL_BLOCKS, widest),
        "too-few-rows",
        "one dispatch would leave threads idle",
    )
    across = next(reversed(kernel.computes[-1].targets[0].loops), None)
    if across not in kernel.shared and _has_many_short_rows(kernel, work):
        return _blocked(kernel, kernel.shared[-1], min(choices.block or _SHORT_ROWS, most_rows))
    return _blocked(
        kernel, across if across in kernel.shared else None, min(choices.block or 2 * machine.lanes, most_rows)
    )


def _has_many_short_rows(kernel: Kernel, work: int) -> bool:
    """A row's computes each wait for the one before, and only other rows can fill that time."""
    known = iterations(loop for loop in kernel.shared if not is_open(loop.size))
    is_known = not any(is_open(loop.size) for loop in kernel.computes[-1].loops if loop not in kernel.shared)
    is_short = work <= _MAX_WORK_IN_A_SHORT_ROW * iterations(kernel.shared)
    return is_short and (iterations(kernel.shared) if is_known else known) >= _PLENTY_OF_BLOCKS


def alternatives(kernel: Kernel, staging: Staging, machine: Machine) -> list[Staging]:
    """To be tried in turn. A product with few columns needs more rows than usual to fill the registers."""
    row, columns = staging.row, [iterations(compute.loops[-1:]) for compute in kernel.computes if compute.is_product]
    if (
        row is None
        or kernel.scan
        or staging.block != _ROWS_PER_PRODUCT
        or min(columns, default=inf) > 2 * machine.lanes
    ):
        return [staging]
    most = min(
        stack_room(kernel, machine) // estimate(row_bytes(kernel)), iterations(kernel.shared) // _PLENTY_OF_BLOCKS
    )
    return [staging, *(_blocked(kernel, row, block) for block in _TALLER_BLOCKS if block <= most)]


def _reduced_terms(kernel: Kernel) -> int:
    return sum(iterations([*compute.loops, *part.loops]) for compute in kernel.computes for part in compute.reductions)


def stack_room(kernel: Kernel, machine: Machine) -> int:
    # Each scratch buffer is aligned, and IREE's lowering needs a little of the stack for itself.
    return machine.stack_bytes - 64 * len(kernel.computes) - 1024


def _row_for_products(
    kernel: Kernel, products: Sequence[tuple[Compute, Load]], most_rows: int, machine: Machine
) -> Loop | None:
    """A product runs at speed only on several rows at once, and only if its other operand stays in the cache."""
    for row in reversed(kernel.shared):
        resident = [load for _, load in products if row not in load.loops]
        if {id(owner) for owner, load in products if load in resident} != {id(owner) for owner, _ in products}:
            continue
        own = ([loop for loop in load.loops if loop not in kernel.shared] for load in resident)
        size = sum(iterations(loops) * load.bytes for loops, load in zip(own, resident, strict=True))
        rows = min(_ROWS_PER_PRODUCT, estimate(row.size))
        blocks = iterations(kernel.shared) // rows
        wasted = -row.size % rows / row.size if isinstance(row.size, int) else 0
        if size <= machine.cache_bytes * 0.6 and rows <= most_rows and blocks >= _MIN_PARALLEL_BLOCKS and wasted < 0.1:
            return row
    return None


def _has_no_lanes(compute: Compute, load: Load, kernel: Kernel) -> bool:
    """With the channels of its image last, a convolution's lanes run along its features, which must be its own."""
    innermost = [loop for position in load.index[-1:] for loop in load.loops if stride(position, loop) == 1]
    features = set(compute.loops) - set(load.loops) - set(kernel.shared)
    return load.slides and all(loop.reduction for loop in innermost) and not features


def _blocked(kernel: Kernel, row: Loop | None, block: int) -> Staging:
    if row is None or block == 1:
        return Staging()
    block = min(block, row.size) if isinstance(row.size, int) else block
    # A last block may overlap the one before it, unless the kernel updates its result in place.
    is_whole = isinstance(row.size, int) and (row.size % block == 0 or kernel.overwrites is None)
    return Staging(row, block, rows_left=block if is_whole else Local("rows", block))


def _for_steps(kernel: Kernel, most_rows: int, choices: Choices) -> Staging:
    """A thread has its sequences to itself, so there should be several, or else little to do in a step."""
    rows = iterations(kernel.shared)
    prefer(
        rows >= _MIN_PARALLEL_BLOCKS or _reduced_terms(kernel) <= rows * _MAX_WORK_IN_A_STEP,
        "too-few-rows",
        "one dispatch would leave threads idle",
    )
    few = _HELPED_ROWS if _reduced_terms(kernel) >= rows * helper.MIN_WEIGHTS else FEW_ROWS
    block = _ROWS_PER_PRODUCT if rows >= _ROWS_PER_PRODUCT * _MIN_PARALLEL_BLOCKS // 2 else few
    return _blocked(kernel, next(iter(kernel.shared), None), min(choices.block or block, most_rows))


def _for_attention(kernel: Kernel, keys: Loop, machine: Machine, choices: Choices) -> Staging:
    """Lanes run along the queries, so that keys and values are read as they lie, and no sum crosses lanes."""
    row = query_loop(kernel)
    if row is not None and isinstance(row.size, int) and row.size <= FEW_ROWS:
        row = None
    lanes = machine.lanes
    blocks = [choices.block] if choices.block else [max(2, 24 // lanes) * lanes, lanes, lanes // 2, 2]
    # A second schedule for few rows has scratch space of its own.
    spare = row is not None and not isinstance(row.size, int)
    room, chunks = stack_room(kernel, machine) - 64 * 12 * spare, [choices.chunk] if choices.chunk else _chunks(keys)
    staging = first_that_fits(kernel, row, blocks, lambda _: chunks, lambda size, block: size * (block + spare) <= room)
    require(staging, "stack-limit", f"a row of the result would not fit in {machine.stack_bytes} bytes of stack")
    assert staging is not None
    return replace(staging, rows_innermost=True)


def _chunks(keys: Loop) -> list[int]:
    if not isinstance(keys.size, int):
        return list(_CHUNKS)
    # One that divides the keys needs no code for the rest.
    even = [size for size in range(128, 47, -1) if keys.size % size == 0 and size % 4 == 0]
    return [*([keys.size] if keys.size <= 128 else even), *(size for size in _CHUNKS if size < keys.size)]
