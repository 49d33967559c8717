"""A writer of MLIR function bodies. It folds static index arithmetic and writes each value once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import floordiv, mod

from iree_fusion_ext.ir.expr import Dynamic, Expr, Variable, offset, terms

_FOLDS: dict[str, Callable[[int, int], int]] = {"minsi": min, "maxsi": max, "divui": floordiv, "remui": mod}


@dataclass(frozen=True)
class Register(Variable):
    """An index value of the function being written."""

    name: str


class Code:
    def __init__(self, word: str = "index") -> None:
        self.word = word
        """The type of index arithmetic."""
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
            return self.let(f"arith.constant {expr} : {self.word}")
        if isinstance(expr, Register):
            return expr.name
        if isinstance(expr, Dynamic):
            return self.arguments.setdefault(expr, f"%size{len(self.arguments)}")
        if expr not in self._known:
            assert not isinstance(expr, Variable), "a loop or a local has no value here"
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
        # The flag lets LLVM move a constant out of a narrow sum, and into the address of a load.
        flags = " overflow<nsw>" if self.word != "index" and op in ("addi", "muli") else ""
        return reduce(lambda a, b: self.let(f"arith.{op} {a}, {b}{flags} : {self.word}"), operands)

    def as_index(self, expr: Expr) -> str:
        name = self.index(expr)
        return name if self.word == "index" else self.let(f"arith.index_cast {name} : {self.word} to index")

    def from_index(self, name: str) -> Register:
        return Register(name if self.word == "index" else self.let(f"arith.index_cast {name} : index to {self.word}"))

    def define(self, variable: Variable, name: str) -> None:
        self._known[variable] = name

    def binary(self, op: str, a: Expr, b: Expr) -> Expr:
        if isinstance(a, int) and isinstance(b, int):
            return _FOLDS[op](a, b)
        return Register(self._combine(op, [self.index(a), self.index(b)]))

    def quotient(self, a: Expr, b: Expr) -> Expr:
        return a if b == 1 else self.binary("divui", a, b)

    def remainder(self, a: Expr, b: Expr) -> Expr:
        return 0 if b == 1 else self.binary("remui", a, b)

    def compare(self, predicate: str, a: Expr, b: Expr) -> str:
        return self.let(f"arith.cmpi {predicate}, {self.index(a)}, {self.index(b)} : {self.word}")

    def all_of(self, conditions: Sequence[str], kind: str = "i1") -> str:
        return reduce(lambda a, b: self.let(f"arith.andi {a}, {b} : {kind}"), conditions)

    def forget_loads(self, buffer: str) -> None:
        """After a store, the same load may give another value."""
        for known in self._known.maps:
            for op in [op for op in known if isinstance(op, str) and f" {buffer}[" in op]:
                del known[op]

    def where(self, condition: str, kinds: Sequence[str], then: Callable[[], list[str]]) -> list[str]:
        """What `then` gives if the condition holds, and otherwise zeros."""
        result, types = self.fresh(), ", ".join(kinds)
        zeros = list(map(self.zero, kinds))
        with self.region(f"{result}:{len(kinds)} = scf.if {condition} -> ({types})"):
            self.do(f"scf.yield {', '.join(then())} : {types}")
        self.do(f"else {{ scf.yield {', '.join(zeros)} : {types} }}")
        return [f"{result}#{number}" for number in range(len(kinds))]

    def either(self, condition: str, kind: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        result = self.fresh()
        for header, arm in ((f"{result} = scf.if {condition} -> ({kind})", then), ("else", otherwise)):
            with self.region(header):
                self.do(f"scf.yield {arm()} : {kind}")
        return result

    def zero(self, element: str) -> str:
        return self.let(f"arith.constant {'0' if element.startswith('i') else '0.0'} : {element}")

    def _for(self, counter: str, start: Expr, stop: Expr, step: Expr, carried: str = "") -> str:
        limits = f"{self.index(start)} to {self.index(stop)} step {self.index(step)}"
        return f"scf.for {counter} = {limits}{carried}{'' if self.word == 'index' else f' : {self.word}'}"

    @contextmanager
    def loop(self, start: Expr, stop: Expr, step: Expr) -> Iterator[str]:
        counter = self.fresh()
        with self.region(self._for(counter, start, stop, step)):
            yield counter

    def carrying(
        self,
        start: Expr,
        stop: Expr,
        step: int,
        values: list[str],
        kinds: Sequence[str],
        body: Callable[[Expr, list[str]], list[str]],
    ) -> list[str]:
        """A loop that carries `values`."""
        if isinstance(length := stop - start, int) and length <= step:
            return body(start, values) if length > 0 else values
        counter, result = self.fresh(), self.fresh()
        names = [self.fresh() for _ in values]
        pairs = ", ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True))
        header = self._for(counter, start, stop, step, f" iter_args({pairs}) -> ({', '.join(kinds)})")
        with self.region(f"{result}:{len(values)} = {header}"):
            self.do(f"scf.yield {', '.join(body(Register(counter), names))} : {', '.join(kinds)}")
        return [f"{result}#{number}" for number in range(len(values))]
