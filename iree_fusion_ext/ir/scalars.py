"""The body of a structured op as an immutable graph of scalar values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

from iree_fusion_ext.ir import strings
from iree_fusion_ext.ir.bindings import Attribute, Operation, Type, Value, mlir
from iree_fusion_ext.ir.expr import Expr, Index, Loop, loops_in, stride, substitute
from iree_fusion_ext.ir.graph import producer


class Scalar:
    """One value in a body. Leaves compare by content; the others by identity, which keeps deep graphs cheap."""

    @property
    def type(self) -> Type:
        raise NotImplementedError

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return ()

    def with_operands(self, operands: tuple[Scalar, ...]) -> Scalar:
        return self

    def at(self, values: Mapping[Loop, Expr]) -> Scalar:
        """This node alone, with loops replaced by expressions."""
        return self


@dataclass(frozen=True)
class Read(Scalar):
    """An element of a tensor."""

    source: Value
    index: Index

    @property
    def type(self) -> Type:
        return self.source.type.element_type

    def at(self, values: Mapping[Loop, Expr]) -> Read:
        return replace(self, index=tuple(substitute(expr, values) for expr in self.index))


@dataclass(frozen=True)
class Position(Scalar):
    """An index expression as a value: `linalg.index`, generalized."""

    expr: Expr

    @property
    def type(self) -> Type:
        return mlir.IndexType.get()

    def at(self, values: Mapping[Loop, Expr]) -> Position:
        return Position(substitute(self.expr, values))


@dataclass(frozen=True)
class Outer(Scalar):
    """A value from outside the op."""

    value: Value

    @property
    def type(self) -> Type:
        return self.value.type


@dataclass(frozen=True)
class Constant(Scalar):
    attribute: Attribute

    @property
    def type(self) -> Type:
        return self.attribute.type


@dataclass(frozen=True)
class Accumulator(Scalar):
    """What a reduction's output holds so far."""

    output: int
    element: Type

    @property
    def type(self) -> Type:
        return self.element


@dataclass(frozen=True, eq=False)
class Apply(Scalar):
    """A pure scalar op."""

    name: str
    arguments: tuple[Scalar, ...]
    result_type: Type
    attributes: tuple[tuple[str, Attribute], ...] = ()

    @property
    def type(self) -> Type:
        return self.result_type

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.arguments

    def with_operands(self, operands: tuple[Scalar, ...]) -> Apply:
        return Apply(self.name, operands, self.result_type, self.attributes)


def apply(name: str, *arguments: Scalar) -> Apply:
    """An op whose result has the type of its last operand."""
    return Apply(name, arguments, arguments[-1].type)


PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_FLOAT_PREDICATES = {"oeq": 1, "ogt": 2, "oge": 3, "olt": 4, "ole": 5, "uno": 14}


def compare(predicate: str, a: Scalar, b: Scalar) -> Apply:
    """Of integers."""
    return _comparison("arith.cmpi", _predicate(PREDICATES.index(predicate)), a, b)


def compare_floats(predicate: str, a: Scalar, b: Scalar) -> Apply:
    return _comparison("arith.cmpf", float_predicate(predicate), a, b)


def float_predicate(name: str) -> Attribute:
    return _predicate(_FLOAT_PREDICATES[name])


def _predicate(code: int) -> Attribute:
    return mlir.IntegerAttr.get(mlir.IntegerType.get_signless(64), code)


def _comparison(name: str, predicate: Attribute, a: Scalar, b: Scalar) -> Apply:
    return Apply(name, (a, b), mlir.IntegerType.get_signless(1), (("predicate", predicate),))


def number(value: float, element: Type) -> Constant:
    if isinstance(element, mlir.FloatType):
        return Constant(mlir.FloatAttr.get(element, value))
    return Constant(mlir.IntegerAttr.get(element, int(value)))


def resized(node: Scalar, to: Type, is_signed: bool) -> Scalar:
    """An integer at another width."""
    name = "arith.trunci" if to.width < node.type.width else "arith.extsi" if is_signed else "arith.extui"
    return node if node.type == to else Apply(name, (node,), to)


def widened(node: Scalar) -> Scalar:
    """A half as an f32."""
    return node if node.type.width >= 32 else Apply("arith.extf", (node,), mlir.F32Type.get())


def is_zero(node: Scalar | None) -> bool:
    return isinstance(node, Constant) and getattr(node.attribute, "value", None) == 0


def from_outside(value: Value) -> Scalar:
    op = producer(value, "arith.constant")
    if op is not None and isinstance(op.attributes["value"], mlir.FloatAttr | mlir.IntegerAttr | mlir.BoolAttr):
        return Constant(op.attributes["value"])
    return Outer(value)


def attributes_of(op: Operation) -> tuple[tuple[str, Attribute], ...]:
    return tuple((name, op.attributes[name]) for name in strings.attribute_names(op))


