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

# IREE widens these itself, with a pass that takes every operand for a scalar.
_WIDENED_FROM_F16 = ("arith.maximumf", "math.powf")
# For these LLVM calls the C library, which a module does not have.
_COMPARED_IN_F16 = {"arith.maxnumf": "ogt", "arith.minnumf": "olt"}
SPELLED_OUT_FOR_F16 = (*_WIDENED_FROM_F16, *_COMPARED_IN_F16)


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

    def on_vectors(self, name: str, a: str, b: str, kind: str) -> str:
        if name not in SPELLED_OUT_FOR_F16 or not kind.endswith("xf16>"):
            return self.let(f"{name} {a}, {b} : {kind}")
        if name in _COMPARED_IN_F16:
            truth = kind.replace("f16", "i1")
            wins = self.let(f"arith.cmpf {_COMPARED_IN_F16[name]}, {a}, {b} : {kind}")
            is_alone = self.let(f"arith.cmpf uno, {b}, {b} : {kind}")
            is_taken = self.let(f"arith.ori {wins}, {is_alone} : {truth}")
            return self.let(f"arith.select {is_taken}, {a}, {b} : {truth}, {kind}")
        wide = kind.replace("f16", "f32")
        a, b = (self.let(f"arith.extf {each} : {kind} to {wide}") for each in (a, b))
        return self.let(f"arith.truncf {self.on_vectors(name, a, b, wide)} : {wide} to {kind}")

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
        return reduce(lambda a, b: self.let(f"arith.{op} {a}, {b} : index"), operands)

    def define(self, variable: Variable, name: str) -> None:
        self._known[variable] = name

    def binary(self, op: str, a: Expr, b: Expr) -> Expr:
        if isinstance(a, int) and isinstance(b, int):
            return _FOLDS[op](a, b)
        return Register(self._combine(op, [self.index(a), self.index(b)]))

    def quotient(self, a: Expr, b: Expr) -> Expr:
        return a if b == 1 else self.binary("divui", a, b)

    def compare(self, predicate: str, a: Expr, b: Expr) -> str:
        return self.let(f"arith.cmpi {predicate}, {self.index(a)}, {self.index(b)} : index")

    def all_of(self, conditions: Sequence[str], kind: str = "i1") -> str:
        return reduce(lambda a, b: self.let(f"arith.andi {a}, {b} : {kind}"), conditions)

    def broadcast(self, scalar: str, element: str, lanes: int) -> str:
        return self.let(f"vector.broadcast {scalar} : {element} to vector<{lanes}x{element}>")

    def forget_loads(self, buffer: str) -> None:
        """After a store, the same load may give another value."""
        for known in self._known.maps:
            for op in [op for op in known if isinstance(op, str) and f" {buffer}[" in op]:
                del known[op]

    @contextmanager
    def loop(self, start: Expr, stop: Expr, step: int) -> Iterator[str]:
        counter = self.fresh()
        with self.region(f"scf.for {counter} = {self.index(start)} to {self.index(stop)} step {self.index(step)}"):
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
        header = f"scf.for {counter} = {self.index(start)} to {self.index(stop)} step {self.index(step)}"
        with self.region(f"{result}:{len(values)} = {header} iter_args({pairs}) -> ({', '.join(kinds)})"):
            self.do(f"scf.yield {', '.join(body(Register(counter), names))} : {', '.join(kinds)}")
        return [f"{result}#{number}" for number in range(len(values))]
