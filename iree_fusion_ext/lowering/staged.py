"""A thread's share of a product whose factors the workgroup stages in shared memory, a few steps at a time.

A factor is any graph of loads. So padding, the windows of a convolution and the widening of narrow weights are all
dealt with once for each staged element, and the inner loop is the same for all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.kernel.nodes import SumOfProducts
from iree_fusion_ext.lowering.builder import Held
from iree_fusion_ext.lowering.levels import Cursor, Point, Span, Walk
from iree_fusion_ext.lowering.memory import Access
from iree_fusion_ext.lowering.program import Register
from iree_fusion_ext.lowering.values import Values
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.thread_mapping import pitch
from iree_fusion_ext.schedule.schedule import Level, Stage

# Of 32-bit elements: a sector of global memory.
_RUN = 8


@dataclass(frozen=True)
class _Side:
    """The rows or the columns."""

    factor: Scalar
    tiles: Level
    threads: Level
    origin: int
    """In shared memory."""

    @property
    def points(self) -> int:
        return self.tiles.step // self.threads.threads


@dataclass(frozen=True)
class _Element:
    """One that this thread stages in each round."""

    factor: Scalar
    point: Point
    step: Expr
    address: Expr


class StagedProduct:
    def __init__(self, walk: Walk, values: Values, stage: Stage, corner: Cursor, reduction: SumOfProducts) -> None:
        self.walk, self.values, self.code, self.memory, self.corner = walk, values, walk.code, values.memory, corner
        self.rounds = next(level for level in stage.levels_of(reduction) if level.binding == "staged")
        self.sharing = stage.sharing or Level(())
        self.reduction, self.space = reduction, walk.threads.workspace(reduction.type)
        rows, columns = stage.outer[-2:]
        factors = operands.factors_by_axis(reduction, rows.loops, columns.loops)
        origins = (0, self.rounds.step * pitch(rows.step))
        self.sides = list(map(_Side, factors, (rows, columns), stage.tile[1::2][-2:], origins))

    def added(self, window: Span, sums: Held) -> Held:
        """The `sums`, which are row by row, with the products in a window of the reduction."""
        code, count, depth = self.code, len(sums), self.rounds.step
        elements = [element for side in self.sides for element in self._elements(side)]
        is_short = isinstance(window.length, int) and window.length <= depth

        def fetched(first: Expr) -> Held:
            if isinstance(first, int) and isinstance(window.stop, int):
                return self._fetched(elements, first)
            zeros = [code.constant(0, sums[0].kind)] * len(elements)
            return code.either(
                code.holds(((first, window.stop),)), lambda: self._fetched(elements, first), lambda: zeros
            )

        def one_round(first: Expr, held: Held) -> Held:
            for element, value in zip(elements, held[count:], strict=True):
                self.memory.store(value, Access(self.space, element.address))
            code.barrier()
            # The next round's loads are under way while this one multiplies.
            ahead = held[count:] if is_short else fetched(first + depth)
            multiplied = code.carrying(0, depth // self.sharing.threads, 1, held[:count], self._multiplied)
            code.barrier()
            return [*multiplied, *ahead]

        return code.carrying(window.start, window.stop, depth, [*sums, *fetched(window.start)], one_round)[:count]

    def _elements(self, side: _Side) -> Iterator[_Element]:
        """A thread's own points get neighbouring slots, so that it reads them as one vector."""
        tile, threads, whole = side.tiles.step, side.threads.threads, self.corner.span(side.tiles)
        run = _RUN if operands.runs_along_steps(side.factor, self.reduction, side.tiles.loops) else 1
        batch = {
            loops: span for loops, span in self.corner.spans.items() if all(loops != s.tiles.loops for s in self.sides)
        }
        for first in range(0, tile * self.rounds.step, self.walk.threads.count):

            def digit(spacing: int, count: int, first: int = first) -> Expr:
                return self.walk.threads.digit(spacing, count) + first // spacing % count

            step = digit(1, run) + run * digit(run * tile, self.rounds.step // run)
            start = whole.start + digit(run * side.points, threads) + threads * digit(run, side.points)
            cursor = replace(self.corner, spans=batch).entered(side.tiles, whole._replace(start=start))
            address = side.origin + step * pitch(tile) + digit(run, tile)
            yield _Element(side.factor, self.walk.point(cursor, is_clamped=True), step, address)

    def _fetched(self, elements: Sequence[_Element], first: Expr) -> Held:
        """Both factors are zero past the end."""
        code, end = self.code, self.rounds.size
        limit = None if isinstance(end, int) and end % self.rounds.step == 0 else end

        def value(element: _Element) -> Register:
            step = Cursor().entered(self.rounds, Span(first + element.step, end, limit))
            found = self.values.value(element.factor, element.point.moved(self.walk.point(step, is_clamped=True)), {})
            if limit is None:
                return found
            return code.apply("arith.select", code.holds(step.exists), found, code.constant(0, found.kind))

        return list(map(value, elements))

    def _multiplied(self, number: Expr, sums: Held) -> Held:
        digit, sharing = self.walk.threads.digit, self.sharing
        step = digit(sharing.spacing, sharing.threads) * (self.rounds.step // sharing.threads) + number

        def own(side: _Side) -> Held:
            first = side.origin + step * pitch(side.tiles.step)
            first += digit(side.threads.spacing, side.threads.threads) * side.points
            return [self.memory.load(Access(self.space, first + point)) for point in range(side.points)]

        rows, columns = map(own, self.sides)
        pairs = zip(((a, b) for a in rows for b in columns), sums, strict=True)
        return [self.values.multiply_add(a, b, held) for (a, b), held in pairs]