def walk(roots: Iterable[Scalar], opaque: type[Scalar] | tuple[()] = ()) -> list[Scalar]:
    """Every node once, operands first, but for those of `opaque` nodes.

    Iterative, since a fused body can be thousands of ops deep.
    """
    done: dict[Scalar, None] = {}
    path: list[Scalar] = []
    remaining = [iter(roots)]
    while True:
        for node in remaining[-1]:
            if not (operands := node.operands) or isinstance(node, opaque):
                done[node] = None
            elif node not in done:
                path.append(node)
                remaining.append(iter(operands))
                break
        else:
            if not path:
                return list(done)
            done[path.pop()] = None
            remaining.pop()


S = TypeVar("S", bound=Scalar)


def find(kind: type[S], roots: Iterable[Scalar]) -> list[S]:
    return [node for node in walk(roots) if isinstance(node, kind)]


def rewrite(roots: Sequence[Scalar], change: Callable[[Scalar], Scalar]) -> list[Scalar]:
    """Applies `change` to every node, operands first. Shared nodes stay shared."""
    new: dict[Scalar, Scalar] = {}
    for node in walk(roots):
        old = node.operands
        operands = tuple([new[operand] for operand in old]) if old else old
        new[node] = change(node if operands == old else node.with_operands(operands))
    return [new[root] for root in roots]


def replaced(root: Scalar, replacements: Mapping[Scalar, Scalar]) -> Scalar:
    new = dict(replacements)
    for node in walk([root]):
        if node not in new:
            operands = tuple(new[operand] for operand in node.operands)
            new[node] = node if operands == node.operands else node.with_operands(operands)
    return new[root]


def evaluated_at(root: Scalar, values: Mapping[Loop, Expr]) -> Scalar:
    return rewrite([root], lambda node: node.at(values))[0]


def shape_of_body(roots: Iterable[Scalar]) -> Hashable:
    """Equal for bodies that do the same arithmetic, whatever their leaves are."""
    numbers = {node: number for number, node in enumerate(walk(roots))}
    return tuple(
        (node.name, node.type, node.attributes, *map(numbers.get, node.arguments))
        if isinstance(node, Apply)
        else node.type
        for node in numbers
    )


def same_structure(a: Scalar, b: Scalar) -> bool:
    """Whether two values are the same computation, but for the order of the operands of sums and products."""
    if not (isinstance(a, Apply) and isinstance(b, Apply)):
        return a == b
    if (a.name, a.type, a.attributes, len(a.arguments)) != (b.name, b.type, b.attributes, len(b.arguments)):
        return False
    orders = [b.arguments, b.arguments[::-1]] if a.name.startswith(("arith.add", "arith.mul")) else [b.arguments]
    return any(all(map(same_structure, a.arguments, order)) for order in orders)


_DIVISIONS = ("arith.div", "arith.rem", "arith.ceildiv", "arith.floordiv")


def can_trap(node: Scalar) -> bool:
    """An integer division."""
    return isinstance(node, Apply) and node.name.startswith(_DIVISIONS) and not node.name.endswith("f")


def is_look_up(node: Scalar) -> bool:
    return isinstance(node, Apply) and node.name == "tensor.extract"


def operation_count(roots: Iterable[Scalar]) -> int:
    """The work in a body, in units of one addition."""
    names = [node.name for node in find(Apply, roots)]
    return sum(
        16 if name.startswith("math.") else 6 if name.startswith((*_DIVISIONS, "tensor.extract")) else 1
        for name in names
    )


def delinearized(position: Scalar, loops: Sequence[Loop]) -> dict[Loop, Scalar]:
    """The coordinates of a row-major position, computed by division."""
    coordinates: dict[Loop, Scalar] = {}
    for loop in reversed(loops[1:]):
        coordinates[loop] = apply("arith.remui", position, Position(loop.size))
        position = apply("arith.divui", position, Position(loop.size))
    return coordinates | dict.fromkeys(loops[:1], position)


def computed_position(expr: Expr, coordinates: Mapping[Loop, Scalar]) -> Scalar:
    """`expr` as a value, for when some of its loops are no longer loops."""
    known = [loop for loop in loops_in(expr) if loop in coordinates]
    summands = [
        coordinates[loop]
        if stride(expr, loop) == 1
        else apply("arith.muli", coordinates[loop], Position(stride(expr, loop)))
        for loop in known
    ]
    rest = substitute(expr, dict.fromkeys(known, 0))
    return reduce(partial(apply, "arith.addi"), [*summands, Position(rest)] if rest != 0 or not summands else summands)


def chosen_by(loop: Loop, options: Sequence[Scalar]) -> Scalar:
    """`options[loop]`, as a chain of selects."""
    result = options[-1]
    for position, option in reversed(list(enumerate(options[:-1]))):
        test = compare("eq", Position(loop), number(position, mlir.IndexType.get()))
        result = apply("arith.select", test, option, result)
    return result


def choice_in(node: Scalar) -> tuple[Expr, int] | None:
    """For a select on whether a position equals a number, the two."""
    test = node.operands[0] if isinstance(node, Apply) and node.name == "arith.select" else None
    if not (isinstance(test, Apply) and test.name == "arith.cmpi" and dict(test.attributes)["predicate"].value == 0):
        return None
    position, wanted = test.arguments
    return (
        (position.expr, wanted.attribute.value)
        if isinstance(position, Position) and isinstance(wanted, Constant)
        else None
    )
