"""Whether stages can share a kernel, and how many rows they then take at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from iree_fusion_ext.ir.expr import Loop, iterations, loops_in, product, total
from iree_fusion_ext.ir.tensors import bit_width
from iree_fusion_ext.kernels.kernel import Boundary, Kernel, Load, Stage, expect
from iree_fusion_ext.kernels.machine import Machine

# Work below this many steps is over before a second thread has started.
_SMALL_WORK = 60_000
_MIN_PARALLEL_BLOCKS = 8
_ROWS_PER_PRODUCT = 6


def blocked(kernel: Kernel, machine: Machine) -> Kernel:
    """The kernel with its block chosen. Raises Boundary if its stages are better off apart."""
    if len(kernel.stages) == 1:
        return Kernel(kernel.stages)
    scratch = total(
        product(loop.size for loop in stage.loops if loop not in kernel.shared)
        * max(1, bit_width(stage.stores[0].target.type) // 8)
        for stage in kernel.stages[:-1]
    )
    # Each scratch buffer is aligned, and IREE's lowering needs a little of the stack for itself.
    room = machine.stack_bytes - 64 * len(kernel.stages) - 1024
    if not isinstance(scratch, int) or scratch > room:
        needed = f"{scratch} bytes" if isinstance(scratch, int) else "an unknown amount"
        raise Boundary(
            "stack-limit", f"a row would take {needed} of stack, and IREE allows {machine.stack_bytes} bytes"
        )

    work = sum(iterations([*stage.loops, *fold.loops]) for stage in kernel.stages for fold in stage.folds)
    work += sum(iterations(stage.loops) for stage in kernel.stages)
    products = [(stage, load) for stage in kernel.stages for fold in stage.folds for load in fold.factors]
    if products and work > _SMALL_WORK:
        return _blocked_for_products(kernel, products, room // scratch, machine)

    # Few rows are no loss if the reductions had no more to run in parallel by themselves.
    rows = iterations(kernel.shared)
    widest_fold = max((iterations(stage.loops) for stage in kernel.stages if stage.folds), default=rows)
    expect(
        work <= _SMALL_WORK or rows >= min(_MIN_PARALLEL_BLOCKS, widest_fold),
        "too-few-rows",
        "one dispatch would leave threads idle",
    )
    across = innermost(kernel.stages[-1].stores[0].target)
    if across is None or across not in kernel.shared or not isinstance(across.size, int):
        return kernel
    return _with_block(kernel, across, min(2 * machine.lanes, room // scratch, across.size))


def innermost(target: Load) -> Loop | None:
    return next((loops_in(expr)[-1] for expr in reversed(target.index) if loops_in(expr)), None)


def _blocked_for_products(
    kernel: Kernel, products: Sequence[tuple[Stage, Load]], most_rows: int, machine: Machine
) -> Kernel:
    """A product runs at speed only on several rows at once, and only if its other operand stays in the cache."""
    for row in reversed(kernel.shared):
        resident = [load for _, load in products if row not in load.loops]
        stages = {id(stage) for stage, _ in products}
        if not isinstance(row.size, int) or {id(stage) for stage, load in products if load in resident} != stages:
            continue
        size = sum(iterations(loop for loop in load.loops if loop not in kernel.shared) * 4 for load in resident)
        rows = min(_ROWS_PER_PRODUCT, row.size)
        blocks = iterations(kernel.shared) // rows
        wasted = -row.size % rows / row.size
        if size <= machine.cache_bytes * 0.6 and rows <= most_rows and blocks >= _MIN_PARALLEL_BLOCKS and wasted < 0.1:
            return _with_block(kernel, row, rows)
    raise Boundary("operand-too-large", "a product would have to stream its weights again for every few rows")


def _with_block(kernel: Kernel, loop: Loop, block: int) -> Kernel:
    return replace(kernel, shared=(*(each for each in kernel.shared if each is not loop), loop), block=block)
