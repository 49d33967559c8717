"""Typed loops: all that a kernel does, down to each load and each instruction. A back end only prints them.

Positions and sizes stay polynomials, in run-time sizes and in registers of the kind `WORD`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from iree_fusion_ext.ir.expr import Expr, Variable, variables
from iree_fusion_ext.kernel.nodes import Size
from iree_fusion_ext.kernel.verifier import check


class Kind(NamedTuple):
    """The type of a value. With one lane it is a scalar."""

    element: str
    lanes: int = 1

    def of(self, element: str) -> Kind:
        return Kind(element, self.lanes)


WORD = Kind("word")
"""What the device computes positions in."""
TRUTH = Kind("i1")
TILE = Kind("tile")
"""One of AMX's registers."""


class Register(Variable):
    def __init__(self, kind: Kind, name: str = "v") -> None:
        self.kind, self.name = kind, name


def kind_of(operand: Expr) -> Kind:
    return operand.kind if isinstance(operand, Register) else WORD


WORKGROUP, WORKGROUPS = Register(WORD, "workgroup"), Register(WORD, "workgroups")


class Op(NamedTuple):
    """An op of `arith` or `math`, on scalars or on each lane, or else one of these.

    | name | operands | attribute |
    |---|---|---|
    | `constant`, `parameter` | | The value, or one for each lane; the name. |
    | `min`, `max`, `div`, `mod`, `below`, `cast` | Words. `below` compares them as unsigned. | |
    | `load`, `prefetch` | The address, and for some loads a mask and the value of the other lanes. | The buffer. |
    | `store` | The address, the value, and perhaps a mask. | The buffer. |
    | `add`, `raise`, `await` | The address of a counter, and a word to add, raise it to or wait for. | The buffer. |
    | `broadcast`, `extract`, `from_elements`, `shuffle` | | The lane or lanes to take. |
    | `bitcast`, `split` | A vector. `split` keeps its value from the compiler's rewrites of a `bitcast`. | |
    | `reduce` | A vector. | The combiner. |
    | `fma`, `fence` | `fence` keeps a product from fusing into the sum that uses it. | |
    | `call`, `call_for_scalars` | Whole registers. The second's intrinsic gives a struct. | The intrinsic. |
    | `load_matrix`, `store_matrix` | As above, then the pitch; a load also takes whether to transpose. | The buffer. |
    | `fill_matrix`, `multiply_matrices` | These four are on cooperative matrices. | |
    | `load_tile`, `store_tile` | The address, the pitch, the rows and the words of each; then the tile. | The buffer. |
    | `zero_tile`, `multiply_tiles` | The rows and the words of the sums, then the depth and three tiles. | The name. |
    | `ask_for_tiles` | Asks the operating system for those registers. | |
    | `thread`, `barrier`, `exchange` | `exchange` takes a value from another thread. | Threads, or their `xor`. |
    """

    name: str
    result: Variable | None
    operands: tuple[Expr, ...]
    attribute: Hashable = None


@dataclass
class Block:
    statements: list[Statement] = field(default_factory=list)
    yielded: Sequence[Register] = ()


@dataclass(frozen=True)
class For:
    counter: Register
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    inits: Sequence[Register] = ()
    carried: Sequence[Register] = ()
    """The body's names for the values that it starts from."""
    results: Sequence[Register] = ()


@dataclass(frozen=True)
class If:
    condition: Register
    then: Block
    otherwise: Block
    results: Sequence[Register] = ()


Statement: TypeAlias = Op | For | If


@dataclass(frozen=True)
class Program:
    body: Block
    workgroups: Expr
    before_launch: Block
    """Defines what `workgroups` needs. The host runs it."""


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, Op):
        return ()
    return (statement.body,) if isinstance(statement, For) else (statement.then, statement.otherwise)


def operands_of(statement: Statement) -> tuple[Expr, ...]:
    if isinstance(statement, For):
        return statement.start, statement.stop, statement.step, *statement.inits
    return statement.operands if isinstance(statement, Op) else (statement.condition,)


def statements_in(block: Block) -> Iterator[Statement]:
    """At any depth."""
    for statement in block.statements:
        yield statement
        for inner in blocks_of(statement):
            yield from statements_in(inner)


def verify(program: Program) -> None:
    """Every value is defined before it is used, and has the kind that its user expects."""
    _verify(Block([*program.before_launch.statements, Op("cast", None, (program.workgroups,))]), set())
    _verify(program.body, {WORKGROUP, WORKGROUPS})


def _verify(block: Block, outer: set[Variable]) -> None:
    defined = set(outer)

    def uses(operands: Sequence[Expr]) -> None:
        unknown = (variable for operand in operands if operand not in defined for variable in variables(operand))
        check(
            all(variable in defined or isinstance(variable, Size) for variable in unknown),
            "a use before its definition",
        )

    for statement in block.statements:
        uses(operands_of(statement))
        if isinstance(statement, Op):
            defined.update([statement.result] if statement.result else ())
            lanes = {kind_of(value).lanes for value in (statement.result or 0, *statement.operands)}
            check("." not in statement.name or len(lanes) == 1, f"{statement.name} mixes numbers of lanes")
            continue
        for inner in blocks_of(statement):
            _verify(inner, defined | ({statement.counter, *statement.carried} if isinstance(statement, For) else set()))
            kinds = [[value.kind for value in values] for values in (inner.yielded, statement.results)]
            check(kinds[0] == kinds[1], "a block does not yield the kinds of its results")
        defined.update(statement.results)
    uses(block.yielded)
