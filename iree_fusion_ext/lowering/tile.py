"""Lowers one tile of a compute: its reductions, the arithmetic after them, and its stores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from iree_fusion_ext.ir.expr import linearize, product, static, stride
from iree_fusion_ext.ir.scalars import Constant
from iree_fusion_ext.kernel.nodes import Buffer, Guard, Load
from iree_fusion_ext.lowering import transposes
from iree_fusion_ext.lowering.builder import Held
from iree_fusion_ext.lowering.levels import Cursor, Point, Walk
from iree_fusion_ext.lowering.memory import Access
from iree_fusion_ext.lowering.prefetches import prefetches_of
from iree_fusion_ext.lowering.reductions import Reducer
from iree_fusion_ext.lowering.values import Known, Values
from iree_fusion_ext.schedule.schedule import Level, Stage


class Tile:
    def __init__(self, walk: Walk, values: Values, stage: Stage, corner: Cursor) -> None:
        self.walk, self.values, self.stage, self.corner = walk, values, stage, corner
        self.code, self.compute = walk.code, stage.compute
        self.cursors = walk.expanded(stage.tile, corner)
        self.reducer = Reducer(walk, values, stage, corner, list(prefetches_of(walk, stage, corner)))

    def lower(self) -> None:
        if self.stage.passes is not None:
            return self._one_pass(self.stage.passes)
        if self.compute.condition is None or self.values.is_gpu:
            return self._lower()
        holds = self.values.value(self.compute.condition, Point(self.walk.point(self.cursors[0]).at), {})
        with self.code.into(self.code.branch(holds).then):
            self._lower()

    def _one_pass(self, passes: Level) -> None:
        """Adds this pass's sums to those before it. The last pass goes on to the results."""
        code, memory, [reduction] = self.code, self.values.memory, self.compute.reductions
        window, points = self.corner.span(passes), list(map(self.walk.point, self.cursors))
        from_zero, known = reduction.with_operands((reduction.identity, *reduction.updates)), [Known() for _ in points]
        self.reducer.fill([from_zero], points, known)
        slots = list(map(self._slot, points))
        before = code.either(
            code.holds(((window.start, 1),)),
            lambda: [self.values.value(reduction.inits[0], point, {}) for point in points],
            lambda: list(map(memory.load, slots)),
        )
        sums = [
            code.apply(str(reduction.combiner), old, new[from_zero]) for old, new in zip(before, known, strict=True)
        ]
        goes_on = code.branch(code.holds(((window.stop, passes.size),)))
        with code.into(goes_on.then):
            for value, slot in zip(sums, slots, strict=True):
                memory.store(value, slot)
        with code.into(goes_on.otherwise):
            known = [{reduction: value} for value in sums]
            self._load_transposed(points, known)
            self._store(points, known)

    def _slot(self, point: Point) -> Access:
        """Where a point's sums wait. Tiles may overlap, so each has slots of its own."""
        *_, wide, tall, _, _, _ = self.stage.outer
        down, across = self.stage.rows, self.stage.columns
        assert down is not None and across is not None
        sides = ((tall, down), (wide, across))
        shape = [size for block, tile in sides for size in (block.step // tile.step, tile.step)]
        index = [
            at
            for block, tile in sides
            for at in (tile.counter - block.counter * (block.step // tile.step), tile.loops[0] - tile.origin)
        ]
        sums = Buffer("sums", self.compute.reductions[0].type, product(shape), is_scratch=True)
        return Access(sums, point.first(linearize(index, shape)), 1, point.lanes)

    def _lower(self) -> None:
        """All threads take part in the reductions that start from constants. One of each few then finishes a point."""
        reductions, sharing = self.compute.reductions, self.stage.sharing
        early = [reduction for reduction in reductions if all(isinstance(init, Constant) for init in reduction.inits)]
        known = [Known() for _ in self.cursors]
        self.reducer.fill(early, [self.walk.point(cursor, is_clamped=True) for cursor in self.cursors if early], known)
        is_first: Guard = ((self.walk.threads.digit(sharing.spacing, sharing.threads), 1),) if sharing else ()
        groups = defaultdict[Guard, list[int]](list)
        for number, cursor in enumerate(self.cursors):
            groups[cursor.exists + is_first].append(number)
        for guard, numbers in groups.items():
            with self.code.within(guard):
                points, own = [self.walk.point(self.cursors[n]) for n in numbers], [known[n] for n in numbers]
                self.reducer.fill([reduction for reduction in reductions if reduction not in early], points, own)
                self._load_transposed(points, own)
                self._store(points, own)

    def _blocks(self, access: Load, points: Sequence[Point]) -> list[range]:
        """The numbers of each few points, one below another, that the access takes together."""
        if self.stage.rows is None:
            return []
        rows = static(self.corner.span(self.stage.rows).length)
        vectors, is_masked_store = len(points) // rows, points[0].active is not None and access in self.compute.targets
        if access in self.stage.interleaved:
            return [range(first, len(points), vectors) for first in range(vectors)]
        if access in self.stage.transposed and not is_masked_store:
            return list(transposes.blocks(rows, vectors, points[0].lanes))
        return []

    def _load_transposed(self, points: Sequence[Point], known: Sequence[Known]) -> None:
        for load in (load for load in self.compute.loads if load not in self.stage.interleaved):
            for block in self._blocks(load, points):
                assert self.stage.rows is not None
                steps = [stride(position, *self.stage.rows.loops) for position, _ in load.guard]
                access = self.values.access(load, points[block[0]], {})
                for number, vector in zip(
                    block, transposes.load(self.values.memory, access, len(block), steps), strict=True
                ):
                    known[number][load] = vector

    def _store(self, points: Sequence[Point], known: Sequence[Known]) -> None:
        """A point's values all come before its stores, since one may overwrite what another reads."""
        stores, values = self.compute.stores, self.values
        blocks = [self._blocks(store.target, points) for store in stores]
        pairs = zip(points, known, strict=True)
        computed: Iterable[Held] = ([values.value(store.value, *pair) for store in stores] for pair in pairs)
        # A GPU's loads should be under way together. A CPU has too few registers for that.
        for number, stored in enumerate(list(computed) if values.is_gpu else computed):
            for store, value, own in zip(stores, stored, blocks, strict=True):
                block = next((block for block in own if number in block), None)
                if block is None:
                    values.memory.store(value, values.access(store.target, points[number], known[number]))
                elif number == block[-1]:
                    column = [known[member][store.value] for member in block]
                    turn = transposes.store_interleaved if store.target in self.stage.interleaved else transposes.store
                    turn(values.memory, column, values.access(store.target, points[block[0]], {}))
