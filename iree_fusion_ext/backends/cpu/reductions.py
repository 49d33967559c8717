"""Writes the loops of a reduction, for all the points of a tile at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import permutations
from itertools import product as combinations
from math import ceil

from iree_fusion_ext.backends.cpu.values import Known, Point, Values
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr, Loop, product, static, substitute
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Scalar
from iree_fusion_ext.kernel.nodes import Load, Reduce
from iree_fusion_ext.schedule.program import Prefetch
from iree_fusion_ext.schedule.schedule import MAX_POINTS_TO_SCALE_LATE, Accumulation, Local
from iree_fusion_ext.target.machine import CACHE_LINE_BYTES

# A sum of up to this many blocks is left whole.
_BLOCKS_LEFT_WHOLE = 4
_BLOCKS_IN_A_BLOCK = 256

Place = dict[Loop, Expr]
Step = Callable[[Expr, list[str]], list[str]]


def _without_scale(whole: Reduce) -> tuple[Reduce, Scalar] | None:
    """For a sum of `x * (float(q) * scale)`, the innermost loop's sum of `x * float(q)`, and the scale."""
    if len(whole.loops) < 2 or not whole.factors or whole.term is None or not isinstance(whole.type, mlir.F32Type):
        return None
    for data, weight in permutations(whole.term.operands) if whole.combiner == "arith.addf" else ():
        match weight:
            case Apply("arith.mulf", (Apply() as integer, Load() as scale)) if whole.loops[-1] not in scale.loops:
                if any(load.bytes <= 1 for load in scalars.find(Load, [integer])):
                    term = scalars.apply("arith.mulf", data, integer)
                    return Reduce.of("arith.addf", whole.loops[-1:], whole.identity, term), scale
    return None


