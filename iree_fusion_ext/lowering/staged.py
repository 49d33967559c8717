"""A thread's share of a product whose factors the workgroup stages in shared memory, a few steps at a time.

A factor is any graph of loads. So padding, the windows of a convolution and the widening of narrow weights are all
dealt with once for each staged element, and the inner loop is the same for all.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Expr, divided
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.kernel.narrow import narrowed
from iree_fusion_ext.kernel.nodes import Buffer, Guard, Load, SumOfProducts
from iree_fusion_ext.lowering.builder import Held
from iree_fusion_ext.lowering.fragments import fragments_of
from iree_fusion_ext.lowering.levels import Cursor, Point, Span, Walk
from iree_fusion_ext.lowering.program import WORD, Kind, Register
from iree_fusion_ext.lowering.values import Known, Values
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.thread_mapping import pitch
from iree_fusion_ext.schedule.schedule import Level, Stage

# Neighbouring threads read this much of one line: a sector of 32-bit elements, and two sectors.
_RUN, _RUN_BYTES = 8, 64


@dataclass(frozen=True)
class _Side:
    """The rows or the columns."""

    factor: Scalar
    tiles: Level
    threads: Level

    @property
    def points(self) -> int:
        return self.tiles.step // self.threads.threads


@dataclass(frozen=True)
class _Piece:
    """Neighbouring steps of one row or column, which this thread stages in each round."""

    factor: Scalar
    point: Point
    number: Expr
    """Among the pieces of that line in a round."""
    address: Expr
    exists: Guard = ()
    """Where there are more threads than pieces."""


def staged_product(walk: Walk, values: Values, stage: Stage, corner: Cursor, reduction: SumOfProducts) -> _Staged:
    rounds = next(level for level in stage.levels_of(reduction) if level.binding == "staged")
    return (_WithMatrices if rounds.matrices else _WithScalars)(walk, values, stage, corner, reduction, rounds)


class _Staged(ABC):
    def __init__(
        self, walk: Walk, values: Values, stage: Stage, corner: Cursor, reduction: SumOfProducts, rounds: Level
    ) -> None:
        self.walk, self.values, self.code, self.corner = walk, values, walk.code, corner
        self.reduction, self.rounds, self.sharing = reduction, rounds, stage.sharing or Level(())
        rows, columns = stage.outer[-2:]
        factors = operands.factors_by_axis(reduction, rows.loops, columns.loops)
        self.sides = list(map(_Side, factors, (rows, columns), stage.tile[1::2][-2:]))
        self.element = rounds.matrices.instruction.stored if rounds.matrices else spelled(reduction.type)
        self.space: Buffer = walk.threads.workspace(self.element)
        self.length = rounds.matrices.chunk if rounds.matrices and values.has_wide_loads else 1
        """Of a piece."""
        innermost = rounds.loops[-1].size
        self.unit = self.length if isinstance(innermost, int) and innermost % self.length == 0 else 1
        """The steps that are counted and fetched together. They differ only in the innermost loop."""

    @abstractmethod
    def _pieces(self, number: int, side: _Side) -> Iterator[_Piece]: ...

    @abstractmethod
    def _multiplied(self, sums: Held) -> Held:
        """With the products of what is staged."""

    def added(self, window: Span, sums: Held) -> Held:
        """The `sums`, which are row by row, with the products in a window of the reduction."""
        code, count, depth = self.code, len(sums), self.rounds.step // self.unit
        window = Span(self._in_units(window.start), self._in_units(window.stop))
        pieces = [piece for number, side in enumerate(self.sides) for piece in self._pieces(number, side)]
        is_short = isinstance(window.length, int) and window.length <= depth

        def fetched(first: Expr) -> Held:
            def each() -> Held:
                return [self._fetched(piece, first) for piece in pieces]

            if isinstance(first, int) and isinstance(window.stop, int):
                return each()
            return code.either(code.holds(((first, window.stop),)), each, lambda: [self._zeros()] * len(pieces))

        def one_round(first: Expr, held: Held) -> Held:
            for piece, value in zip(pieces, held[count:], strict=True):
                with code.within(piece.exists):
                    code.store(self.space, piece.address, value)
            code.barrier()
            # The next round's loads are under way while this one multiplies.
            ahead = held[count:] if is_short else fetched(first + depth)
            multiplied = self._multiplied(held[:count])
            code.barrier()
            return [*multiplied, *ahead]

        return code.carrying(window.start, window.stop, depth, [*sums, *fetched(window.start)], one_round)[:count]

    def _in_units(self, steps: Expr) -> Expr:
        return self.code.let("units", "div", steps, self.unit)

    def _digit(self, first: int, spacing: int, count: int) -> Expr:
        """Of the number of a piece, which is `first` and this thread's."""
        return self.walk.threads.digit(spacing, count) + first // spacing % count

    def _point(self, side: _Side, line: Expr) -> Point:
        whole, own = self.corner.span(side.tiles), [other.tiles.loops for other in self.sides]
        batch = {loops: span for loops, span in self.corner.spans.items() if loops not in own}
        cursor = replace(self.corner, spans=batch).entered(side.tiles, whole._replace(start=whole.start + line))
        return self.walk.point(cursor, is_clamped=True)

    def _zeros(self) -> Register:
        return self.code.constant(0, Kind(self.element, self.length))

    def _fetched(self, piece: _Piece, first: Expr) -> Register:
        def whole() -> Held:
            starts = (first + piece.number * (self.length // self.unit) + n for n in range(self.length // self.unit))
            return [self.code.from_elements([self._unit(piece, start) for start in starts])]

        if not piece.exists:
            return whole()[0]
        return self.code.either(self.code.holds(piece.exists), whole, lambda: [self._zeros()])[0]

    def _unit(self, piece: _Piece, number: Expr) -> Register:
        """Both factors are zero past the end."""
        code, (*outer, inner), end = self.code, self.rounds.loops, self._in_units(self.rounds.size)
        is_even = isinstance(end, int) and end * self.unit % self.rounds.step == 0
        inside = number if is_even else code.let("clamped", "min", number, end - 1)
        *places, last = code.coordinates(inside, [*(loop.size for loop in outer), self._in_units(inner.size)])
        at = {**piece.point.at, **dict(zip(outer, places, strict=True))}
        points = [Point({**at, inner: last * self.unit + lane}) for lane in range(self.unit)]
        known = [Known() for _ in points]
        for load in scalars.find(Load, [piece.factor]) if self.unit > 1 else ():
            if operands.is_contiguous(load, inner):
                vector = self._vector(load, Point(points[0].at, self.unit, inner))
                for lane, own in enumerate(known):
                    own[load] = code.extract(vector, lane)
        found = code.from_elements([self.values.value(piece.factor, *pair) for pair in zip(points, known, strict=True)])
        if is_even:
            return found
        exists = code.broadcast(code.holds(((number, end),)), self.unit)
        return code.apply("arith.select", exists, found, code.constant(0, found.kind))

    def _vector(self, load: Load, point: Point) -> Register:
        """On CUDA it is loaded lane by lane unless LLVM, which looks only a few ops back, sees that it is aligned."""
        access = self.values.access(load, point, {})
        if (vectors := divided(access.address, point.lanes)) is not None:
            access = replace(access, address=point.lanes * self.code.op("cast", WORD, vectors))
        return self.values.memory.load(access)


class _WithScalars(_Staged):
    """Each thread multiplies for its own points."""

    def _address(self, number: int, step: Expr, slot: Expr) -> Expr:
        return (
            number * self.rounds.step * pitch(self.sides[0].tiles.step)
            + step * pitch(self.sides[number].tiles.step)
            + slot
        )

    def _pieces(self, number: int, side: _Side) -> Iterator[_Piece]:
        """A thread's own points get neighbouring slots, so that it reads them as one vector."""
        tile, threads, digit = side.tiles.step, side.threads.threads, self._digit
        run = _RUN if operands.runs_along_steps(side.factor, self.reduction, side.tiles.loops) else 1
        for first in range(0, tile * self.rounds.step, self.walk.threads.count):
            step = digit(first, 1, run) + run * digit(first, run * tile, self.rounds.step // run)
            line = digit(first, run * side.points, threads) + threads * digit(first, run, side.points)
            yield _Piece(
                side.factor, self._point(side, line), step, self._address(number, step, digit(first, run, tile))
            )

    def _multiplied(self, sums: Held) -> Held:
        digit, sharing, steps = self.walk.threads.digit, self.sharing, self.rounds.step // self.sharing.threads

        def one_step(counter: Expr, held: Held) -> Held:
            def own(number: int, side: _Side) -> Held:
                step, thread = digit(sharing.spacing, sharing.threads) * steps + counter, side.threads
                first = self._address(number, step, digit(thread.spacing, thread.threads) * side.points)
                return [self.code.load(self.space, Kind(self.element), first + point) for point in range(side.points)]

            rows, columns = (own(*pair) for pair in enumerate(self.sides))
            pairs = zip(((a, b) for a in rows for b in columns), held, strict=True)
            return [self.values.multiply_add(a, b, total) for (a, b), total in pairs]

        return self.code.carrying(0, steps, 1, sums, one_step)


class _WithMatrices(_Staged):
    """Subgroups multiply. Their sums then go through shared memory to the threads, which store whole rows."""

    def added(self, window: Span, sums: Held) -> Held:
        assert self.rounds.matrices is not None
        code, threads, tile = self.code, self.walk.threads, self.rounds.matrices
        self.tile, self.fragments = tile, fragments_of(threads, tile)
        products, space = super().added(window, self.fragments.zeros()), threads.workspace(tile.instruction.summed)
        rows, columns = (side.threads for side in self.sides)
        own = threads.digit(rows.spacing, rows.threads) * tile.pitch + threads.digit(columns.spacing, columns.threads)
        found = []
        for slab in range(tile.fragments[0]):
            self.fragments.store_slab(space, products, slab)
            code.barrier()
            for row in range(0, tile.slab, rows.threads):
                places = (own + row * tile.pitch + column for column in range(0, tile.sizes[1], columns.threads))
                found += [code.load(space, sums[0].kind, place) for place in places]
            code.barrier()
        return [code.apply(str(self.reduction.combiner), *pair) for pair in zip(sums, found, strict=True)]

    def _pieces(self, number: int, side: _Side) -> Iterator[_Piece]:
        tile, threads, digit, let = self.tile, self.walk.threads, self._digit, self.code.let
        lines, count, in_a_chunk = tile.sizes[number], tile.depth // self.length, tile.chunk // self.length
        is_along = operands.runs_along_steps(side.factor, self.reduction, side.tiles.loops)
        run = _RUN_BYTES // (self.length * tile.instruction.bytes) if is_along else 1
        factor = narrowed(side.factor, tile.instruction.element)
        exists = ((threads.number, lines * count),) if lines * count < threads.count else ()
        for first in range(0, lines * count, threads.count):
            piece, line = digit(first, 1, run) + run * digit(first, run * lines, count // run), digit(first, run, lines)
            chunk = tile.address(number, line, let("plane", "div", piece, in_a_chunk))
            address = chunk + let("within", "mod", piece, in_a_chunk)
            yield _Piece(factor, self._point(side, line), piece, address, exists)

    def _multiplied(self, sums: Held) -> Held:
        return self.fragments.multiplied(self.space, sums)
