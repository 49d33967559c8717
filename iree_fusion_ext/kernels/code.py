"""A writer of MLIR function bodies. It folds static index arithmetic and writes each value once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from iree_fusion_ext.ir.expr import Expr, Variable, offset, terms


@dataclass(frozen=True)
class Register(Variable):
    """An index value of the function being written."""

    name: str


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arguments: dict[Variable, str] = {}
        """Run-time sizes, which become arguments of the function as they are first needed."""
        self._known: ChainMap[object, str] = ChainMap()
        self._count = 0

    def fresh(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def do(self, statement: str) -> None:
        self.lines.append(statement)

    def let(self, op: str) -> str:
        name = self._known.get(op)
        if name is None:
            name = self._known[op] = self.fresh()
            self.do(f"{name} = {op}")
        return name

    @contextmanager
    def region(self, header: str) -> Iterator[None]:
        self.do(f"{header} {{")
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.do("}")

    @contextmanager
    def prologue(self) -> Iterator[list[str]]:
        """Collects lines that will precede everything written so far."""
        body, self.lines, self._known = self.lines, [], ChainMap()
        yield self.lines
        self.lines = body

    def index(self, expr: Expr) -> str:
        if isinstance(expr, int):
            return self.let(f"arith.constant {expr} : index")
        if isinstance(expr, Register):
            return expr.name
        if isinstance(expr, Variable):
            return self.arguments.setdefault(expr, f"%size{len(self.arguments)}")
        if expr not in self._known:
            # The constant comes last, so that it folds into the address of a load.
            if constant := offset(expr):
                self._known[expr] = self._combine("addi", [self.index(expr - constant), self.index(constant)])
            else:
                products = [
                    self._combine("muli", [*map(self.index, factors), *([self.index(c)] if c != 1 else [])])
                    for factors, c in terms(expr)
                ]
                self._known[expr] = self._combine("addi", products)
        return self._known[expr]

    def _combine(self, op: str, operands: Sequence[str]) -> str:
        return reduce(lambda a, b: self.let(f"arith.{op} {a}, {b} : index"), operands)

    def _binary(self, op: str, fold: Callable[[int, int], int], a: Expr, b: Expr) -> Expr:
        if isinstance(a, int) and isinstance(b, int):
            return fold(a, b)
        return Register(self._combine(op, [self.index(a), self.index(b)]))

    def minimum(self, a: Expr, b: Expr) -> Expr:
        return self._binary("minsi", min, a, b)

    def quotient(self, a: Expr, b: Expr) -> Expr:
        return a if b == 1 else self._binary("divui", int.__floordiv__, a, b)

    def remainder(self, a: Expr, b: Expr) -> Expr:
        return 0 if b == 1 else self._binary("remui", int.__mod__, a, b)

    def ceiling(self, a: Expr, b: int) -> Expr:
        return self.quotient(a + (b - 1), b)

    def compare(self, predicate: str, a: Expr, b: Expr) -> str:
        return self.let(f"arith.cmpi {predicate}, {self.index(a)}, {self.index(b)} : index")

    def all_of(self, conditions: Sequence[str], kind: str = "i1") -> str:
        return reduce(lambda a, b: self.let(f"arith.andi {a}, {b} : {kind}"), conditions)

    def branch(self, condition: str, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        with self.region(f"scf.if {condition}"):
            then()
        with self.region("else"):
            otherwise()

    def loop(self, start: Expr, stop: Expr, body: Callable[[Expr], None]) -> None:
        def nothing_carried(at: Expr, _: list[str]) -> list[str]:
            body(at)
            return []

        self.carrying(start, stop, 1, [], "", nothing_carried)

    def carrying(
        self,
        start: Expr,
        stop: Expr,
        step: int,
        values: list[str],
        kind: str,
        body: Callable[[Expr, list[str]], list[str]],
    ) -> list[str]:
        """A loop that carries `values`, all of type `kind`."""
        if stop - start == 0:
            return values
        if stop - start == step:
            return body(start, values)
        counter, result = self.fresh(), self.fresh()
        header = f"scf.for {counter} = {self.index(start)} to {self.index(stop)} step {self.index(step)}"
        names = [self.fresh() for _ in values]
        kinds = ", ".join([kind] * len(values))
        if values:
            pairs = ", ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True))
            header = f"{result}:{len(values)} = {header} iter_args({pairs}) -> ({kinds})"
        with self.region(header):
            if carried := body(Register(counter), names):
                self.do(f"scf.yield {', '.join(carried)} : {kinds}")
        return [f"{result}#{number}" for number in range(len(values))]
