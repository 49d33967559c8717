"""Walks through a schedule's tree of loop levels, and keeps track of the current index of each loop."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from iree_fusion_ext.ir.expr import Expr, Loop, product, static, stride, substitute
from iree_fusion_ext.kernel.nodes import Guard
from iree_fusion_ext.lowering import workgroups
from iree_fusion_ext.lowering.builder import Builder
from iree_fusion_ext.lowering.program import WORKGROUP
from iree_fusion_ext.lowering.threads import Threads
from iree_fusion_ext.schedule.schedule import Level


class Span(NamedTuple):
    """The part of some loops that one step covers."""

    start: Expr
    stop: Expr
    limit: Expr | None = None
    """The end of the loops, if the step may run past it."""

    @property
    def length(self) -> Expr:
        return self.stop - self.start


@dataclass(frozen=True)
class Cursor:
    spans: Mapping[tuple[Loop, ...], Span] = field(default_factory=dict)
    named: Mapping[Loop, Expr] = field(default_factory=dict)
    """The counters and origins of the levels so far."""
    across: Loop | None = None
    """The loop whose span is a vector."""

    def span(self, level: Level) -> Span:
        return self.spans.get(level.loops) or Span(0, level.size)

    def entered(self, level: Level, span: Span, number: Expr = 0) -> Cursor:
        named = {**self.named, level.counter: number, level.origin: span.start}
        return Cursor(
            {**self.spans, level.loops: span}, named, level.loops[0] if level.binding == "lanes" else self.across
        )

    @property
    def exists(self) -> Guard:
        """Whether a thread's point is before the end of its loops."""
        spans = (span for loops, span in self.spans.items() if loops != (self.across,))
        return tuple((span.start, span.limit) for span in spans if span.limit is not None)


@dataclass(frozen=True)
class Point:
    """A scalar or a vector of a tile: where its first lane is, and the loop that its lanes run along."""

    at: Mapping[Loop, Expr]
    lanes: int = 1
    across: Loop | None = None
    active: Expr | None = None
    """The number of lanes before the end of the loop, if some may not be."""

    def moved(self, to: Point) -> Point:
        """With more loops fixed. One of the two may be a vector."""
        vector = self if to.across is None else to
        return Point({**self.at, **to.at}, vector.lanes, vector.across, vector.active)

    def first(self, expr: Expr) -> Expr:
        return substitute(expr, self.at)

    def step(self, expr: Expr) -> Expr:
        return 0 if self.across is None else stride(expr, self.across)


@dataclass(frozen=True)
class Walk:
    code: Builder
    threads: Threads
    workgroups: Expr

    def looped(self, levels: Sequence[Level], cursor: Cursor) -> Iterator[Cursor]:
        """Opens the loops of the levels. It yields inside them, once for whole steps and once for each kind of tail."""
        if not levels:
            yield cursor
            return
        binding = levels[0].binding
        is_serial = binding in ("serial", "passes") or (binding == "shares" and self.workgroups == 1)
        group = levels[:1] if is_serial else list(takewhile(lambda level: level.binding == binding, levels))
        counts = [self.code.ceiling("tiles", cursor.span(level).length, level.step) for level in group]
        if binding == "shares" and not is_serial:
            steps = workgroups.own_share(self.code, counts, self.workgroups)
        else:
            steps = self._in_turn(counts, *((0, 1) if is_serial else self._turn(group[0].among, cursor)))
        for numbers in steps:
            for inner in self._at(list(zip(group, numbers, counts, strict=True)), cursor):
                yield from self.looped(levels[len(group) :], inner)

    def _turn(self, among: Loop | None, cursor: Cursor) -> tuple[Expr, Expr]:
        return (WORKGROUP, self.workgroups) if among is None else (cursor.spans[among,].start, among.size)

    def _in_turn(self, counts: Sequence[Expr], first: Expr, every: Expr) -> Iterator[list[Expr]]:
        is_one_each = product(counts) == every
        with self.code.loop("tile", first, first + 1 if is_one_each else product(counts), every) as number:
            yield self.code.coordinates(number, counts)

    def _at(self, steps: Sequence[tuple[Level, Expr, Expr]], cursor: Cursor) -> Iterator[Cursor]:
        """Takes each level with the number of its step, and the number of its steps."""
        if not steps:
            yield cursor
            return
        (level, number, count), *others = steps
        number = number + self.is_backwards(level, cursor) * (count - 1 - 2 * number)
        whole = cursor.span(level)
        start = whole.start + number * level.step
        if level.tail == "overlap":
            start = self.code.let("start", "min", start, whole.stop - level.step)
        first = cursor.entered(
            level, Span(start, start), number + self.code.let("before", "div", whole.start, level.step)
        )
        for span in self._pieces(level, start, whole.stop):
            yield from self._at(others, Cursor({**first.spans, level.loops: span}, first.named))

    def is_backwards(self, level: Level, cursor: Cursor) -> Expr:
        """1 or 0."""
        return 0 if level.alternates is None else self.code.let("odd", "mod", cursor.spans[level.alternates,].start, 2)

    def _pieces(self, level: Level, start: Expr, end: Expr) -> Iterator[Span]:
        code = self.code
        if level.tail == "shorten":
            yield Span(start, start + self.shortened(level, start, end))
            return
        if not level.smaller:
            yield Span(start, start + level.step, end if level.tail == "clamp" else None)
            return
        branch = code.branch(code.holds(((start + level.step - 1, end),)))
        with code.into(branch.then):
            yield Span(start, start + level.step)
        with code.into(branch.otherwise):
            for size in level.smaller:
                is_masked = level.tail == "mask" and size == level.smaller[-1] and size > 1
                stop = end if is_masked else end - code.let("over", "mod", end - start, size)
                with code.loop("first", start, stop, size) as first:
                    yield Span(first, first + size, end if is_masked else None)
                start = stop

    def shortened(self, level: Level, start: Expr, end: Expr) -> Expr:
        if level.length is not None:
            return self.code.define(level.length, "min", end - start, level.step)
        return self.code.let("length", "min", end - start, level.step)

    def expanded(self, levels: Sequence[Level], cursor: Cursor) -> list[Cursor]:
        """For levels that open no loop, the places that this thread takes."""
        cursors = [cursor]
        for level in levels:
            cursors = [
                outer.entered(level, span) for outer in cursors for span in self._spans(level, outer.span(level))
            ]
        return cursors

    def _spans(self, level: Level, whole: Span) -> list[Span]:
        if level.binding != "unrolled":
            return [whole._replace(start=whole.start + self.threads.digit(level.spacing, level.threads))]
        # In a tile that is no whole number of vectors, the last overlaps the one before it.
        length = static(whole.length)
        starts = (whole.start + min(offset, length - level.step) for offset in range(0, length, level.step))
        return [Span(start, start + level.step, whole.limit) for start in starts]

    def point(self, cursor: Cursor, is_clamped: bool = False) -> Point:
        """A clamped point that does not exist is the last one that does."""
        at, vector = dict(cursor.named), cursor.spans[cursor.across,] if cursor.across else None
        for loops, span in cursor.spans.items():
            start = span.start
            if is_clamped and span.limit is not None and span is not vector:
                start = self.code.let("clamped", "min", start, span.limit - 1)
            at.update(zip(loops, self.code.coordinates(start, [loop.size for loop in loops]), strict=True))
        if vector is None or (lanes := static(vector.length)) == 1:
            return Point(at)
        active = None if vector.limit is None else self.code.let("active", "min", vector.limit - vector.start, lanes)
        return Point(at, lanes, cursor.across, active)
