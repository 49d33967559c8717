"""Writes one register tile of a stage: its folds, the arithmetic after them, and its stores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product as combinations

from iree_fusion_ext.ir import rounding, scalars
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.contraction import split_step
from iree_fusion_ext.ir.expr import Expr, Loop, bounds, iterations, loops_in, product, static, stride, substitute, total
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Constant, Outer, Position, Scalar
from iree_fusion_ext.kernels.kernel import Buffer, Fold, Guard, Inside, Load, Stage
from iree_fusion_ext.kernels.memory import LaneGuard, Memory
from iree_fusion_ext.kernels.schedule import REDUCTION_KINDS, Schedule, along

_FULLY_UNROLLED_STEPS = 9
_UNROLL = 4
# More steps than this in one loop body cost compile time and gain nothing.
_MAX_STEPS_IN_BODY = 48
_PARTIAL_SUMS = 4
# A sum's error grows with its length, so a long one is a sum of blocks. A product's tile has no registers to spare.
_TERMS_IN_A_BLOCK = 256
_PRODUCTS_IN_A_BLOCK = 2048
_BLOCKS_LEFT_WHOLE = 4


@dataclass(frozen=True)
class _Point:
    """One vector of a tile: where its first lane is, and the loops that its lanes run along."""

    at: Mapping[Loop, Expr]
    lanes: int
    across: tuple[Loop, ...]

    def moved(self, to: Mapping[Loop, Expr]) -> _Point:
        return replace(self, at={**self.at, **to})

    def first(self, expr: Expr) -> Expr:
        return substitute(expr, self.at)

    def step(self, expr: Expr) -> Expr:
        return total(stride(expr, loop) for loop in self.across) if self.lanes > 1 else 0

    def type_of(self, node: Scalar) -> str:
        return f"vector<{self.lanes}x{node.type}>"


Prefetch = Callable[[Fold, Mapping[Loop, Expr], int], None]


def write_tile(
    memory: Memory, stage: Stage, schedule: Schedule, corner: Mapping[Loop, Expr], lanes: int, prefetch: Prefetch
) -> None:
    """`lanes` is the machine's. A tile that no guard cuts through gets code without the tests."""

    def write(guarded: bool) -> None:
        _Tile(memory, stage, lanes, guarded, prefetch).write(schedule, corner)

    interior = _is_interior(memory, stage, schedule, corner)
    if interior is None:
        write(guarded=True)
    else:
        memory.code.branch(interior, lambda: write(guarded=False), lambda: write(guarded=True))


def _is_interior(memory: Memory, stage: Stage, schedule: Schedule, corner: Mapping[Loop, Expr]) -> str | None:
    within = {loop: loop if loop in stage.unrolled else Loop(schedule.step(loop)) for loop in stage.loops} | {
        loop: loop for fold in stage.folds for loop in fold.loops
    }
    reach: dict[tuple[Expr, Expr], tuple[int, int]] = {}
    for position, size in stage.guards:
        start = substitute(position, {**dict.fromkeys(within, 0), **corner})
        varying = substitute(
            total(stride(position, loop) * loop for loop in loops_in(position) if loop in within), within
        )
        if (limits := bounds(varying)) is None:
            return None
        constant = substitute(position, dict.fromkeys(loops_in(position), 0))
        shift = constant if isinstance(constant, int) else 0
        low, high = reach.get((start - shift, size), (limits[0] + shift, limits[1] + shift))
        reach[start - shift, size] = (min(low, limits[0] + shift), max(high, limits[1] + shift))
    tests = [memory.code.compare("ult", start + end, size) for (start, size), ends in reach.items() for end in ends]
    return memory.code.all_of(tests) if tests else None


