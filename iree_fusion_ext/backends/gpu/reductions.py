"""Writes a thread's share of a reduction, with operands that it reads for itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from iree_fusion_ext.backends.code import Code
from iree_fusion_ext.backends.gpu.threads import Thread
from iree_fusion_ext.backends.gpu.values import Known, Place, Values
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Expr, product
from iree_fusion_ext.ir.scalars import Accumulator
from iree_fusion_ext.kernel.nodes import Reduce
from iree_fusion_ext.schedule.gpu.operands import factors_of, steps_of

_MAX_UNROLLED_UPDATES = 16
# A sum of more terms than a few blocks of these is added up block by block, so that its error does not grow.
_TERMS_IN_A_BLOCK, _BLOCKS_LEFT_WHOLE = 512, 4

Step = Callable[[Expr, list[str]], list[str]]


def shared_out(values: Values, thread: Thread, reduction: Reduce, points: Sequence[Place]) -> list[str]:
    """For each point, the partial result of this member's steps."""
    code, team, loops = values.code, thread.mapping.team, steps_of(reduction)
    length, kinds = product(loop.size for loop in loops), [str(reduction.type)] * len(points)
    held = [values.value(reduction.identity, {}, {})] * len(points)

    def step(position: Expr, held: list[str]) -> list[str]:
        at = values.place(loops, position)
        return [_added(values, reduction, {**point, **at}, old) for point, old in zip(points, held, strict=True)]

    is_even = isinstance(length, int) and length % team == 0
    if isinstance(length, int) and is_even and length // team * len(points) <= _MAX_UNROLLED_UPDATES:
        for first in range(0, length, team):
            held = step(first + thread.member, held)
        return held

    def steps(start: Expr, stop: Expr, held: list[str]) -> list[str]:
        # A loop that is the same for all threads can be unrolled, so that several loads are under way.
        if is_even:
            return code.carrying(start, stop, team, held, kinds, lambda at, held: step(at + thread.member, held))
        return code.carrying(start + thread.member, stop, team, held, kinds, step)

    return in_blocks(code, reduction, team, held, len(held), kinds, steps)


def in_blocks(
    code: Code,
    reduction: Reduce,
    terms_at_once: int,
    held: list[str],
    sums: int,
    kinds: Sequence[str],
    steps: Callable[[Expr, Expr, list[str]], list[str]],
) -> list[str]:
    """`steps` carries `held` from a start to a stop. The first `sums` of them are the reduction's."""
    length, block = product(loop.size for loop in reduction.loops), _TERMS_IN_A_BLOCK * terms_at_once
    if reduction.combiner != "arith.addf" or (isinstance(length, int) and length <= block * _BLOCKS_LEFT_WHOLE):
        return steps(0, length, held)

    def one_block(start: Expr, before: list[str]) -> list[str]:
        after = steps(start, code.binary("minsi", start + block, length), [*held[:sums], *before[sums:]])
        pairs = zip(before[:sums], after, strict=False)
        return [*(code.let(f"arith.addf {a}, {b} : {reduction.type}") for a, b in pairs), *after[sums:]]

    return code.carrying(0, length, block, held, kinds, one_block)


def in_order(values: Values, reduction: Reduce, point: Place, inits: list[str]) -> str:
    """All of a reduction whose steps cannot be shared out."""

    def step(position: Expr, held: list[str]) -> list[str]:
        return _updated(values, reduction, {**point, **values.place(reduction.loops, position)}, held)

    length, kinds = product(loop.size for loop in reduction.loops), [str(each.type) for each in reduction.inits]
    return values.code.carrying(0, length, 1, inits, kinds, step)[0]


def _added(values: Values, reduction: Reduce, at: Place, held: str) -> str:
    known: Known = {}
    match [values.value(each, at, known) for each in factors_of(reduction)]:
        case [a, b]:
            return values.multiply_add(a, b, held, str(reduction.type))
    return _updated(values, reduction, at, [held])[0]


def _updated(values: Values, reduction: Reduce, at: Place, held: Sequence[str]) -> list[str]:
    known: Known = {each: held[each.output] for each in scalars.find(Accumulator, reduction.updates)}
    return [values.value(update, at, known) for update in reduction.updates]
