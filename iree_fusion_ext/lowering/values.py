"""Lowers scalar graphs, for one point of a tile at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from iree_fusion_ext.ir import rounding, scalars
from iree_fusion_ext.ir.expr import Expr, Variable, stride, substitute
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Constant, Position, Scalar
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Guard, InBounds, Load, Parameter, SumOfProducts, loops_behind
from iree_fusion_ext.lowering import instructions
from iree_fusion_ext.lowering.builder import Held
from iree_fusion_ext.lowering.levels import Point
from iree_fusion_ext.lowering.memory import Access, LaneGuard, Memory
from iree_fusion_ext.lowering.program import WORD, Kind, Register
from iree_fusion_ext.target.gpu import Gpu
from iree_fusion_ext.target.instructions import Dot, Instruction
from iree_fusion_ext.target.machine import Machine

Known: TypeAlias = dict[Scalar, Register]


class Values:
    def __init__(self, memory: Memory, device: Machine | Gpu, compute: Compute, is_guarded: bool = True) -> None:
        """`is_guarded` is False where every guard of the compute is known to hold."""
        self.memory, self.code, self.is_guarded = memory, memory.code, is_guarded
        self.is_gpu = isinstance(device, Gpu)
        self.has_wide_loads = not (isinstance(device, Gpu) and device.is_vulkan)
        self._instructions: dict[str, Instruction] = {row.name: row for row in device.instructions}
        choices = ((node, scalars.choice_in(node)) for node in (compute.nodes if compute.choosing_loops else ()))
        self._choices = {node: choice for node, choice in choices if choice and choice[0] in compute.choosing_loops}

    def value(self, root: Scalar, point: Point, known: Known) -> Register:
        """Its reductions must be `known`."""
        pending = [root]
        while pending:
            node = pending[-1]
            taken = self._branch_taken(node, point)
            needed = [taken] if taken else () if isinstance(node, Load) else node.operands
            if node not in known and (missing := [operand for operand in needed if operand not in known]):
                pending += reversed(missing)
            elif pending.pop() not in known:
                known[node] = known[taken] if taken else self._node(node, point, known)
        return known[root]

    def _branch_taken(self, node: Scalar, point: Point) -> Scalar | None:
        if (choice := self._choices.get(node)) is None or not isinstance(position := point.first(choice[0]), int):
            return None
        return node.operands[1 if position == choice[1] else 2]

    def _node(self, node: Scalar, point: Point, known: Known) -> Register:
        code, kind = self.code, Kind(spelled(node.type), point.lanes)
        match node:
            case Load():
                return self.memory.load(self.access(node, point, known))
            case InBounds():
                guard = self._guard(node.guard, point)
                return self.memory.mask(guard, point.lanes) if guard else code.constant(1, kind)
            case Constant():
                return code.constant(node.attribute, kind)
            case Parameter():
                return code.broadcast(code.op("parameter", Kind(kind.element), attribute=node.name), point.lanes)
            case Position():
                return self.memory.positions(point.first(node.expr), point.step(node.expr), kind)
        assert isinstance(node, Apply)
        return self._applied(node, kind, point, [known[operand] for operand in node.arguments])

    def _applied(self, node: Apply, kind: Kind, point: Point, operands: Held) -> Register:
        code = self.code
        if (row := self._instructions.get(node.name)) is not None:
            tables = (
                code.op("constant", Kind(kind.element, row.lanes), attribute=table) for _, table in node.attributes
            )
            return instructions.applied(code, row, [*operands, *tables])
        if node.name in rounding.SUMS and not any(isinstance(term, Accumulator) for term in node.arguments):
            operands = [self._rounded(term, value) for term, value in zip(node.arguments, operands, strict=True)]
        if scalars.can_trap(node) and point.active is not None:
            operands[1] = self.where_active(point, operands[1], code.constant(1, kind))
        return code.op(node.name, kind, *operands, attribute=node.attributes)

    def _rounded(self, term: Scalar, value: Register) -> Register:
        """Keeps a product from fusing into a sum, as it could in one copy of a value and not in another."""
        if self.is_gpu:
            needs_it = rounding.ends_in_a_product(term)
        else:  # There a fence is free, and LLVM makes products of many other ops.
            needs_it = isinstance(term, Apply) and term.name not in rounding.SUMS and not rounding.may_fuse(term)
        return self.code.apply("fence", value) if needs_it else value

    def product_added(self, reduction: SumOfProducts, point: Point, held: Register, known: Known) -> Register:
        assert isinstance(reduction.term, Apply)
        factors = [self.value(factor, point, known) for factor in reduction.multiplied]
        if not isinstance(dot := self._instructions.get(reduction.term.name), Dot):
            return self.multiply_add(factors[0], factors[1], held)
        for side, load in enumerate(reduction.multiplied if dot.takes_one_lane and point.lanes == dot.lanes else ()):
            if point.across not in loops_behind([load]):
                factors[side] = instructions.from_one_lane(self.code, factors[side])
        return instructions.applied(self.code, dot, [held, *factors])

    def multiply_add(self, a: Register, b: Register, held: Register) -> Register:
        if held.kind.element == "f32":
            return self.code.apply("fma", a, b, held)
        suffix = "i" if held.kind.element.startswith("i") else "f"
        return self.code.apply(f"arith.add{suffix}", held, self.code.apply(f"arith.mul{suffix}", a, b))

    def where_active(self, point: Point, value: Register, otherwise: Register) -> Register:
        if point.active is None:
            return value
        return self.code.apply("arith.select", self.memory.mask([(0, 1, point.active)], point.lanes), value, otherwise)

    def access(self, load: Load, point: Point, known: Known) -> Access:
        first: dict[Variable, Expr] = {}
        offsets: list[Expr] = []
        for gathered in load.gathered:
            if point.lanes == 1 or point.across not in loops_behind([gathered.position]):
                own = known if point.lanes == 1 else {}
                [first[gathered]] = self._coordinates(gathered.position, Point(point.at), own)
                continue
            first[gathered], step = 0, stride(load.address, gathered)
            lanes = self._coordinates(gathered.position, point, known)
            offsets = [so_far + step * lane for so_far, lane in zip(offsets or [0] * len(lanes), lanes, strict=True)]
        address = point.first(substitute(load.address, first) if first else load.address)
        guard = self._guard(load.guard, point)
        return Access(load.buffer, address, point.step(load.address), point.lanes, guard, point.active, offsets)

    def _coordinates(self, position: Scalar, point: Point, known: Known) -> Sequence[Expr]:
        code, vector = self.code, self.value(position, point, known)
        if point.active is not None:
            vector = self.where_active(point, vector, code.broadcast(code.extract(vector, 0), point.lanes))
        return [code.op("cast", WORD, code.extract(vector, lane), label="found") for lane in range(point.lanes)]

    def _guard(self, guard: Guard, point: Point) -> LaneGuard:
        return [(point.first(at), point.step(at), size) for at, size in guard] if self.is_guarded else []
