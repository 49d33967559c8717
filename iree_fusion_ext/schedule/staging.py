"""Counts the scratch space in which one compute of a kernel hands its rows to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil

from iree_fusion_ext.ir.expr import Expr, Loop, estimate, product, total
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.schedule.schedule import Binding, Level, Local, Node, Scope, Stage


@dataclass(frozen=True)
class Staging:
    row: Loop | None = None
    """One of the shared loops."""
    block: int = 1
    rows_innermost: bool = False
    chunk: int = 1
    """Of the keys."""
    rows_left: Expr = 1
    keys_left: Expr = 1
    """The lengths of the present block and chunk. They are `Local` where the last one is shorter."""

    def levels(self, kernel: Kernel, binding: Binding) -> list[Level]:
        """Of the shared loops."""
        return [
            _in_steps(loop, self.block, self.rows_left, binding) if loop is self.row else Level((loop,), binding)
            for loop in kernel.shared
        ]

    def scanned(self, kernel: Kernel, stages: Sequence[Stage]) -> tuple[Node, ...]:
        """With the scan around those that are in it."""
        body: list[Node] = []
        for is_scanned, run in groupby(stages, lambda stage: stage.compute.is_scanned):
            if is_scanned and kernel.scan:
                body.append(Scope((_in_steps(kernel.scan, self.chunk, self.keys_left, "serial"),), tuple(run)))
            else:
                body += run
        return tuple(body)


def _in_steps(loop: Loop, step: int, length: Expr, binding: Binding) -> Level:
    if isinstance(length, Local):
        return Level((loop,), binding, step, "shorten", length=length)
    overlaps = isinstance(loop.size, int) and loop.size > step and loop.size % step
    return Level((loop,), binding, step, "overlap" if overlaps else "none")


def left(loop: Loop | None, step: int, name: str) -> Expr:
    """The length of the present step of a loop."""
    return step if loop is None or (isinstance(loop.size, int) and loop.size % step == 0) else Local(name, step)


def first_that_fits(
    kernel: Kernel,
    row: Loop | None,
    blocks: Sequence[int],
    chunks_for: Callable[[int], Sequence[int]],
    fits: Callable[[int, int], bool],
) -> Staging | None:
    """For attention. `fits` takes the bytes for one query, and the number of queries."""
    keys = kernel.keys
    assert keys is not None
    for wanted in [*(blocks if row else ()), 1]:
        block = min(wanted, row.size) if row and isinstance(row.size, int) else wanted
        queries = row if block > 1 else None
        for chunk in chunks_for(block):
            if isinstance(size := row_bytes(kernel, chunk, queries), int) and fits(size, block):
                length = keys.size if isinstance(keys.size, int) and keys.size < chunk else left(keys, chunk, "keys")
                return Staging(queries, block, False, chunk, left(queries, block, "rows"), length)
    return None


def row_bytes(kernel: Kernel, chunk: int = 1, queries: Loop | None = None) -> Expr:
    """The scratch space for one iteration of the shared loops."""

    def size(target: Load) -> Expr:
        own = (loop for loop in target.loops if loop not in kernel.shared)
        return product(chunk if loop is kernel.keys else loop.size for loop in own) * ceil(target.bytes)

    staged = (product(loop.size for loop in own) * 4 for _, own in row_operands(kernel, queries))
    return total([*{target.source: size(target) for target in kernel.scratch_targets}.values(), *staged])


def query_loop(kernel: Kernel) -> Loop | None:
    """The longest of the shared loops whose iterations all read the same keys and values."""
    scratch = {target.source for target in kernel.scratch_targets}
    reduced = (load for compute in kernel.computes for reduction in compute.reductions for load in reduction.loads)
    keyed = [load for load in reduced if kernel.keys in load.loops and load.source not in scratch]
    queries = [loop for loop in kernel.shared if not any(loop in load.loops for load in keyed)]
    return max(reversed(queries), key=lambda loop: estimate(loop.size), default=None)


def row_operands(kernel: Kernel, row: Loop | None) -> list[tuple[Load, list[Loop]]]:
    """The queries, which every chunk reads again, with the loops along one row of them."""
    stored = {target.source for compute in kernel.computes for target in compute.targets}
    loads = [load for compute in kernel.computes if compute.is_scanned for load in compute.factors]
    return [
        (load, [loop for loop in load.loops if loop not in kernel.shared])
        for load in dict.fromkeys(loads)
        if row in load.loops and kernel.keys not in load.loops
        if load.source not in stored and not load.gathered and not load.guard
    ]
