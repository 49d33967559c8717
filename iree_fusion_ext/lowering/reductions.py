"""Lowers the loops of a reduction, for all the points of a tile at once, so that they share their loads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import permutations

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Expr, static, substitute, variables
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.ir.scalars import Accumulator, Apply
from iree_fusion_ext.kernel.dots import summed_in_blocks
from iree_fusion_ext.kernel.nodes import Load, Reduce, SumOfProducts
from iree_fusion_ext.lowering.builder import Held
from iree_fusion_ext.lowering.levels import Cursor, Point, Span, Walk
from iree_fusion_ext.lowering.prefetches import Prefetch, fetch_ahead
from iree_fusion_ext.lowering.program import Kind
from iree_fusion_ext.lowering.rows_of_dots import InTiles, InVectors, RowsOfSums
from iree_fusion_ext.lowering.staged import staged_product
from iree_fusion_ext.lowering.values import Known, Values
from iree_fusion_ext.schedule.schedule import LOOPING, MAX_POINTS_TO_SCALE_LATE, Level, Stage


@dataclass(frozen=True)
class Reducer:
    """For one tile."""

    walk: Walk
    values: Values
    stage: Stage
    corner: Cursor
    prefetches: Sequence[Prefetch]

    def fill(self, reductions: Sequence[Reduce], points: Sequence[Point], known: Sequence[Known]) -> None:
        """Adds their results to what is known of each point."""
        for reduction in reductions:
            is_small = len(points) <= MAX_POINTS_TO_SCALE_LATE and not self.values.is_gpu
            blocks = summed_in_blocks(reduction)
            lowered = blocks.nested() if blocks else _scaled_late(reduction) if is_small else reduction
            pairs = list(zip(points, known, strict=True))
            inits = [self.values.value(init, point, dict(own)) for point, own in pairs for init in reduction.inits]
            for own, result in zip(known, self._loops(lowered, points).results(inits), strict=True):
                own[reduction] = result

    def _loops(self, reduction: Reduce, points: Sequence[Point]) -> _Loops:
        shape, down = self.stage.matrix, self.stage.rows
        rows = static(self.corner.span(down).length) if shape and down else 0
        # A tail that is too short for a tile register takes the dot product.
        if shape is None or down is None or (shape.instruction.is_in_tiles and rows % shape.rows):
            return _Loops(self, reduction, points)
        assert isinstance(reduction, SumOfProducts)
        kind = InTiles if shape.instruction.is_in_tiles else InVectors
        return _MatrixLoops(self, kind(self.walk.code, shape, reduction, down.loops[0], points, len(points) // rows))


def _scaled_late(whole: Reduce) -> Reduce:
    """`sum(x * (float(q) * scale))` with the scale outside the innermost loop, if it is the same all along that.

    With few rows, scaling each weight would take as long as using it.
    """
    if (
        not isinstance(whole, SumOfProducts)
        or len(whole.loops) < 2
        or not whole.factors
        or spelled(whole.type) != "f32"
    ):
        return whole
    *outer, inner = whole.loops
    for data, weight in permutations(whole.multiplied):
        match weight:
            case Apply("arith.mulf", (Apply() as integer, Load() as scale)) if inner not in scale.loops:
                if any(load.bytes <= 1 for load in scalars.find(Load, [integer])):
                    block = Reduce.of("arith.addf", [inner], whole.identity, scalars.apply("arith.mulf", data, integer))
                    return Reduce.of("arith.addf", outer, whole.inits[0], scalars.apply("arith.mulf", block, scale))
    return whole


class _Loops:
    """What is held is a tuple for each point, and all of those for each of the partial results in flight."""

    def __init__(self, tile: Reducer, reduction: Reduce, points: Sequence[Point]) -> None:
        self.tile, self.walk, self.values, self.code = tile, tile.walk, tile.values, tile.walk.code
        self.reduction, self.points, self.levels = reduction, points, tile.stage.levels_of(reduction)
        inside = scalars.walk(reduction.updates, opaque=Reduce)
        self.accumulators = [node for node in inside if isinstance(node, Accumulator)]
        self.nested = [node for node in inside if isinstance(node, Reduce)]

    def results(self, inits: Held) -> Held:
        code, count, combiner = self.code, len(self.points), str(self.reduction.combiner)
        is_along = bool(self.levels) and self.levels[-1].binding == "lanes"
        kind = Kind(inits[0].kind.element, self.levels[-2].step) if is_along else inits[0].kind
        first = self._identities(kind, count) if is_along else inits
        held = self._loops(self.levels, self._window(), [*first, *self._identities(kind, count * (self._chains() - 1))])
        parts = held[:: len(self.reduction.inits)]
        results = [reduce(partial(code.apply, combiner), parts[number::count]) for number in range(count)]
        if is_along:
            folded = (code.op("reduce", Kind(kind.element), vector, attribute=combiner) for vector in results)
            return [code.apply(combiner, *pair) for pair in zip(inits, folded, strict=True)]
        sharing = next((level for level in self.levels if level.binding == "threads"), None)
        return self.walk.threads.combined(results, self.reduction, sharing) if sharing else results

    def _window(self) -> Cursor:
        """The part of the reduction that the present pass takes."""
        passes = self.tile.stage.passes
        is_cut = passes is not None and passes.loops[0] in self.reduction.loops
        return Cursor({passes.loops: self.tile.corner.span(passes)} if passes and is_cut else {})

    def _identities(self, kind: Kind, count: int) -> Held:
        return [self.code.constant(self.reduction.identity.attribute, kind)] * count if count else []

    def _chains(self) -> int:
        """How many partial results each point has. The unrolled steps add to them in turn."""
        for outer, level in zip(self.levels, self.levels[1:], strict=False):
            if level.in_flight > 1:
                most = max(1, level.in_flight // len(self.points))
                return max(count for count in range(1, most + 1) if outer.step // level.step % count == 0)
        return 1

    def _loops(self, levels: Sequence[Level], cursor: Cursor, held: Held) -> Held:
        if not any(level.binding in LOOPING for level in levels):
            return self._steps(self.walk.expanded(levels, cursor), held)
        level, *inner = levels
        span, code = cursor.span(level), self.code
        if level.binding == "threads":
            return self._loops(inner, self.walk.expanded([level], cursor)[0], held)
        if level.binding == "staged":
            assert isinstance(self.reduction, SumOfProducts)
            return staged_product(self.walk, self.values, self.tile.stage, self.tile.corner, self.reduction).added(
                span, held
            )

        def block(start: Expr, before: Held) -> Held:
            window = Span(start, start + self.walk.shortened(level, start, span.stop))
            sums = self._loops(inner, cursor.entered(level, window), self._identities(before[0].kind, len(before)))
            return [code.apply("arith.addf", *pair) for pair in zip(before, sums, strict=True)]

        def step(size: int, limit: Expr | None, start: Expr, before: Held) -> Held:
            return self._loops(inner, cursor.entered(level, Span(start, start + size, limit)), before)

        if level.binding == "blocks":
            return code.carrying(span.start, span.stop, level.step, held, block)
        whole = span.stop - code.let("over", "mod", span.length, level.step) if level.smaller else span.stop
        held = code.carrying(span.start, whole, level.step, held, partial(step, level.step, None))
        for lanes in level.smaller:
            is_even = isinstance(level.size, int) and level.size % lanes == 0
            held = code.carrying(whole, span.stop, lanes, held, partial(step, lanes, None if is_even else span.stop))
        return held

    def _steps(self, cursors: Sequence[Cursor], held: Held) -> Held:
        held, size, count = list(held), len(self.reduction.inits), len(self.points)
        places = list(map(self.walk.point, cursors))
        points = [point.moved(place) for place in places for point in self.points]
        known = [Known() for _ in points]
        self._prefetch(points[0], len(cursors))
        for load in self.tile.stage.fetched_ahead:
            if load in self.reduction.loads and not self.nested:
                fetch_ahead(self.values.memory, self.tile.stage, load, points)
        for first in range(0, len(points), count):
            self.tile.fill(self.nested, points[first : first + count], known[first : first + count])
        for slot in self._in_order_of_use(points):
            first = slot * size % len(held)
            new = self._updated(points[slot], held[first : first + size], known[slot])
            held[first : first + size] = [
                self.values.where_active(places[slot // count], new[0], held[first]),
                *new[1:],
            ]
        return held

    def _prefetch(self, point: Point, steps: int) -> None:
        for prefetch in self.tile.prefetches:
            if prefetch.innermost in self.reduction.loops:
                prefetch.issue(self.values.memory, point, steps)

    def _in_order_of_use(self, points: Sequence[Point]) -> Sequence[int]:
        """Where windows overlap, all that needs one vector of the image comes together, so that none is kept."""
        image = next((load for load in self.reduction.loads if load in self.tile.stage.sliding), None)
        if image is None:
            return range(len(points))
        distances = [point.first(image.address) - points[0].first(image.address) for point in points]
        usual = [substitute(distance, {size: size.usual for size in variables(distance)}) for distance in distances]
        return sorted(range(len(points)), key=lambda slot: static(usual[slot]))

    def _updated(self, point: Point, held: Held, known: Known) -> Held:
        if isinstance(self.reduction, SumOfProducts):
            return [self.values.product_added(self.reduction, point, held[0], known)]
        known.update((accumulator, held[accumulator.output]) for accumulator in self.accumulators)
        return [self.values.value(update, point, known) for update in self.reduction.updates]


class _MatrixLoops(_Loops):
    """The unrolled steps are one matrix instruction for every few rows."""

    def __init__(self, tile: Reducer, sums: RowsOfSums) -> None:
        super().__init__(tile, sums.product, sums.points)
        self.sums = sums

    def results(self, inits: Held) -> Held:
        return self.sums.results(self._loops(self.levels, Cursor(), self.sums.first(inits)), inits)

    def _steps(self, cursors: Sequence[Cursor], held: Held) -> Held:
        step = self.walk.point(cursors[0])
        self._prefetch(self.points[0].moved(step), len(cursors))
        return self.sums.added(held, step)
