"""Shares a kernel's tiles out among workgroups, so that any number of threads finish together.

IREE's threads claim workgroups in order: one at a time while there are fewer than eight for each thread, and otherwise
eight at a time. A thread that then waits for over ten microseconds goes to sleep, and is late for the next dispatch.
So the first half of the workgroups have equal shares, and those of the second half dwindle to nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from iree_fusion_ext.ir.expr import Expr, Loop, product
from iree_fusion_ext.schedule.program import WORKGROUP, Builder

MAX_WORKGROUPS = 512
# Up to this many shares make fewer workgroups than two threads would claim in eights.
_FEW_SHARES = 4
# Eight of the largest workgroups are then no more than one share.
_WORKGROUPS_PER_SHARE = 12


def workgroups_for(host: Builder, shares: Expr) -> Expr:
    """A share is as much work as is worth handing to a thread."""
    few = host.let("few", "min", shares, _FEW_SHARES)
    are_many = host.let("many", "min", shares - few, 1)
    wanted = host.let("wanted", "max", 4 * few - 3, are_many * shares * _WORKGROUPS_PER_SHARE)
    return host.let("count", "max", host.let("most", "min", wanted, MAX_WORKGROUPS), 1)


def share_out(
    code: Builder,
    loops: Sequence[Loop],
    counts: Sequence[Expr],
    workgroups: Expr,
    body: Callable[[dict[Loop, Expr]], None],
) -> None:
    """Calls `body` with the number of each of this workgroup's tiles along each loop."""
    first, last = (tiles_before(code, each, workgroups, product(counts)) for each in (WORKGROUP, WORKGROUP + 1))
    if len(loops) == 1:
        with code.loop("tile", first, last) as number:
            return body({loops[0]: number})
    length = code.let("length", "max", counts[-1], 1)
    with code.loop("line", code.let("line", "div", first, length), code.ceiling("line", last, length)) as line:
        numbers, rest = dict[Loop, Expr](), line
        for loop, count in reversed(list(zip(loops[1:-1], counts[1:-1], strict=True))):
            numbers[loop], rest = code.let("tile", "mod", rest, count), code.let("rest", "div", rest, count)
        numbers[loops[0]] = rest
        start = code.let("tile", "max", first - line * length, 0)
        with code.loop("tile", start, code.let("tile", "min", last - line * length, length)) as number:
            body(numbers | {loops[-1]: number})


def tiles_before(code: Builder, workgroup: Expr, workgroups: Expr, tiles: Expr) -> Expr:
    """What is left is a rectangle and a triangle, whose area at the first workgroup is three squares."""
    left = code.let("left", "max", 2 * (workgroups - workgroup), 0)
    dwindling = code.let("dwindling", "min", left, workgroups)
    area = dwindling * dwindling + 2 * workgroups * (left - dwindling)
    return tiles - code.let("after", "div", tiles * area, 3 * workgroups * workgroups)