class _Tile:
    def __init__(self, memory: Memory, stage: Stage, lanes: int, guarded: bool, prefetch: Prefetch) -> None:
        self.memory = memory
        self.code = memory.code
        self.stage = stage
        self.machine_lanes = lanes
        self.guarded = guarded
        self.prefetch = prefetch
        self.choices = {
            node: choice for node in stage.nodes if (choice := scalars.choice_in(node)) and choice[0] in stage.unrolled
        }

    def write(self, schedule: Schedule, corner: Mapping[Loop, Expr]) -> None:
        choices = combinations(*(range(static(loop.size)) for loop in self.stage.unrolled))
        points = [
            point
            for at in choices
            for point in _points(schedule, {**corner, **dict(zip(self.stage.unrolled, at, strict=True))})
        ]
        folded: list[dict[Scalar, str]] = [{} for _ in points]
        for fold in self.stage.folds:
            inits = [self._value(fold.init, point, dict(known)) for point, known in zip(points, folded, strict=True)]
            loop = along(fold, self.machine_lanes) if schedule.vector is None else None
            results = (
                self._fold(fold, points, inits) if loop is None else [self._fold_along(fold, loop, points[0], inits[0])]
            )
            for known, result in zip(folded, results, strict=True):
                known[fold] = result
        for point, known in zip(points, folded, strict=True):
            for store in self.stage.stores:
                target = store.target
                assert isinstance(target.source, Buffer)
                value = self._value(store.value, point, known)
                self.memory.store(
                    value, target.source, point.first(target.address), point.step(target.address), point.lanes
                )

    def _value(self, root: Scalar, point: _Point, known: dict[Scalar, str]) -> str:
        pending = [root]
        while pending:
            node = pending[-1]
            taken = self._branch_taken(node, point)
            if node not in known and (
                missing := [operand for operand in ([taken] if taken else node.operands) if operand not in known]
            ):
                pending += reversed(missing)
            elif pending.pop() not in known:
                known[node] = (
                    known[taken] if taken else self._node(node, point, [known[operand] for operand in node.operands])
                )
        return known[root]

    def _branch_taken(self, node: Scalar, point: _Point) -> Scalar | None:
        if (choice := self.choices.get(node)) is None:
            return None
        return node.operands[1 if point.first(choice[0]) == choice[1] else 2]

    def _node(self, node: Scalar, point: _Point, operands: list[str]) -> str:
        memory, lanes = self.memory, point.lanes
        match node:
            case Load(source=Buffer() as buffer):
                return memory.load(
                    buffer, point.first(node.address), point.step(node.address), lanes, self._guard(node.guard, point)
                )
            case Inside() if guard := self._guard(node.guard, point):
                return memory.mask(guard, lanes)
            case Inside():
                return memory.spread(self.code.let("arith.constant true"), "i1", lanes)
            case Constant():
                return memory.spread(self.code.let(f"arith.constant {node.attribute}"), str(node.type), lanes)
            case Outer():
                return memory.spread(memory.scalar(node.value), str(node.type), lanes)
            case Position():
                return memory.positions(point.first(node.expr), point.step(node.expr), lanes, "index")
        assert isinstance(node, Apply)
        if node.name in rounding.SUMS and not any(isinstance(each, Accumulator) for each in node.arguments):
            operands = [self._rounded(each, name, point) for each, name in zip(node.arguments, operands, strict=True)]
        attributes = mlir.DictAttr.get(dict(node.attributes))
        signature = f"({', '.join(map(point.type_of, node.arguments))}) -> {point.type_of(node)}"
        return self.code.let(f'"{node.name}"({", ".join(operands)}) {attributes} : {signature}')

    def _rounded(self, term: Scalar, name: str, point: _Point) -> str:
        """Keeps LLVM from fusing the term's last product into a sum, as it could in one copy and not in another."""
        if not isinstance(term, Apply) or term.name in rounding.SUMS or rounding.may_fuse(term):
            return name
        kind = point.type_of(term)
        return self.code.let(f'llvm.call_intrinsic "llvm.arithmetic.fence"({name}) : ({kind}) -> {kind}')

    def _accumulate(
        self,
        fold: Fold,
        span: tuple[Expr, Expr, int],
        terms: Expr,
        held: list[str],
        kind: str,
        body: Callable[[Expr, list[str]], list[str]],
    ) -> list[str]:
        """One loop of a fold, from start to stop in steps. Each iteration adds `terms` terms to an accumulator."""

        def blocks(start: Expr, stop: Expr, sizes: Sequence[int], held: list[str]) -> list[str]:
            if not sizes:
                return self.code.carrying(start, stop, span[2], held, kind, body)

            def block(at: Expr, held: list[str]) -> list[str]:
                zeros = [self.code.let(f"arith.constant dense<-0.0> : {kind}")] * len(held)
                sums = blocks(at, self.code.minimum(at + sizes[0], stop), sizes[1:], zeros)
                return [self.code.let(f"arith.addf {a}, {b} : {kind}") for a, b in zip(held, sums, strict=True)]

            return self.code.carrying(start, stop, sizes[0], held, kind, block)

        return blocks(span[0], span[1], _block_sizes(fold, span[1] - span[0], span[2], terms), held)

    def _guard(self, guard: Guard, point: _Point) -> LaneGuard:
        return [(point.first(position), point.step(position), size) for position, size in guard] if self.guarded else []

    def _step(self, fold: Fold, point: _Point, accumulator: str) -> str:
        return self._value(fold.step, point, dict.fromkeys(scalars.find(Accumulator, [fold.step]), accumulator))

    def _fold(self, fold: Fold, points: Sequence[_Point], inits: list[str]) -> list[str]:
        """Each point has an accumulator of its own, so the tile's loads are shared and its steps independent."""
        kind = points[0].type_of(fold)

        def steps(places: Sequence[Mapping[Loop, Expr]], held: list[str]) -> list[str]:
            self.prefetch(fold, places[0], len(places))
            for place in places:
                held = [self._step(fold, point.moved(place), each) for point, each in zip(points, held, strict=True)]
            return held

        def nest(loops: Sequence[Loop], place: dict[Loop, Expr], held: list[str]) -> list[str]:
            sizes = [loop.size for loop in loops if isinstance(loop.size, int)]
            if len(sizes) == len(loops) and iterations(loops) <= _FULLY_UNROLLED_STEPS:
                return steps(
                    [place | dict(zip(loops, at, strict=True)) for at in combinations(*map(range, sizes))], held
                )
            loop, *inner = loops
            if inner:
                terms = product(each.size for each in inner)
                return self._accumulate(
                    fold, (0, loop.size, 1), terms, held, kind, lambda at, held: nest(inner, place | {loop: at}, held)
                )
            most = max(1, min(_UNROLL, _MAX_STEPS_IN_BODY // len(points)))
            unroll = (
                1
                if not sizes
                else sizes[0]
                if sizes[0] <= _FULLY_UNROLLED_STEPS
                else max(n for n in range(1, most + 1) if sizes[0] % n == 0)
            )
            return self._accumulate(
                fold,
                (0, loop.size, unroll),
                unroll,
                held,
                kind,
                lambda at, held: steps([place | {loop: at + n} for n in range(unroll)], held),
            )

        return nest(fold.loops, {}, inits)

    def _fold_along(self, fold: Fold, loop: Loop, point: _Point, init: str) -> str:
        """Lanes, and several vectors of them, take partial results along `loop`, which are combined at the end."""
        name, _ = split_step(fold.step) or ("", None)
        lanes, element = self.machine_lanes, str(fold.type)
        wide = replace(point, lanes=lanes, across=(loop,))
        kind, narrow = wide.type_of(fold), point.type_of(fold)

        def over(
            outer: Sequence[Loop],
            place: dict[Loop, Expr],
            held: list[str],
            kind: str,
            body: Callable[[dict[Loop, Expr], list[str]], list[str]],
        ) -> list[str]:
            if not outer:
                return body(place, held)
            return self._accumulate(
                fold,
                (0, outer[0].size, 1),
                product(each.size for each in [*outer[1:], loop]),
                held,
                kind,
                lambda at, held: over(outer[1:], place | {outer[0]: at}, held, kind, body),
            )

        def run(start: Expr, stop: Expr, of: _Point, held: list[str]) -> list[str]:
            def body(place: dict[Loop, Expr], held: list[str]) -> list[str]:
                def steps(at: Expr, held: list[str]) -> list[str]:
                    return [
                        self._step(fold, of.moved(place | {loop: at + n * of.lanes}), each)
                        for n, each in enumerate(held)
                    ]

                span = start, stop, of.lanes * len(held)
                if len(held) == 1:  # What is left over is short.
                    return self.code.carrying(*span, held, of.type_of(fold), steps)
                return self._accumulate(fold, span, 1, held, of.type_of(fold), steps)

            return (
                over([each for each in fold.loops if each is not loop], {}, held, of.type_of(fold), body)
                if start != stop
                else held
            )

        # Maxima and minima may take the initial value many times over; sums may not.
        first = self.code.let(f"vector.extract {init}[0] : {element} from {narrow}")
        seed = (
            self.code.let(f"arith.constant {scalars.number(0, fold.type).attribute}")
            if REDUCTION_KINDS[name] == "add"
            else first
        )
        unrolled, whole = (self.code.quotient(loop.size, n) * n for n in (lanes * _PARTIAL_SUMS, lanes))
        parts = run(0, unrolled, wide, [self.memory.spread(seed, element, lanes)] * _PARTIAL_SUMS)
        while len(parts) > 1:
            parts = [self.code.let(f"{name} {a}, {b} : {kind}") for a, b in zip(parts[::2], parts[1::2], strict=True)]
        [vector] = run(unrolled, whole, wide, parts)
        reduced = self.code.let(f"vector.reduction <{REDUCTION_KINDS[name]}>, {vector} : {kind} into {element}")
        combined = self.memory.spread(self.code.let(f"{name} {first}, {reduced} : {element}"), element, 1)
        return run(whole, loop.size, point, [combined])[0]


def _block_sizes(fold: Fold, length: Expr, step: int, terms: Expr) -> list[int]:
    """The lengths of the nested blocks that a loop is summed in, outermost first."""
    name, _ = split_step(fold.step) or ("", None)
    if name != "arith.addf":
        return []
    most = _PRODUCTS_IN_A_BLOCK if fold.factors else _TERMS_IN_A_BLOCK
    size = step * max(1, most // terms) if isinstance(terms, int) else step
    if not isinstance(length, int):
        return [size] if fold.factors else [size * _TERMS_IN_A_BLOCK, size]
    if length <= step or (isinstance(terms, int) and length // step * terms <= _BLOCKS_LEFT_WHOLE * most):
        return []
    sizes = [size]
    while length > sizes[0] * _TERMS_IN_A_BLOCK * _BLOCKS_LEFT_WHOLE:
        sizes.insert(0, sizes[0] * _TERMS_IN_A_BLOCK)
    return sizes


def _points(schedule: Schedule, corner: Mapping[Loop, Expr]) -> list[_Point]:
    vector, row = schedule.vector, schedule.row
    if vector is None:
        return [_Point(corner, 1, ())]
    # The last vector overlaps the one before it, as the last tile does, so no lane is ever past the end.
    starts = [min(start, schedule.width - schedule.lanes) for start in range(0, schedule.width, schedule.lanes)]
    rows: list[dict[Loop, Expr]] = [{}] if row is None else [{row: corner[row] + n} for n in range(schedule.rows)]
    return [
        _Point(
            {**corner, **down, vector: corner[vector] + start, schedule.lane: start},
            schedule.lanes,
            (vector, schedule.lane),
        )
        for down in rows
        for start in starts
    ]
