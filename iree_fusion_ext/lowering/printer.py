"""Typed loops as text, for people. Straight code is only counted, apart from what the loops and branches depend on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby

from iree_fusion_ext.ir.expr import Expr, Variable, variables
from iree_fusion_ext.kernel.printer import Printer, indented
from iree_fusion_ext.lowering.program import WORD, Block, For, If, Op, Program, Statement, kind_of, statements_in

# A branch with no more than this is a guarded load or store.
_MAX_COUNTED_BRANCH = 6
_UNCOUNTED = ("constant", "parameter", "below", "cast")


def described(program: Program, names: Printer) -> list[str]:
    host, body = _Loops(program.before_launch, names, program.workgroups), _Loops(program.body, names)
    return [
        *host.lines(program.before_launch),
        f"{names.expr(program.workgroups)} workgroups",
        *body.lines(program.body),
    ]


def _is_structure(statement: Statement) -> bool:
    if not isinstance(statement, If):
        return isinstance(statement, For) or statement.name == "barrier"
    inside = list(statements_in(Block([statement])))[1:]
    return len(inside) > _MAX_COUNTED_BRANCH or any(isinstance(inner, For) for inner in inside)


class _Loops:
    def __init__(self, block: Block, names: Printer, result: Expr = 0) -> None:
        self.names = names
        statements = list(statements_in(block))
        self.definitions = {op.result: op for op in statements if isinstance(op, Op)}
        self.needed: set[Variable | None] = {*variables(result)}
        for statement in reversed(statements):
            if isinstance(statement, For):
                self.needed.update(variables(statement.start, statement.stop, statement.step))
            elif isinstance(statement, If):
                self.needed.update([statement.condition] * _is_structure(statement))
            elif statement.result in self.needed:
                self.needed.update(variables(*statement.operands))

    def _is_shown(self, statement: Statement) -> bool:
        is_position = isinstance(statement, Op) and kind_of(statement.result or 0) == WORD
        return _is_structure(statement) or (is_position and statement.result in self.needed)  # type: ignore[union-attr]

    def lines(self, block: Block) -> Iterator[str]:
        for is_shown, run in groupby(block.statements, self._is_shown):
            statements = list(run)
            yield from chain.from_iterable(map(self._shown, statements)) if is_shown else _counted(statements)

    def _shown(self, statement: Statement) -> Iterator[str]:
        spell = self.names.expr
        match statement:
            case Op(name, result, operands):
                yield f"{spell(result)} = {name}({', '.join(map(spell, operands))})" if result else name
            case For(counter, start, stop, step, body, inits):
                by, carrying = f" by {spell(step)}" * (step != 1), f", carrying {len(inits)}" * bool(inits)
                yield f"for {spell(counter)} from {spell(start)} to {spell(stop)}{by}{carrying}:"
                yield from indented(self.lines(body))
            case If(condition, then, otherwise):
                yield from (f"if {self._condition(condition)}:", *indented(self.lines(then)))
                yield from ("else:", *indented(self.lines(otherwise))) if otherwise.statements else ()

    def _condition(self, condition: Expr) -> str:
        match self.definitions.get(condition):  # type: ignore[call-overload]
            case Op("below", _, (position, size)):
                return self.names.guard(((position, size),))
            case Op("arith.andi", _, operands):
                return " and ".join(map(self._condition, operands))
        return "its test holds"


def _counted(statements: list[Statement]) -> list[str]:
    ops = (op for op in statements_in(Block(statements)) if isinstance(op, Op) and op.name not in _UNCOUNTED)
    counts = Counter(op.name.rpartition(".")[2] for op in ops if op.result is None or kind_of(op.result) != WORD)
    return [", ".join(f"{count} {name}" for name, count in counts.items())] if counts else []
