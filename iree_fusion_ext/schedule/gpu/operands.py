"""Finds the loop along which each operand of a compute is contiguous, so that threads can coalesce their loads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import TypeGuard

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Loop, estimate, iterations, stride, terms
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Load, Reduce, SumOfProducts, loops_behind


def largest(loads: Iterable[Load]) -> Load | None:
    """The one that moves the most bytes, in global memory if any does."""
    return max(loads, key=lambda load: (not load.buffer.is_scratch, iterations(load.loops) * load.bytes), default=None)


def in_memory_order(loops: Sequence[Loop], load: Load | None) -> tuple[Loop, ...]:
    """Those with the shortest steps come last."""

    def step(loop: Loop) -> float:
        distance = stride(load.address, loop) if load else 0
        return abs(distance) or float("inf") if isinstance(distance, int) else estimate(distance)

    return tuple(sorted(loops, key=step, reverse=True))


def fastest_loop(load: Load | None, loops: Sequence[Loop]) -> Loop | None:
    """The one of `loops` along which the load takes the shortest steps."""
    moving = [loop for loop in loops if load and terms(stride(load.address, loop))]
    return in_memory_order(moving, load)[-1] if moving else None


def steps_of(reduction: Reduce) -> tuple[Loop, ...]:
    """Its loops in the order in which they run."""
    return in_memory_order(reduction.loops, largest(reduction.loads)) if reduction.combiner else reduction.loops


def can_stage(reduction: Reduce) -> TypeGuard[SumOfProducts]:
    return isinstance(reduction, SumOfProducts) and bool(reduction.loops) and str(reduction.type) in ("f32", "i32")


def runs_along_steps(factor: Scalar, reduction: Reduce, others: Sequence[Loop]) -> bool:
    return fastest_loop(largest(scalars.find(Load, [factor])), [*others, *reduction.loops]) in reduction.loops


def is_contiguous(load: Load, loop: Loop) -> bool:
    """Whether its elements along the loop are one vector, which is there or not as a whole."""
    is_whole = not any(terms(stride(position, loop)) for position, _ in load.guard)
    return (
        stride(load.address, loop) == 1
        and is_whole
        and not load.gathered
        and load.bytes >= 1
        and str(load.type) != "i1"
    )


def factors_by_axis(reduction: Reduce, rows: Sequence[Loop], columns: Sequence[Loop]) -> tuple[Scalar, ...]:
    """The factor that is the same for all columns, then the one that is the same for all rows, if there are such."""
    for left, right in permutations(reduction.multiplied) if can_stage(reduction) else ():
        if not {*columns} & {*loops_behind([left])} and not {*rows} & {*loops_behind([right])}:
            return left, right
    return ()


@dataclass(frozen=True)
class Roles:
    """The loops of a compute, by their roles in its longest sum of products."""

    batch: tuple[Loop, ...]
    rows: tuple[Loop, ...]
    columns: tuple[Loop, ...]
    """They hold the loop along which the result is stored, unless that is a batch loop."""

    @staticmethod
    def of(compute: Compute) -> Roles | None:
        reduction = max(filter(can_stage, compute.reductions), key=lambda sum_: iterations(sum_.loops), default=None)
        if reduction is None:
            return None
        loops = in_memory_order(compute.loops, compute.targets[0])
        first, second = (set(loops_behind([factor])) for factor in reduction.multiplied)
        sides = [tuple(loop for loop in loops if loop in own) for own in (first - second, second - first)]
        rows, columns = sorted(sides, key=lambda side: loops.index(side[-1]) if side else -1)
        return Roles(tuple(loop for loop in loops if loop not in (*rows, *columns)), rows, columns)
