"""Shares a kernel's tiles out among a CPU's workgroups, so that any number of threads finish together.

IREE's threads claim workgroups in order: one at a time while there are fewer than eight for each thread, and otherwise
eight at a time. A thread that then waits for over ten microseconds goes to sleep, and is late for the next dispatch.
So the first half of the workgroups have equal shares, and those of the second half shrink to nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import ceil

from iree_fusion_ext.ir.expr import Expr, estimate, iterations, product, substitute, total, variables
from iree_fusion_ext.lowering.builder import Builder
from iree_fusion_ext.lowering.program import WORKGROUP
from iree_fusion_ext.schedule.schedule import (
    MAX_WORKGROUPS,
    Binding,
    Choice,
    Level,
    Local,
    Node,
    Schedule,
    Scope,
    Stage,
)

# Up to this many shares make fewer workgroups than two threads would claim in eights.
_FEW_SHARES = 4
# Eight of the largest workgroups are then no more than one share.
_WORKGROUPS_PER_SHARE = 12
_BYTES_PER_CYCLE = 6
_SHARE_NOT_SKIPPED = 1 / 64
# In a cycle, since the host counts in integers and a point takes much less than one.
_TICKS = 256


def steps_of(code: Builder, levels: Sequence[Level]) -> Expr:
    return product([code.ceiling("tiles", level.size, level.step) for level in levels])


def tiles_of(host: Builder, nodes: Sequence[Node], binding: Binding) -> Expr:
    """The most workgroups that could have something to do."""
    most: Expr = 1
    for node in nodes:
        if isinstance(node, Choice):
            tiles = tiles_of(host, (node.if_small, node.otherwise), binding)
        else:
            tiles = steps_of(host, [level for level in node.levels if level.binding == binding])
        most = tiles if most == 1 else most if tiles == 1 else host.let("tiles", "max", most, tiles)
    return most


def count_for(host: Builder, schedule: Schedule) -> Expr:
    shares = host.ceiling("shares", ticks_of(host, schedule), _TICKS * schedule.workgroup_cycles)
    count = workgroups_for(host, host.let("useful", "min", shares, tiles_of(host, schedule.body, "shares")))
    return host.let("count", "max", count, 2) if schedule.shared else count


def ticks_of(host: Builder, schedule: Schedule) -> Expr:
    """The kernel's work. With few rows, reading the weights is what takes the time."""
    work = total(_ticks(host, node) for node in schedule.body)
    [compute, *others] = schedule.kernel.computes
    weights = [load for load in compute.factors if load.buffer.is_constant and not others]
    reading = int(sum(estimate(load.buffer.size) * max(load.bytes, 1) for load in weights) / _BYTES_PER_CYCLE)
    return host.let("work", "max", work, _TICKS * reading) if reading else work


def _ticks(host: Builder, node: Node) -> Expr:
    """The cycles at the usual sizes are scaled to the real ones."""
    match node:
        case Choice():
            return _ticks(host, node.otherwise)
        case Scope():
            return steps_of(host, node.levels) * total(_ticks(host, inner) for inner in node.body)
        case Stage(compute):
            longest = max((reduction.loops for reduction in compute.reductions), key=iterations, default=())
            points = product(loop.size for loop in (*compute.loops, *longest))
            points = substitute(points, {size: size.most for size in variables(points) if isinstance(size, Local)})
            ticks = _TICKS * node.cycles * (_SHARE_NOT_SKIPPED if compute.is_conditional else 1)
            return ceil(ticks) if isinstance(points, int) else points * ceil(ticks / estimate(points))


def workgroups_for(host: Builder, shares: Expr) -> Expr:
    """A share is as much work as is worth handing to a thread."""
    few = host.let("few", "min", shares, _FEW_SHARES)
    are_many = host.let("many", "min", shares - few, 1)
    wanted = host.let("wanted", "max", 4 * few - 3, are_many * shares * _WORKGROUPS_PER_SHARE)
    return host.let("count", "max", host.let("most", "min", wanted, MAX_WORKGROUPS), 1)


def own_share(code: Builder, counts: Sequence[Expr], workgroups: Expr) -> Iterator[list[Expr]]:
    """Opens loops over this workgroup's tiles. It yields once, in their body, the number of a tile along each axis."""
    first, last = (tiles_before(code, number, workgroups, product(counts)) for number in (WORKGROUP, WORKGROUP + 1))
    if len(counts) == 1:
        with code.loop("tile", first, last) as number:
            yield [number]
        return
    length = code.let("length", "max", counts[-1], 1)
    with code.loop("line", code.let("line", "div", first, length), code.ceiling("line", last, length)) as line:
        numbers = code.coordinates(line, counts[:-1])
        start = code.let("tile", "max", first - line * length, 0)
        with code.loop("tile", start, code.let("tile", "min", last - line * length, length)) as number:
            yield [*numbers, number]


def tiles_before(code: Builder, workgroup: Expr, workgroups: Expr, tiles: Expr) -> Expr:
    """The first tile of a workgroup. The work that is left from there is the area under the curve of the shares."""
    left = code.let("left", "max", 2 * (workgroups - workgroup), 0)
    shrinking = code.let("shrinking", "min", left, workgroups)
    area = shrinking * shrinking + 2 * workgroups * (left - shrinking)
    return tiles - code.let("after", "div", tiles * area, 3 * workgroups * workgroups)