class ReductionWriter:
    def __init__(self, values: Values, reduction: Reduce, how: Accumulation, prefetches: Sequence[Prefetch]) -> None:
        self.values, self.code, self.reduction, self.how = values, values.code, reduction, how
        self.prefetches = [each for each in prefetches if each.loops == reduction.loops]
        self.accumulators = scalars.find(Accumulator, reduction.updates)

    def across(self, points: Sequence[Point], inits: list[str]) -> list[str]:
        """Each point has a tuple of its own, so the tile's loads are shared and its updates independent."""
        size, unroll = len(self.reduction.inits), self.how.unroll
        chains = self.how.chains(len(points))
        kinds = [point.type_of(init) for point in points for init in self.reduction.inits] * chains

        def updates(places: Sequence[Place], held: list[str]) -> list[str]:
            self._prefetch(places[0], len(places))
            for place, point in combinations(places, points):  # The tuples take turns, and end in their first order.
                held = [*held[size:], *self._updated(point.moved(place), held[:size])]
            return held

        def innermost(place: Place, held: list[str]) -> list[str]:
            def steps(at: Expr, held: list[str]) -> list[str]:
                return updates([place | {loop: at + n} for n in range(unroll)], held)

            return self._loop((0, loop.size, unroll), unroll, held, kinds, steps)

        loops = self.reduction.loops
        if product(each.size for each in loops) == unroll or not loops:
            every = combinations(*(range(static(each.size)) for each in loops))
            return updates([dict(zip(loops, at, strict=True)) for at in every], inits)[::size]
        *outer, loop = loops
        if len(points) <= MAX_POINTS_TO_SCALE_LATE and (found := _without_scale(self.reduction)):
            return self._scaled_late(*found, points, inits)
        zeros = [self.code.let(f"arith.constant dense<-0.0> : {kind}") for kind in kinds[len(inits) :]]
        parts = self._nest(outer, loop.size, {}, [*inits, *zeros], kinds, innermost)[::size]
        add = partial(self.code.on_vectors, "arith.addf", kind=kinds[0])
        return [reduce(add, parts[number :: len(points)]) for number in range(len(points))]

    def _scaled_late(self, block: Reduce, scale: Scalar, points: Sequence[Point], inits: list[str]) -> list[str]:
        """With few rows, scaling each weight would take as long as using it. So the sum of each block is scaled."""
        code, kind = self.code, points[0].type_of(scale)
        *outer, inner = self.reduction.loops

        def add_block(place: Place, held: list[str]) -> list[str]:
            moved = [point.moved(place) for point in points]
            prefetches = [replace(each, load=each.load.at(place), loops=block.loops) for each in self.prefetches]
            zeros = [code.let(f"arith.constant dense<-0.0> : {kind}")] * len(points)
            sums = ReductionWriter(self.values, block, self.how, prefetches).across(moved, zeros)
            scales = [self.values.value(scale, point, {}) for point in moved]
            return [code.let(f"vector.fma {', '.join(each)} : {kind}") for each in zip(sums, scales, held, strict=True)]

        return self._nest(outer, inner.size, {}, inits, [kind] * len(points), add_block)

    def along(self, loop: Loop, point: Point, init: str, lanes: int) -> str:
        """Lanes, and several vectors of them, take partial results along `loop`, which are combined at the end."""
        code, combiner, element = self.code, self.reduction.combiner, str(self.reduction.type)
        assert combiner is not None
        wide = replace(point, lanes=lanes, across=(loop,))
        kind, outer = wide.type_of(self.reduction), [each for each in self.reduction.loops if each is not loop]
        span = lanes * self.how.unroll
        whole = code.quotient(loop.size, span) * span
        is_even = isinstance(loop.size, int) and loop.size % lanes == 0

        def row(place: Place, held: list[str]) -> list[str]:
            def several(at: Expr, held: list[str]) -> list[str]:
                places = (place | {loop: at + n * lanes} for n in range(len(held)))
                return [self._updated(wide.moved(each), [old])[0] for each, old in zip(places, held, strict=True)]

            def one(at: Expr, held: list[str]) -> list[str]:
                active = None if is_even else code.binary("minsi", loop.size - at, lanes)
                masked = replace(wide.moved(place | {loop: at}), active=active)
                return [self.values.where_active(masked, self._updated(masked, held)[0], held[0], self.reduction)]

            first, *others = self._loop((0, whole, span), 1, held, [kind] * len(held), several)
            return [*code.carrying(whole, loop.size, lanes, [first], [kind], one), *others]

        # Maxima and minima may take the initial value many times over; sums may not.
        first = code.let(f"vector.extract {init}[0] : {element} from {point.type_of(self.reduction)}")
        is_sum = combiner.startswith("arith.add")
        seed = code.let(f"arith.constant {scalars.number(-0.0, self.reduction.type).attribute}") if is_sum else first
        seeds = [code.broadcast(seed, element, lanes)] * (1 if whole == 0 else self.how.unroll)
        parts = self._nest(outer, loop.size, {}, seeds, [kind] * len(seeds), row)
        vector = reduce(lambda a, b: code.on_vectors(combiner, a, b, kind), parts)
        name = "add" if is_sum else combiner.removeprefix("arith.")
        if element == "f16":
            vector = code.let(f"arith.extf {vector} : {kind} to vector<{lanes}xf32>")
            reduced = code.let(f"vector.reduction <{name}>, {vector} : vector<{lanes}xf32> into f32")
            reduced = code.let(f"arith.truncf {reduced} : f32 to f16")
        else:
            reduced = code.let(f"vector.reduction <{name}>, {vector} : {kind} into {element}")
        first, reduced = (code.broadcast(each, element, 1) for each in (first, reduced))
        return code.on_vectors(combiner, first, reduced, f"vector<1x{element}>")

    def _updated(self, point: Point, held: Sequence[str]) -> list[str]:
        known: Known = {each: held[each.output] for each in self.accumulators}
        return [self.values.value(update, point, known) for update in self.reduction.updates]

    def _nest(
        self,
        loops: Sequence[Loop],
        terms: Expr,
        place: Place,
        held: list[str],
        kinds: list[str],
        body: Callable[[Place, list[str]], list[str]],
    ) -> list[str]:
        """`body` adds `terms` terms to each accumulator."""
        if not loops:
            return body(place, held)
        loop, *inner = loops

        def step(at: Expr, held: list[str]) -> list[str]:
            return self._nest(inner, terms, place | {loop: at}, held, kinds, body)

        return self._loop((0, loop.size, 1), terms * product(each.size for each in inner), held, kinds, step)

    def _loop(
        self, span: tuple[Expr, Expr, int], terms: Expr, held: list[str], kinds: list[str], body: Step
    ) -> list[str]:
        """From start to stop in steps, each of which adds `terms` terms to an accumulator."""
        code = self.code

        def blocks(start: Expr, stop: Expr, sizes: Sequence[int], held: list[str]) -> list[str]:
            if not sizes:
                return code.carrying(start, stop, span[2], held, kinds, body)

            def block(at: Expr, held: list[str]) -> list[str]:
                zeros = [code.let(f"arith.constant dense<-0.0> : {kind}") for kind in kinds]
                sums = blocks(at, code.binary("minsi", at + sizes[0], stop), sizes[1:], zeros)
                return [code.let(f"arith.addf {a}, {b} : {kind}") for a, b, kind in zip(held, sums, kinds, strict=True)]

            return code.carrying(start, stop, sizes[0], held, kinds, block)

        return blocks(span[0], span[1], self._block_sizes(span[1] - span[0], span[2], terms), held)

    def _block_sizes(self, length: Expr, step: int, terms: Expr) -> list[int]:
        """The lengths of the nested blocks that a loop is summed in, outermost first."""
        if (most := self.how.block) is None or isinstance(length, Local):
            return []
        size = step * max(1, most // terms) if isinstance(terms, int) else step
        if not isinstance(length, int):
            return [size] if self.reduction.factors else [size * _BLOCKS_IN_A_BLOCK, size]
        if length <= step or (isinstance(terms, int) and length // step * terms <= _BLOCKS_LEFT_WHOLE * most):
            return []
        sizes = [size]
        while length > sizes[0] * _BLOCKS_IN_A_BLOCK * _BLOCKS_LEFT_WHOLE:
            sizes.insert(0, sizes[0] * _BLOCKS_IN_A_BLOCK)
        return sizes

    def _prefetch(self, place: Mapping[Loop, Expr], steps: int) -> None:
        for each in self.prefetches:
            count = ceil(each.lines * steps)
            line = int(CACHE_LINE_BYTES / each.load.bytes)
            gap = line if isinstance(each.advance, int) else self.code.quotient(each.advance * steps, count)
            for number in range(count):
                self.values.memory.prefetch(each.load.buffer, substitute(each.load.address, place) + gap * number)
