"""Whether stages can share a kernel, and how many rows they then take at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from iree_fusion_ext.ir.expr import Expr, Loop, iterations, loops_in, product
from iree_fusion_ext.ir.tensors import bit_width
from iree_fusion_ext.kernels.kernel import Kernel, Load, Stage
from iree_fusion_ext.kernels.machine import Machine

# Work below this many steps is over before a second thread has started.
_SMALL_WORK = 60_000
_MIN_PARALLEL_BLOCKS = 8
_ROWS_PER_PRODUCT = 6


def blocked(kernel: Kernel, machine: Machine) -> Kernel | None:
    """The kernel with its block chosen, or None if its stages are better off apart."""
    if len(kernel.stages) == 1:
        return Kernel(kernel.stages)
    scratch: Expr = 0
    for stage in kernel.stages[:-1]:
        target = stage.stores[0].target
        scratch = scratch + product(loop.size for loop in stage.loops if loop not in kernel.shared) * max(1, bit_width(target.type) // 8)
    # Each scratch buffer is aligned, and IREE's lowering needs a little of the stack for itself.
    room = machine.stack_bytes - 64 * len(kernel.stages) - 1024
    if not isinstance(scratch, int) or scratch > room:
        return None

    work = sum(iterations([*stage.loops, *fold.loops]) for stage in kernel.stages for fold in stage.folds)
    work += sum(iterations(stage.loops) for stage in kernel.stages)
    products = [(stage, load) for stage in kernel.stages for fold in stage.folds for load in fold.factors]
    if products and work > _SMALL_WORK:
        return _blocked_for_products(kernel, products, room // scratch, machine)

    # The stages before the last may be all that could have run in parallel, as in one long row.
    widest_fold = max((iterations(stage.loops) for stage in kernel.stages if stage.folds), default=None)
    rows = iterations(kernel.shared)
    if work > _SMALL_WORK and rows < _MIN_PARALLEL_BLOCKS and rows != widest_fold and widest_fold is not None:
        return None
    across = _innermost(kernel.stages[-1].stores[0].target)
    if across in kernel.shared:
        fitting = min(2 * machine.lanes, room // scratch)
        return _with_block(kernel, across, min(fitting, across.size)) if isinstance(across.size, int) else None
    return kernel


def _innermost(target: Load) -> Loop | None:
    return next((loops_in(expr)[-1] for expr in reversed(target.index) if loops_in(expr)), None)


def _blocked_for_products(kernel: Kernel, products: Sequence[tuple[Stage, Load]], most_rows: int, machine: Machine) -> Kernel | None:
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
    return None


def _with_block(kernel: Kernel, loop: Loop, block: int) -> Kernel:
    return replace(kernel, shared=(*(each for each in kernel.shared if each is not loop), loop), block=block)
