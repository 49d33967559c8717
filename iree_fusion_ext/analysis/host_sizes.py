"""The host's arithmetic on sizes, in one form and as early in its block as it can be.

Equal sizes become one value, so that rules can tell. Checks come before the dispatches, which IREE would otherwise
submit in pieces.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from iree_fusion_ext.analysis.usual_sizes import AT_USUAL_SIZES, DIVISIONS
from iree_fusion_ext.ir import build, graph, scalars
from iree_fusion_ext.ir.bindings import Block, Operation, Value, mlir
from iree_fusion_ext.ir.expr import (
    USUAL,
    Dynamic,
    Expr,
    Variable,
    estimate,
    offset,
    stride,
    substitute,
    terms,
    variables,
)
from iree_fusion_ext.ir.facts import ANY, SIZE, Facts, Range
from iree_fusion_ext.ir.tensors import ARITHMETIC, is_size, is_tensor, shape_of

_MAX_TERMS = 8
_MAX_DEGREE = 6
_MAX_COEFFICIENT = 2**40
# For each of `arith.cmpi`'s orderings: the sign of the difference that is at least the margin where it holds.
_ORDERINGS = {2: (-1, 1), 3: (-1, 0), 4: (1, 1), 5: (1, 0), 6: (-1, 1), 7: (-1, 0), 8: (1, 1), 9: (1, 0)}
_EQUAL, _NOT_EQUAL, _FIRST_UNSIGNED = 0, 1, 6


@dataclass(frozen=True, order=True)
class _Place:
    """The start of a block, or the spot after an op whose result sizes are computed from."""

    number: int
    marker: Operation = field(compare=False)


def is_host_arithmetic(op: Operation) -> bool:
    if op.name == "hal.buffer_view.dim":
        return True
    on_scalars = not any(isinstance(value.type, mlir.ShapedType) for value in (*op.operands, *op.results))
    return op.name.startswith(("arith.", "math.")) and len(op.results) == 1 and on_scalars


def _range_of(name: str, lows: list[float], highs: list[float]) -> Range:
    """Of an op's result, from those of its operands that are sizes."""
    natural = all(low >= 0 for low in lows)
    if name == "hal.buffer_view.dim":
        return SIZE
    if name == "arith.select":
        return min(lows), max(highs)
    if name == "arith.minsi" or (name == "arith.minui" and natural):
        return min(lows), min(highs)
    if name == "arith.maxsi" or (name == "arith.maxui" and natural):
        return max(lows), max(highs)
    if name in DIVISIONS and lows[1] > 0 and (name != "arith.divui" or natural):
        return (lows[0] // highs[1], highs[0] // lows[1]) if natural else (lows[0], max(0, highs[0]))
    return ANY


def _decided(predicate: int, low: float, high: float) -> int | None:
    """A comparison's result, if the range of the difference of its operands settles it."""
    if predicate in (_EQUAL, _NOT_EQUAL):
        equal = True if low == high == 0 else False if low > 0 or high < 0 else None
        return None if equal is None else int(equal == (predicate == _EQUAL))
    sign, margin = _ORDERINGS[predicate]
    low, high = (low, high) if sign > 0 else (-high, -low)
    return 1 if low >= margin else 0 if high < margin else None


class HostSizes:
    def __init__(self, block: Block, outer: HostSizes | None = None) -> None:
        self.facts: Facts = outer.facts.copy() if outer else Facts()
        self.ops = [op.operation for op in block.operations]
        self._known: dict[Value, Expr] = dict(outer._known) if outer else {}
        self._values: dict[Expr, Value] = dict(outer._values) if outer else {}
        self._computed: dict[Hashable, Value] = {}
        self._ages: dict[Value, int] = {}
        # By result, since an op's hash changes with its operands.
        self._numbers = {result: number for number, op in enumerate(self.ops) for result in op.results}
        self._start = _Place(-1, _marker(mlir.InsertionPoint(self.ops[0])))
        self._after: dict[int, _Place] = {}
        self._places: dict[Value, _Place] = {}

    def normal(self, expr: Expr) -> Expr:
        """An expression of `shape_of` or `size_from`, in terms of the sizes that nothing more is known about."""
        meanings: dict[Variable, Expr] = {}
        for variable in variables(expr):
            if isinstance(variable, Dynamic) and variable.axis is not None:
                self.facts.ranges.setdefault(variable, SIZE)
            elif isinstance(variable, Dynamic) and variable.value in self._known:
                meanings[variable] = self._known[variable.value]
        return self.facts.normal(substitute(expr, meanings))

    def of(self, value: Value) -> Expr:
        return self.normal(Dynamic(value))

    def value(self, expr: Expr) -> Value:
        if expr not in self._values:
            with self.earliest([expr]) as place:
                made = self._values[expr] = build.index_value(expr)
            if expr != Dynamic(made):
                self._known[made], self._places[made] = expr, place
        return self._values[expr]

    @contextmanager
    def earliest(self, exprs: Iterable[Expr]) -> Iterator[_Place]:
        """Builds at the first spot where `exprs` can be computed, after what is there already."""
        place = self._latest(variable.value for variable in variables(*exprs) if isinstance(variable, Dynamic))
        with mlir.InsertionPoint(place.marker):
            yield place

    def hoist(self, op: Operation) -> None:
        place = self._latest(op.operands)
        op.move_before(place.marker)
        self._places |= dict.fromkeys(op.results, place)

    def learn_equal(self, a: Expr, b: Expr) -> None:
        """The size that gives way is one that nothing can have used before the two are compared."""
        difference = a - b
        sizes = [variable for variable in variables(difference) if isinstance(variable, Dynamic)]
        compared_at = self._latest(size.value for size in sizes)
        solvable = [
            size for size in sizes if stride(difference, size) in (1, -1) and self._place(size.value) == compared_at
        ]
        self.facts.learn_natural(difference)
        self.facts.learn_natural(difference * -1)
        if solvable:
            gone = max(solvable, key=self._age)
            self.facts.learn_alias(gone, gone - difference * stride(difference, gone))

    def learn_counter(self, counter: Value, start: Value, stop: Value) -> None:
        first, end = self.of(start), self.of(stop)
        if is_size(counter) and self.facts.is_natural(first) and self.facts.is_bounded(end):
            self.facts.ranges[Dynamic(counter)] = self.facts.range_of(first)[0], max(0, self.facts.range_of(end)[1] - 1)
            self.facts.learn_natural(end - 1 - Dynamic(counter))

    def learn(self, condition: Value) -> None:
        test = graph.producer(condition, "arith.cmpi")
        if test is None or not is_size(test.operands[0]):
            return
        a, b = map(self.of, test.operands)
        if (predicate := test.attributes["predicate"].value) == _EQUAL:
            self.learn_equal(a, b)
        elif predicate in _ORDERINGS and predicate < _FIRST_UNSIGNED:
            sign, margin = _ORDERINGS[predicate]
            self.facts.learn_natural((a - b) * sign - margin)

    def simplify(self, op: Operation) -> None:
        """Takes an op of host arithmetic, or a `tensor.dim`."""
        expr = self._evaluated(op)
        if expr is None and op.name == "tensor.dim":
            self.facts.ranges[Dynamic(op.result)] = SIZE
        elif expr is None:
            self._keep(op)
        elif op.name == "arith.constant":
            self.hoist(op)
            self._known[op.result] = expr
        elif is_size(op.result):
            op.result.replace_all_uses_with(self._typed_like(expr, op.result))
        else:
            with self.earliest([]):
                op.result.replace_all_uses_with(truth := build.scalar(scalars.number(expr, op.result.type)))  # type: ignore[arg-type]
            self._known[truth], self._places[truth] = expr, self._start

    def normalize_operands(self, op: Operation) -> None:
        for position, operand in enumerate(op.operands):
            if is_size(operand) and (operand in self._known or Dynamic(operand) in self.facts.aliases):
                expr = self.of(operand)
                if expr != self._known.get(operand):
                    op.operands[position] = self._typed_like(expr, operand)

    def _typed_like(self, expr: Expr, like: Value) -> Value:
        if isinstance(expr, Dynamic) and expr.axis is None and expr.value.type == like.type:
            return expr.value
        value = self.value(expr)
        if value.type == like.type:
            return value
        with self.earliest([expr]) as place:
            cast = build.create("arith.index_cast", [value], [like.type]).result
        self._known[cast], self._places[cast] = expr, place
        return cast

    def _keep(self, op: Operation) -> Value:
        key = (op.name, op.result.type, scalars.attributes_of(op), *map(self.of, op.operands))
        if key in self._computed:
            op.result.replace_all_uses_with(self._computed[key])
            return self._computed[key]
        self._computed[key], self._ages[op.result] = op.result, len(self._ages)
        self.hoist(op)
        if is_size(op.result):
            self._learn_range(op)
            self._mark_usual(op)
        return op.result

    def _mark_usual(self, op: Operation) -> None:
        """So that costs are weighed at the sizes that follow from the inputs' usual ones."""
        if op.name in AT_USUAL_SIZES and all(map(is_size, op.operands[-2:])):
            a, b = (estimate(self.of(operand)) for operand in op.operands[-2:])
            op.attributes[USUAL] = build.integer(min(max(1, AT_USUAL_SIZES[op.name](a, b or 1)), int(SIZE[1])))

    def _learn_range(self, op: Operation) -> None:
        result, operands = Dynamic(op.result), [self.of(operand) for operand in op.operands if is_size(operand)]
        ranges = [self.facts.range_of(operand) if self.facts.is_bounded(operand) else ANY for operand in operands]
        lows = [low for low, _ in ranges]
        natural = all(low >= 0 for low in lows)
        self.facts.ranges[result] = _range_of(op.name, lows, [high for _, high in ranges])
        if op.name in DIVISIONS and isinstance(operands[1], int) and lows[1] > 0 and natural:
            self.facts.learn_natural(operands[0] - result * operands[1])
            self.facts.learn_natural((result + 1) * operands[1] - 1 - operands[0])
        if op.name == "arith.minsi":
            for operand in filter(self.facts.is_bounded, operands):
                self.facts.learn_natural(operand - result)

    def _evaluated(self, op: Operation) -> Expr | None:
        if op.name == "tensor.dim":
            source, axis = op.operands[0], self.of(op.operands[1])
            return self.normal(shape_of(source)[axis]) if is_tensor(source) and isinstance(axis, int) else None
        if not is_size(op.result) and str(op.result.type) != "i1":
            return None
        if op.name == "arith.constant":
            return int(op.attributes["value"].value)
        operands = [self.of(operand) for operand in op.operands]
        if op.name == "arith.select" and is_size(op.result):
            test, then, otherwise = operands
            return otherwise if test == 0 else then if isinstance(test, int) or then == otherwise else None
        if not all(map(is_size, op.operands)):
            return None
        result = self._on_sizes(op, operands)
        return result if result is not None and _is_simple(result) else None

    def _on_sizes(self, op: Operation, operands: list[Expr]) -> Expr | None:
        if op.name in ("arith.index_cast", "arith.index_castui"):
            return operands[0] if is_size(op.result) else None
        if len(operands) != 2:
            return None
        a, b = operands
        if op.name in ARITHMETIC:
            return ARITHMETIC[op.name](a, b)
        predicate = op.attributes["predicate"].value if op.name == "arith.cmpi" else None
        unsigned = op.name.endswith("ui") or (predicate or 0) >= _FIRST_UNSIGNED
        if not all(map(self.facts.is_bounded, operands)) or (
            unsigned and not all(map(self.facts.is_natural, operands))
        ):
            return None
        low, high = self.facts.range_of(a - b)
        if op.name in DIVISIONS:
            exact = self.facts.quotient(a, b)
            return self._shifted_quotient(a, b) if exact is None and op.name == "arith.floordivsi" else exact
        if op.name in ("arith.minsi", "arith.minui"):
            return b if low >= 0 else a if high <= 0 else None
        if op.name in ("arith.maxsi", "arith.maxui"):
            return a if low >= 0 else b if high <= 0 else None
        return None if predicate is None else _decided(predicate, low, high)

    def _shifted_quotient(self, dividend: Expr, divisor: Expr) -> Expr | None:
        """A convolution's size `(n - 1) // 2 + 1` becomes `(n + 1) // 2`, so that products stay short."""
        if not isinstance(divisor, int) or divisor <= 0 or not (shift := offset(dividend) // divisor):
            return None
        operands = [self.value(dividend - shift * divisor), self.value(divisor)]
        with self.earliest([dividend]):
            quotient = build.create("arith.floordivsi", operands, [operands[0].type])
        return Dynamic(self._keep(quotient)) + shift

    def _age(self, size: Dynamic) -> int:
        return self._ages.get(size.value, -1)

    def _latest(self, values: Iterable[Value]) -> _Place:
        return max(map(self._place, values), default=self._start)

    def _place(self, value: Value) -> _Place:
        if value in self._places or (number := self._numbers.get(value)) is None:
            return self._places.get(value, self._start)
        if number not in self._after:
            self._after[number] = _Place(number, _marker(mlir.InsertionPoint.after(self.ops[number])))
        return self._after[number]


def _marker(point: mlir.InsertionPoint) -> Operation:
    """An op to build before. Nothing uses it, so it goes with the other dead ones."""
    with point:
        return build.index_value(0).owner.operation


def _is_simple(expr: Expr) -> bool:
    """Other integer arithmetic, such as a hash, would grow without bound."""
    return len(terms(expr)) <= _MAX_TERMS and all(
        len(factors) <= _MAX_DEGREE and abs(coefficient) < _MAX_COEFFICIENT for factors, coefficient in terms(expr)
    )
