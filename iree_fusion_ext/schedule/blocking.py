"""Whether computes can share a kernel, and how many rows and keys they then take at a time."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.ir.expr import Expr, Loop, estimate, iterations, loops_in, product, total
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Load, Temporary
from iree_fusion_ext.schedule.schedule import Choices, Local, Staging
from iree_fusion_ext.target.machine import Machine

# Work below this many steps is over before a second thread has started.
_SMALL_WORK = 60_000
_MIN_PARALLEL_BLOCKS = 8
_ROWS_PER_PRODUCT = 6
# A longer step of a loop is worth the wait for a dispatch of its own, which every thread takes part in.
_MAX_WORK_IN_A_STEP = 1_200_000
# Each is a whole number of the usual register tiles.
_CHUNKS = (96, 48, 24)
FEW_ROWS = 2
"""With no more queries than this, lanes are better spent along the keys and the features."""


def staging_of(kernel: Kernel, machine: Machine, choices: Choices) -> Staging:
    """Raises Refusal if the computes cannot share a kernel, or are better off apart."""
    if len(kernel.computes) == 1:
        return Staging()
    if kernel.stream is not None:
        return _for_stream(kernel, kernel.stream, machine, choices)
    scratch = row_bytes(kernel, 1)
    needed = f"{scratch} bytes" if isinstance(scratch, int) else "an unknown amount"
    require(
        isinstance(scratch, int) and scratch <= _room(kernel, machine),
        "stack-limit",
        f"a row would take {needed} of stack, and IREE allows {machine.stack_bytes} bytes",
    )
    most_rows = _room(kernel, machine) // estimate(scratch)
    if kernel.steps is not None:
        return _for_steps(kernel, most_rows, choices)
    work = sum(iterations([*each.loops, *part.loops]) for each in kernel.computes for part in each.reductions)
    work += sum(iterations(each.loops) for each in kernel.computes)
    products = [(each, load) for each in kernel.computes for part in each.reductions for load in part.factors]
    if products and work > _SMALL_WORK:
        row = _row_for_products(kernel, products, most_rows, machine)
        prefer(row, "operand-too-large", "a product would have to stream its weights again for every few rows")
        return _blocked(kernel, row, min(choices.block or _ROWS_PER_PRODUCT, most_rows))

    # Few rows are no loss if the reductions had no more to run in parallel by themselves.
    rows = iterations(kernel.shared)
    widest = max((iterations(each.loops) for each in kernel.computes if each.reductions), default=rows)
    prefer(
        work <= _SMALL_WORK or rows >= min(_MIN_PARALLEL_BLOCKS, widest),
        "too-few-rows",
        "one dispatch would leave threads idle",
    )
    across = next(reversed(kernel.computes[-1].targets[0].loops), None)
    return _blocked(
        kernel, across if across in kernel.shared else None, min(choices.block or 2 * machine.lanes, most_rows)
    )


def _room(kernel: Kernel, machine: Machine) -> int:
    # Each scratch buffer is aligned, and IREE's lowering needs a little of the stack for itself.
    return machine.stack_bytes - 64 * len(kernel.computes) - 1024


def row_bytes(kernel: Kernel, chunk: int) -> Expr:
    def size(target: Load) -> Expr:
        own = (loop for loop in target.loops if loop not in kernel.shared)
        return product(chunk if loop is kernel.stream else loop.size for loop in own) * ceil(target.bytes)

    return total({target.source: size(target) for target in kernel.scratch_targets}.values())


def _row_for_products(
    kernel: Kernel, products: Sequence[tuple[Compute, Load]], most_rows: int, machine: Machine
) -> Loop | None:
    """A product runs at speed only on several rows at once, and only if its other operand stays in the cache."""
    for row in reversed(kernel.shared):
        resident = [load for _, load in products if row not in load.loops]
        if {id(each) for each, load in products if load in resident} != {id(each) for each, _ in products}:
            continue
        own = ([loop for loop in load.loops if loop not in kernel.shared] for load in resident)
        size = sum(iterations(loops) * load.bytes for loops, load in zip(own, resident, strict=True))
        rows = min(_ROWS_PER_PRODUCT, estimate(row.size))
        blocks = iterations(kernel.shared) // rows
        wasted = -row.size % rows / row.size if isinstance(row.size, int) else 0
        if size <= machine.cache_bytes * 0.6 and rows <= most_rows and blocks >= _MIN_PARALLEL_BLOCKS and wasted < 0.1:
            return row
    return None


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
    work = sum(iterations([*each.loops, *part.loops]) for each in kernel.computes for part in each.reductions)
    prefer(
        rows >= _MIN_PARALLEL_BLOCKS or work <= rows * _MAX_WORK_IN_A_STEP,
        "too-few-rows",
        "one dispatch would leave threads idle",
    )
    block = _ROWS_PER_PRODUCT if rows >= _ROWS_PER_PRODUCT * _MIN_PARALLEL_BLOCKS // 2 else FEW_ROWS
    return _blocked(kernel, next(iter(kernel.shared), None), min(choices.block or block, most_rows))


def _for_stream(kernel: Kernel, stream: Loop, machine: Machine, choices: Choices) -> Staging:
    """Lanes run along the queries, so that keys and values are read as they lie, and no sum crosses lanes."""
    row = query_loop(kernel)
    if row is not None and isinstance(row.size, int) and row.size <= FEW_ROWS:
        row = None
    lanes = machine.lanes
    blocks = [choices.block] if choices.block else [max(2, 24 // lanes) * lanes, lanes, lanes // 2, 2]
    # A second schedule for few rows has scratch space of its own.
    spare = row is not None and not isinstance(row.size, int)
    for block in [*(blocks if row else ()), 1]:
        block = min(block, row.size) if row and isinstance(row.size, int) else block
        for chunk in [choices.chunk] if choices.chunk else _chunks(stream):
            scratch = row_bytes(kernel, chunk)
            if block > 1:
                scratch += total(product(loop.size for loop in own) * 4 for _, own in row_operands(kernel, row))
            if isinstance(scratch, int) and scratch * (block + spare) <= _room(kernel, machine) - 64 * 12 * spare:
                row = row if block > 1 else None
                rows, keys = left(row, block, "rows"), left(stream, chunk, "keys")
                return Staging(row, block, True, chunk, rows, keys)
    require(False, "stack-limit", f"a row of the result would not fit in {machine.stack_bytes} bytes of stack")
    raise AssertionError


def query_loop(kernel: Kernel) -> Loop | None:
    """The longest of the shared loops whose iterations all read the same keys and values."""
    keyed = [load for load in kernel.loads if kernel.stream in load.loops and not isinstance(load.source, Temporary)]
    in_products = [load for each in kernel.computes for part in each.reductions for load in part.loads if load in keyed]
    queries = [loop for loop in kernel.shared if not any(loop in load.loops for load in in_products)]
    return max(reversed(queries), key=lambda loop: estimate(loop.size), default=None)


def _chunks(stream: Loop) -> list[int]:
    if not isinstance(stream.size, int):
        return list(_CHUNKS)
    # One that divides the keys needs no code for the rest.
    even = [size for size in range(128, 47, -1) if stream.size % size == 0 and size % 4 == 0]
    return [*([stream.size] if stream.size <= 128 else even), *(size for size in _CHUNKS if size < stream.size)]


def left(loop: Loop | None, step: int, name: str) -> Expr:
    """The length of the present step of a loop."""
    return step if loop is None or (isinstance(loop.size, int) and loop.size % step == 0) else Local(name, step)


def row_operands(kernel: Kernel, row: Loop | None) -> list[tuple[Load, list[Loop]]]:
    """The queries, which every chunk reads again, with the loops along one row of them."""
    stored = {target.source for each in kernel.computes for target in each.targets}
    loads = [load for each in kernel.computes if each.is_streamed for part in each.reductions for load in part.factors]
    return [
        (load, [loop for loop in loops_in(*load.index) if loop not in kernel.shared])
        for load in dict.fromkeys(loads)
        if row in load.loops and kernel.stream not in load.loops and load.source not in stored and not load.gathered
    ]
