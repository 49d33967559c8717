"""A scheduled kernel as loops around register tiles. This is what a back end turns into instructions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import floordiv, mod
from typing import Literal, TypeAlias

from iree_fusion_ext.ir.expr import Dynamic, Expr, Loop, Variable, variables
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.kernel.verifier import check
from iree_fusion_ext.schedule.gpu.schedule import ThreadMapping
from iree_fusion_ext.schedule.schedule import Local, Tiling

WORKGROUP = Local("workgroup")
WORKGROUPS = Local("workgroups")
Operator: TypeAlias = Literal["min", "max", "div", "mod"]
_FOLDS = {"min": min, "max": max, "div": floordiv, "mod": mod}


@dataclass(frozen=True)
class Let:
    variable: Local
    operator: Operator
    a: Expr
    b: Expr


@dataclass(frozen=True)
class For:
    counter: Local
    start: Expr
    stop: Expr
    step: Expr
    body: list[Statement]


@dataclass(frozen=True)
class If:
    bounds: Sequence[tuple[Expr, Expr]]
    """It holds where each first is at least 0 and less than its second."""
    then: list[Statement]
    otherwise: list[Statement]


@dataclass(frozen=True)
class Prefetch:
    load: Load
    """Its address is in terms of the reduction's loops, and moves on by `advance` elements in each iteration."""
    loops: tuple[Loop, ...]
    advance: Expr
    lines: float
    """How many prefetches an iteration issues."""


@dataclass(frozen=True)
class Tile:
    compute: Compute
    tiling: Tiling
    corner: Mapping[Loop, Expr]
    rows: int
    width: int
    active: Expr | None = None
    """The number of lanes that are before the end of the loop, if some may not be."""
    is_guarded: bool = True
    """False where every guard of the compute is known to hold."""
    prefetches: Sequence[Prefetch] = ()


@dataclass(frozen=True)
class SharedTile:
    """A tile that the threads of a workgroup compute together."""

    compute: Compute
    mapping: ThreadMapping
    corner: Mapping[Loop, Expr]
    """Of the kernel's shared loops."""
    starts: tuple[Expr, ...]
    """Along each axis of the mapping."""


@dataclass(frozen=True)
class Barrier:
    """The threads of a workgroup wait for each other, and then see what the others have stored."""


Statement: TypeAlias = Let | For | If | Tile | SharedTile | Barrier


@dataclass(frozen=True)
class Program:
    body: list[Statement]
    workgroups: Expr
    before_launch: list[Statement]
    """Defines what `workgroups` needs. The host runs it."""


class Builder:
    """Appends statements, and folds those that are static."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []

    def let(self, name: str | Local, operator: Operator, a: Expr, b: Expr) -> Expr:
        if isinstance(name, str):
            if isinstance(a, int) and isinstance(b, int):
                return _FOLDS[operator](a, b)  # type: ignore[operator]
            if b == 1 and operator in ("div", "mod"):
                return a if operator == "div" else 0
            name = Local(name)
        self.statements.append(Let(name, operator, a, b))
        return name

    def ceiling(self, name: str, a: Expr, b: Expr) -> Expr:
        return self.let(name, "div", a + b - 1, b)

    @contextmanager
    def into(self, statements: list[Statement]) -> Iterator[None]:
        outer, self.statements = self.statements, statements
        yield
        self.statements = outer

    @contextmanager
    def loop(self, name: str | Local, start: Expr, stop: Expr, step: Expr = 1) -> Iterator[Expr]:
        if (
            isinstance(name, str)
            and isinstance(length := stop - start, int)
            and isinstance(step, int)
            and length <= step
        ):
            with self.into(self.statements if length > 0 else []):
                yield start
            return
        loop = For(Local(name) if isinstance(name, str) else name, start, stop, step, [])
        self.statements.append(loop)
        with self.into(loop.body):
            yield loop.counter

    def branch(self, bounds: Sequence[tuple[Expr, Expr]]) -> If:
        self.statements.append(branch := If(bounds, [], []))
        return branch


def verify(program: Program) -> None:
    """Every value is defined before it is used, and every tile fixes every loop of its compute."""
    _verify([*program.before_launch, Let(WORKGROUPS, "min", program.workgroups, 1)], set())
    _verify(program.body, {WORKGROUP, WORKGROUPS})


def _verify(statements: Sequence[Statement], outer: set[Variable]) -> None:
    defined = set(outer)

    def uses(*exprs: Expr) -> None:
        check(all(isinstance(each, Dynamic) or each in defined for each in variables(*exprs)), "a use before its let")

    for each in statements:
        match each:
            case Let():
                uses(each.a, each.b)
                defined.add(each.variable)
            case For():
                uses(each.start, each.stop, each.step)
                _verify(each.body, {*defined, each.counter})
            case If():
                uses(*(expr for bound in each.bounds for expr in bound))
                _verify(each.then, defined)
                _verify(each.otherwise, defined)
            case Tile():
                uses(*each.corner.values(), each.active or 0)
                check(
                    {*each.compute.loops} <= {*each.corner, *each.compute.choosing_loops}, "a tile leaves a loop open"
                )
            case SharedTile():
                uses(*each.corner.values(), *each.starts, *(axis.size for axis in each.mapping.axes))
                mapped = {loop for axis in each.mapping.axes for loop in axis.loops}
                check(mapped == {*each.compute.loops}, "a tile leaves a loop open")
