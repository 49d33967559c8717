"""Writes scalar graphs as vector code, for one vector of points at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.backends.code import Register
from iree_fusion_ext.backends.cpu import functions, nibbles
from iree_fusion_ext.backends.cpu.code import SPELLED_OUT_FOR_F16
from iree_fusion_ext.backends.cpu.dots import Dots
from iree_fusion_ext.backends.cpu.memory import Access, LaneGuard, Memory
from iree_fusion_ext.ir import memo, rounding, scalars
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr, Loop, Variable, stride, substitute, total
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Constant, Outer, Position, Scalar
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nibbles import TABLE
from iree_fusion_ext.kernel.nodes import DOT, Guard, InBounds, Load, loops_behind
from iree_fusion_ext.target.machine import Machine

Known = dict[Scalar, str]


@dataclass(frozen=True)
class Point:
    """One vector of a tile: where its first lane is, and the loops that its lanes run along."""

    at: Mapping[Loop, Expr]
    lanes: int
    across: tuple[Loop, ...]
    active: Expr | None = None

    def moved(self, to: Mapping[Loop, Expr]) -> Point:
        return replace(self, at={**self.at, **to})

    def first(self, expr: Expr) -> Expr:
        return substitute(expr, self.at)

    def step(self, expr: Expr) -> Expr:
        return total(stride(expr, loop) for loop in self.across) if self.lanes > 1 else 0

    def type_of(self, node: Scalar) -> str:
        return f"vector<{self.lanes}x{spelled(node.type)}>"


def _dot_in(node: Scalar) -> tuple[Scalar, ...]:
    """For a sum of a dot product, which is one instruction, the accumulator and the two words."""
    term = node.operands[-1] if isinstance(node, Apply) and node.name == "arith.addi" else None
    return (node.operands[0], *term.operands) if isinstance(term, Apply) and term.name.startswith(DOT) else ()


@memo.of_context
def _dictionary(attributes: tuple[tuple[str, mlir.Attribute], ...]) -> str:
    return str(mlir.DictAttr.get(dict(attributes))) if attributes else ""


class Values:
    def __init__(self, memory: Memory, compute: Compute, is_guarded: bool, machine: Machine) -> None:
        self.memory, self.code, self.dots = memory, memory.code, Dots(memory.code, machine)
        self.is_guarded = is_guarded
        words = (load for each in compute.reductions for load in each.factors if spelled(load.type) == "i32")
        self._by_lane = set(words) if machine.dot == "sdot" else set()
        choices = ((node, scalars.choice_in(node)) for node in (compute.nodes if compute.choosing_loops else ()))
        self._choices = {node: choice for node, choice in choices if choice and choice[0] in compute.choosing_loops}

    def value(self, root: Scalar, point: Point, known: Known) -> str:
        pending = [root]
        while pending:
            node = pending[-1]
            taken = self._branch_taken(node, point)
            needed = [taken] if taken else () if isinstance(node, Load) else _dot_in(node) or node.operands
            if node not in known and (missing := [operand for operand in needed if operand not in known]):
                pending += reversed(missing)
            elif pending.pop() not in known:
                known[node] = known[taken] if taken else self._node(node, point, known)
        return known[root]

    def _branch_taken(self, node: Scalar, point: Point) -> Scalar | None:
        if (choice := self._choices.get(node)) is None:
            return None
        return node.operands[1 if point.first(choice[0]) == choice[1] else 2]

    def _node(self, node: Scalar, point: Point, known: Known) -> str:
        code, lanes = self.code, point.lanes
        match node:
            case Load() if node in self._by_lane and lanes == 4 and not set(node.loops) & set(point.across):
                return self.dots.from_one_lane(self.memory.load(self.access(node, point, known)))
            case Load():
                return self.memory.load(self.access(node, point, known))
            case InBounds() if guard := self._guard(node.guard, point):
                return self.memory.mask(guard, lanes)
            case InBounds():
                return code.broadcast(code.let("arith.constant true"), "i1", lanes)
            case Constant():
                return code.broadcast(code.let(f"arith.constant {spelled(node.attribute)}"), spelled(node.type), lanes)
            case Outer():
                return code.broadcast(self.memory.scalar(node.value), spelled(node.type), lanes)
            case Position():
                return self.memory.positions(point.first(node.expr), point.step(node.expr), lanes, "index")
        assert isinstance(node, Apply)
        if dot := _dot_in(node):
            held, data, weights = (known[each] for each in dot)
            return self.dots.added(node.arguments[1].name, held, data, weights, lanes)  # type: ignore[attr-defined]
        operands = [known[operand] for operand in node.arguments]
        if node.name == TABLE:
            return nibbles.look_up(code, spelled(dict(node.attributes)["values"]), operands[0], lanes)
        if node.name == functions.SCALE:
            return self._scaled(operands[0], operands[1], lanes)
        if node.name in SPELLED_OUT_FOR_F16 and spelled(node.type) == "f16":
            return code.on_vectors(node.name, operands[0], operands[1], point.type_of(node))
        if node.name in rounding.SUMS and not any(isinstance(each, Accumulator) for each in node.arguments):
            operands = [self._rounded(each, name, point) for each, name in zip(node.arguments, operands, strict=True)]
        if scalars.can_trap(node):
            operands[1] = self.where_active(
                point, operands[1], self.value(scalars.number(1, node.type), point, {}), node
            )
        signature = f"({', '.join(map(point.type_of, node.arguments))}) -> {point.type_of(node)}"
        return code.let(f'"{node.name}"({", ".join(operands)}) {_dictionary(node.attributes)} : {signature}')

    def _scaled(self, value: str, exponent: str, lanes: int) -> str:
        """A look-up's position is computed on one lane, which is widened for this."""
        code, kind, wide = self.code, f"vector<{lanes}xf32>", "vector<16xf32>"
        if kind != wide:
            value, exponent = (code.let(f"vector.broadcast {each} : {kind} to {wide}") for each in (value, exponent))
        every_lane, usual_rounding = code.let("arith.constant -1 : i16"), code.let("arith.constant 4 : i32")
        operands = f"{value}, {exponent}, {value}, {every_lane}, {usual_rounding}"
        call = f'llvm.call_intrinsic "{functions.SCALE}"({operands}) : ({wide}, {wide}, {wide}, i16, i32) -> {wide}'
        result = code.let(call)
        return result if kind == wide else code.let(f"vector.shuffle {result}, {result} [0] : {wide}, {wide}")

    def where_active(self, point: Point, value: str, otherwise: str, like: Scalar) -> str:
        if point.active is None:
            return value
        mask = self.memory.mask([(0, 1, point.active)], point.lanes)
        return self.code.let(
            f"arith.select {mask}, {value}, {otherwise} : vector<{point.lanes}xi1>, {point.type_of(like)}"
        )

    def _rounded(self, term: Scalar, name: str, point: Point) -> str:
        """Keeps LLVM from fusing the term's last product into a sum, as it could in one copy and not in another."""
        if not isinstance(term, Apply) or term.name in rounding.SUMS or rounding.may_fuse(term):
            return name
        return self.code.fenced(name, point.type_of(term))

    def access(self, load: Load, point: Point, known: Known) -> Access:
        first: dict[Variable, Expr] = {}
        offsets: list[Expr] = []
        for each in load.gathered:
            if point.lanes == 1 or not set(point.across) & set(loops_behind([each.position])):
                [first[each]] = self._coordinates(each.position, Point(point.at, 1, ()), {})
                continue
            first[each], step = 0, stride(load.address, each)
            lanes = self._coordinates(each.position, point, known)
            offsets = [so_far + step * lane for so_far, lane in zip(offsets or [0] * len(lanes), lanes, strict=True)]
        address = point.first(substitute(load.address, first) if first else load.address)
        guard = self._guard(load.guard, point)
        return Access(load.buffer, address, point.step(load.address), point.lanes, guard, point.active, offsets)

    def _coordinates(self, position: Scalar, point: Point, known: Known) -> Sequence[Expr]:
        def lane(vector: str, number: int) -> str:
            return self.code.let(f"vector.extract {vector}[{number}] : index from {point.type_of(position)}")

        vector = self.value(position, point, known)
        if point.active is not None:
            vector = self.where_active(
                point, vector, self.code.broadcast(lane(vector, 0), "index", point.lanes), position
            )
        return [Register(lane(vector, number)) for number in range(point.lanes)]

    def _guard(self, guard: Guard, point: Point) -> LaneGuard:
        return [(point.first(at), point.step(at), size) for at, size in guard] if self.is_guarded else []
