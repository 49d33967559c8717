"""Appends typed statements. It folds static arithmetic on positions, and computes each value once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import floordiv, mod
from typing import Literal, TypeAlias

from iree_fusion_ext.ir.expr import Expr, Variable
from iree_fusion_ext.kernel.nodes import Buffer, Guard
from iree_fusion_ext.lowering.program import TRUTH, WORD, Block, For, If, Kind, Op, Register

Operator: TypeAlias = Literal["min", "max", "div", "mod"]
Held: TypeAlias = list[Register]
_FOLDS: dict[Operator, Callable[[int, int], int]] = {"min": min, "max": max, "div": floordiv, "mod": mod}


class Builder:
    def __init__(self) -> None:
        self.block = Block()
        self._known: dict[Hashable, Register] = {}
        self._stores = Counter[Buffer]()
        self._barriers = self._loop_depth = 0

    def op(self, name: str, kind: Kind, *operands: Expr, attribute: Hashable = None, label: str = "v") -> Register:
        return self._once(Op(name, None, operands, attribute), kind, None, label)

    def _once(self, op: Op, kind: Kind, version: Hashable, label: str = "v") -> Register:
        if (result := self._known.get(key := (op, kind, version))) is None:
            result = self._known[key] = Register(kind, label)
            self.block.statements.append(Op(op.name, result, op.operands, op.attribute))
        return result

    def effect(self, name: str, *operands: Expr, attribute: Hashable = None) -> None:
        self.block.statements.append(Op(name, None, operands, attribute))

    def load(self, buffer: Buffer, kind: Kind, *operands: Expr, name: str = "load") -> Register:
        """A load holds until the next store or barrier. In a loop, that may come from the iteration before."""
        version = self._stores[buffer], self._barriers * buffer.is_scratch, self._loop_depth
        return self._once(Op(name, None, operands, buffer), kind, version)

    def store(self, buffer: Buffer, *operands: Expr, name: str = "store") -> None:
        self._stores[buffer] += 1
        self.effect(name, *operands, attribute=buffer)

    def atomic(self, name: Literal["add", "raise", "await"], buffer: Buffer, address: int, value: Expr) -> Register:
        """Gives what was there. Another workgroup may have stored anything before it."""
        self._barriers += 1
        self.block.statements.append(Op(name, found := Register(WORD, "signal"), (address, value), buffer))
        return found

    def barrier(self) -> None:
        self._barriers += 1
        self.effect("barrier")

    def let(self, label: str, operator: Operator, a: Expr, b: Expr) -> Expr:
        if isinstance(a, int) and isinstance(b, int):
            return _FOLDS[operator](a, b)
        if b == 1 and operator in ("div", "mod"):
            return a if operator == "div" else 0
        return self.op(operator, WORD, a, b, label=label)

    def define(self, variable: Variable, operator: Operator, a: Expr, b: Expr) -> Expr:
        self.block.statements.append(Op(operator, variable, (a, b)))
        return variable

    def ceiling(self, label: str, a: Expr, b: Expr) -> Expr:
        return self.let(label, "div", a + b - 1, b)

    def coordinates(self, position: Expr, shape: Sequence[Expr]) -> list[Expr]:
        """Of a row-major position that is within the shape."""
        found: list[Expr] = []
        for axis, size in reversed(list(enumerate(shape))):
            is_outermost = all(outer == 1 for outer in shape[:axis])
            found.append(0 if size == 1 else position if is_outermost else self.let("at", "mod", position, size))
            position = 0 if is_outermost else self.let("rest", "div", position, size)
        return found[::-1]

    def constant(self, value: Hashable, kind: Kind) -> Register:
        return self.broadcast(self.op("constant", Kind(kind.element), attribute=value), kind.lanes)

    def broadcast(self, scalar: Register, lanes: int) -> Register:
        return scalar if lanes == 1 else self.op("broadcast", Kind(scalar.kind.element, lanes), scalar)

    def extract(self, vector: Register, lane: int) -> Register:
        is_scalar = vector.kind.lanes == 1
        return vector if is_scalar else self.op("extract", Kind(vector.kind.element), vector, attribute=lane)

    def from_elements(self, scalars: Sequence[Register]) -> Register:
        kind = Kind(scalars[0].kind.element, len(scalars))
        return scalars[0] if len(scalars) == 1 else self.op("from_elements", kind, *scalars)

    def shuffle(self, a: Register, b: Register, order: Iterable[int]) -> Register:
        lanes = tuple(order)
        return self.op("shuffle", Kind(a.kind.element, len(lanes)), a, b, attribute=lanes)

    def picked(self, vectors: Sequence[Register], places: Sequence[tuple[int, int]]) -> Register:
        """Each place is the number of a vector, and a lane of that."""
        first, *others = sorted({number for number, _ in places})
        result, order = vectors[first], [lane for _, lane in places]
        for other in others or [first]:
            taken = (
                len(places) + lane if number == other else old
                for (number, lane), old in zip(places, order, strict=True)
            )
            result, order = self.shuffle(result, vectors[other], taken), list(range(len(places)))
        return result

    def resized(self, vector: Register, lanes: int) -> Register:
        """Its first lanes, or its lanes over and over."""
        if 1 in (lanes, vector.kind.lanes):
            return self.broadcast(self.extract(vector, 0), lanes)
        is_same = vector.kind.lanes == lanes
        return vector if is_same else self.shuffle(vector, vector, (lane % vector.kind.lanes for lane in range(lanes)))

    def apply(self, name: str, *operands: Register) -> Register:
        """An op whose result is of the kind of its last operand."""
        return self.op(name, operands[-1].kind, *operands)

    def all_of(self, conditions: Iterable[Register]) -> Register:
        return reduce(partial(self.apply, "arith.andi"), conditions)

    def holds(self, guard: Guard) -> Register:
        """A negative position is a huge unsigned one, so one comparison tests both ends."""
        return self.all_of([self.op("below", TRUTH, position, size) for position, size in guard])

    @contextmanager
    def into(self, block: Block) -> Iterator[Block]:
        outer, self.block, known = self.block, block, len(self._known)
        yield block
        self.block = outer
        while len(self._known) > known:
            self._known.popitem()

    def branch(self, condition: Register) -> If:
        self.block.statements.append(branch := If(condition, Block(), Block()))
        return branch

    @contextmanager
    def within(self, guard: Guard) -> Iterator[None]:
        if not guard:
            yield
            return
        with self.into(self.branch(self.holds(guard)).then):
            yield

    def either(self, condition: Register, then: Callable[[], Held], otherwise: Callable[[], Held]) -> Held:
        blocks = Block(), Block()
        for block, arm in zip(blocks, (then, otherwise), strict=True):
            with self.into(block):
                block.yielded = arm()
        results = [Register(value.kind) for value in blocks[0].yielded]
        self.block.statements.append(If(condition, *blocks, results))
        return results

    @contextmanager
    def loop(self, label: str, start: Expr, stop: Expr, step: Expr = 1) -> Iterator[Expr]:
        """Gives the counter. A loop that runs at most once is no loop."""
        if isinstance(length := stop - start, int) and isinstance(step, int) and length <= step:
            with self.into(self.block if length > 0 else Block()):
                yield start
            return
        with self._inside(For(Register(WORD, label), start, stop, step, Block())) as loop:
            yield loop.counter

    def carrying(self, start: Expr, stop: Expr, step: int, held: Held, body: Callable[[Expr, Held], Held]) -> Held:
        """A loop that carries values."""
        if isinstance(length := stop - start, int) and length <= step:
            return body(start, held) if length > 0 else held
        carried, results = ([Register(value.kind) for value in held] for _ in range(2))
        with self._inside(For(Register(WORD, "step"), start, stop, step, Block(), held, carried, results)) as loop:
            loop.body.yielded = body(loop.counter, carried)
        return results

    @contextmanager
    def _inside(self, loop: For) -> Iterator[For]:
        self.block.statements.append(loop)
        self._loop_depth += 1
        with self.into(loop.body):
            yield loop
        self._loop_depth -= 1
