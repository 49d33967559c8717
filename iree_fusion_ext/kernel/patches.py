"""Fuses a producer into a sliding window, so that it computes only the patch of the image that is read next.

Where windows overlap, so do patches, and the pixels that two of them share are computed twice.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from math import ceil
from typing import NamedTuple

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import (
    Expr,
    Loop,
    bounds,
    divided,
    estimate,
    linearize,
    loops_in,
    static,
    stride,
    substitute,
)
from iree_fusion_ext.kernel.access import delinearize
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Guard, Load, Temporary


class _Range(NamedTuple):
    """The part of one of the producer's loops that a patch takes."""

    start: Expr
    own: Expr
    """Counts through it."""
    guard: Guard
    """For a range that may reach past an end of the loop."""


def joined(producer: Compute, consumer: Compute, steps: Mapping[Loop, int]) -> Kernel | None:
    """`steps` cut the consumer's loops into patches, outermost first. None if a patch has no fixed size."""
    producer = _with_lines(producer, consumer)
    [store] = producer.stores
    consumer, shared = _cut(consumer, steps)
    places = _iterations_of(store.target, [load for load in consumer.loads if load.source == store.target.source])
    if not all(places.values()):
        return None
    found = {loop: _range(loop, places, shared) for loop in _axes(store.target)}
    ranges = {loop: part for loop, part in found.items() if part is not None}
    if len(ranges) < len(found):
        return None
    patch = Load(Temporary("patch", store.target.element), tuple(part.own for part in ranges.values()))
    value = scalars.evaluated_at(store.value, {loop: part.start + part.own for loop, part in ranges.items()})
    first = Compute((*shared, *patch.loops), (Store(patch, value),))
    in_patch = {
        load: Load(patch.source, tuple(at[loop] - part.start for loop, part in ranges.items()), load.guard)
        for load, at in places.items()
    }
    guard = tuple(bound for part in ranges.values() for bound in part.guard)
    return Kernel((first.guarded(guard), consumer.with_loads(in_patch)), tuple(shared))


def _with_lines(producer: Compute, consumer: Compute) -> Compute:
    """A product counts an image's pixels in one loop. The window's taps show how long a line is."""
    [target] = producer.targets
    for read in (load for load in consumer.loads if load.source == target.source):
        for pixels, position in zip(target.index, read.index, strict=True):
            line = max((estimate(stride(position, tap)) for tap in loops_in(position) if tap.reduction), default=1)
            if isinstance(pixels, Loop) and line > 1 and (lines := divided(pixels.size, line)):
                producer = producer.at({pixels: Loop(lines) * line + Loop(line)})
    return producer


def _cut(compute: Compute, steps: Mapping[Loop, int]) -> tuple[Compute, list[Loop]]:
    """With the loops that count the patches, where there are several."""
    split = {loop: step for loop, step in steps.items() if step not in (1, loop.size)}
    outer = {loop: Loop(ceil(static(loop.size) / step)) for loop, step in split.items()}
    if uneven := tuple((loop, loop.size) for loop, step in split.items() if outer[loop].size * step != loop.size):
        compute = compute.guarded(uneven)
    counters = [outer.get(loop, loop) for loop, step in steps.items() if step == 1 or loop in outer]
    return compute.at({loop: outer[loop] * step + Loop(step) for loop, step in split.items()}), counters


def _axes(target: Load) -> list[Loop]:
    return [loop for position in target.index for loop in _in_memory_order(position)]


def _in_memory_order(position: Expr) -> list[Loop]:
    return sorted(loops_in(position), key=lambda loop: -estimate(stride(position, loop)))


def _iterations_of(target: Load, reads: Sequence[Load]) -> dict[Load, dict[Loop, Expr]]:
    """That of the producer which stores what each reads. It is empty unless it is linear in the reader's loops."""

    @cache  # The reads of a tile share each of their coordinates with several others.
    def along(stored: Expr, position: Expr) -> dict[Loop, Expr] | None:
        loops = _in_memory_order(stored)
        sizes = [loop.size for loop in loops]
        coordinates = delinearize(position, sizes)
        is_linear = not target.guard and stored == linearize(loops, sizes)
        return dict(zip(loops, coordinates, strict=True)) if is_linear and isinstance(coordinates, tuple) else None

    def iteration_of(read: Load) -> dict[Loop, Expr]:
        found: dict[Loop, Expr] = {}
        for stored, position in zip(target.index, read.index, strict=True):
            inside, back = _within(position, read.guard)
            if (coordinates := along(stored, inside)) is None:
                return {}
            found |= {loop: substitute(at, back) for loop, at in coordinates.items()}
        return found

    return {read: iteration_of(read) for read in reads}


def _within(position: Expr, guard: Guard) -> tuple[Expr, dict[Loop, Expr]]:
    """The position in terms of a loop over what each guard lets through, and what those loops stand for."""
    back: dict[Loop, Expr] = {}
    for tested, size in guard:
        tap = next((loop for loop in loops_in(tested) if loop.reduction and stride(tested, loop) == 1), None)
        if tap is not None:
            back[inside := Loop(size)] = tested
            position = substitute(position, {tap: inside - (tested - tap)})
    return position, back


def _range(loop: Loop, places: Mapping[Load, Mapping[Loop, Expr]], shared: Sequence[Loop]) -> _Range | None:
    bases: set[Expr] = set()
    ends: list[int] = []
    fixed = {
        load: tuple(bound for bound in load.guard if set(shared).isdisjoint(loops_in(bound[0]))) for load in places
    }
    for inside in {_within(at[loop], fixed[load])[0]: None for load, at in places.items()}:
        bases.add(inside - (rest := substitute(inside, dict.fromkeys(shared, 0))))
        if (reach := bounds(rest)) is None or len(bases) > 1:
            return None
        ends += reach
    start, length = bases.pop() + min(ends), max(ends) - min(ends) + 1
    own = Loop(length) if length > 1 else 0
    spare = loop.size - length - substitute(start, {outer: outer.size - 1 for outer in shared})
    grows = all(isinstance(step := stride(start, outer), int) and step >= 0 for outer in shared)
    is_inside = grows and min(ends) >= 0 and isinstance(spare, int) and spare >= 0
    return _Range(start, own, () if is_inside else ((start + own, loop.size),))
