"""Writes scalar graphs for one point of one thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from iree_fusion_ext.backends.gpu.memory import Memory
from iree_fusion_ext.ir import rounding, scalars
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr, Loop, Variable, substitute
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Constant, Outer, Position, Scalar
from iree_fusion_ext.kernel.nodes import Guard, InBounds, Load, Reduce

Known = dict[Scalar, str]
Place = Mapping[Loop, Expr]


class Values:
    def __init__(self, memory: Memory, opaque_one: Callable[[], Outer]) -> None:
        self.memory, self.code = memory, memory.code
        self._opaque_one = opaque_one

    def place(self, loops: Sequence[Loop], position: Expr) -> dict[Loop, Expr]:
        """The coordinates of a row-major position."""
        found: dict[Loop, Expr] = {}
        for loop in reversed(loops[1:]):
            found[loop], position = self.code.remainder(position, loop.size), self.code.quotient(position, loop.size)
        return found | dict.fromkeys(loops[:1], position)

    def value(self, root: Scalar, at: Place, known: Known) -> str:
        """Its reductions are `known`."""
        for node in scalars.walk([root], opaque=Reduce):
            if node not in known:
                known[node] = self._node(node, at, known)
        return known[root]

    def _node(self, node: Scalar, at: Place, known: Known) -> str:
        code = self.code
        match node:
            case Load():
                load = partial(self.memory.load, node.buffer, self.address(node, at, known))
                return (
                    code.where(self.holds(node.guard, at), [str(node.type)], lambda: [load()])[0]
                    if node.guard
                    else load()
                )
            case InBounds():
                return self.holds(node.guard, at)
            case Constant():
                return code.let(f"arith.constant {node.attribute}")
            case Outer():
                return self.memory.scalar(node.value)
            case Position():
                return code.as_index(substitute(node.expr, at))
        assert isinstance(node, Apply)
        operands = [known[operand] for operand in node.arguments]
        if node.name in rounding.SUMS and not any(isinstance(each, Accumulator) for each in node.arguments):
            operands = [self._rounded(each, name) for each, name in zip(node.arguments, operands, strict=True)]
        signature = f"({', '.join(str(each.type) for each in node.arguments)}) -> {node.type}"
        attributes = mlir.DictAttr.get(dict(node.attributes)) if node.attributes else ""
        return code.let(f'"{node.name}"({", ".join(operands)}) {attributes} : {signature}')

    def _rounded(self, term: Scalar, name: str) -> str:
        """A driver may fuse a product into a sum in just one copy of a value. It gets this product instead."""
        if not rounding.ends_in_a_product(term):
            return name
        one = self.memory.scalar(self._opaque_one().value)
        one = one if str(term.type) == "f32" else self.code.let(f"arith.truncf {one} : f32 to {term.type}")
        return self.code.let(f"arith.mulf {name}, {one} : {term.type}")

    def multiply_add(self, a: str, b: str, c: str, kind: str) -> str:
        if kind == "f32":
            return self.code.let(f"math.fma {a}, {b}, {c} : f32")
        return self.code.let(f"arith.addi {c}, {self.code.let(f'arith.muli {a}, {b} : {kind}')} : {kind}")

    def address(self, load: Load, at: Place, known: Known) -> Expr:
        gathered: dict[Variable, Expr] = {
            each: self.code.from_index(self.value(each.position, at, known)) for each in load.gathered
        }
        return substitute(load.address, {**at, **gathered})  # type: ignore[dict-item]

    def holds(self, guard: Guard, at: Place) -> str:
        """A negative position is a huge unsigned one, so one comparison tests both ends."""
        return self.code.all_of([self.code.compare("ult", substitute(position, at), size) for position, size in guard])
