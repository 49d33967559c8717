"""Loads and stores of scalars and vectors, at any stride and under guards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from iree_fusion_ext.ir.expr import Expr, is_usually_one, static
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.ir.scalars import PREDICATES
from iree_fusion_ext.kernel.nibbles import is_nibble
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.lowering import nibbles
from iree_fusion_ext.lowering.builder import Builder
from iree_fusion_ext.lowering.program import TRUTH, WORD, Kind, Register
from iree_fusion_ext.schedule.schedule import SHUFFLED_STEPS

LaneGuard: TypeAlias = Sequence[tuple[Expr, Expr, Expr]]
"""For each bound: the first lane's position, the step from lane to lane, and the size."""
_BELOW = (("predicate", PREDICATES.index("ult")),)


def stored_element(buffer: Buffer) -> str:
    """IREE keeps a boolean in a byte, and two four-bit integers."""
    return "i8" if (name := spelled(buffer.element)) in ("i1", "i4") else name


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    address: Expr
    step: Expr = 1
    """From lane to lane."""
    lanes: int = 1
    guard: LaneGuard = ()
    active: Expr | None = None
    offsets: Sequence[Expr] = ()
    """Added to each lane's address, in a gather."""

    @property
    def mask(self) -> LaneGuard:
        return self.guard if self.active is None else [*self.guard, (0, 1, self.active)]

    @property
    def kind(self) -> Kind:
        return Kind(stored_element(self.buffer), self.lanes)


@dataclass(frozen=True)
class Memory:
    code: Builder
    branches_are_cheap: bool

    def positions(self, first: Expr, step: Expr, kind: Kind) -> Register:
        code = self.code

        def in_every_lane(expr: Expr) -> Register:
            return code.broadcast(code.op("cast", Kind(kind.element), expr), kind.lanes)

        if step == 0 or kind.lanes == 1:
            return in_every_lane(first)
        ramp = code.op("constant", kind, attribute=tuple(range(kind.lanes)))
        return code.apply("arith.addi", in_every_lane(first), code.apply("arith.muli", ramp, in_every_lane(step)))

    def mask(self, guard: LaneGuard, lanes: int) -> Register:
        def holds(first: Expr, step: Expr, size: Expr) -> Register:
            if step == 0 or lanes == 1:
                return self.code.broadcast(self.code.op("below", TRUTH, first, size), lanes)
            pair = self.positions(first, step, Kind("i32", lanes)), self.positions(size, 0, Kind("i32", lanes))
            return self.code.op("arith.cmpi", Kind("i1", lanes), *pair, attribute=_BELOW)

        return self.code.all_of([holds(*bound) for bound in guard])

    def lane_of(self, access: Access, lane: int) -> Access:
        """Lanes past the end repeat the last one."""
        number = lane if access.active is None or not lane else self.code.let("lane", "min", lane, access.active - 1)
        address = access.address + access.step * number + (access.offsets[lane] if access.offsets else 0)
        return Access(
            access.buffer, address, guard=[(first + by * number, 0, size) for first, by, size in access.guard]
        )

    def load(self, access: Access) -> Register:
        buffer, code = access.buffer, self.code
        if is_nibble(buffer.element):
            is_whole = access.step == 1 and not access.offsets and not access.guard
            whole = is_whole and nibbles.load_vector(code, buffer, access.address, access.lanes, access.active is None)
            return whole or self._lane_by_lane(access)
        value = self._stored(access)
        return code.op("arith.trunci", value.kind.of("i1"), value) if spelled(buffer.element) == "i1" else value

    def _stored(self, access: Access) -> Register:
        if access.lanes == 1 or access.offsets:
            return self._lane_by_lane(access)
        if access.step == 1:
            return self.contiguous(access)
        if access.step == 0 and all(by == 0 for _, by, _ in access.guard):
            return self.code.broadcast(self._element(self.lane_of(access, 0)), access.lanes)
        if access.step in SHUFFLED_STEPS and all(by in (0, access.step) for _, by, _ in access.guard):
            return self._shuffled(access, static(access.step))
        if is_usually_one(access.step):
            is_one = self.code.holds(((access.step - 1, 1),))
            return self.code.either(is_one, lambda: [self.contiguous(access)], lambda: [self._lane_by_lane(access)])[0]
        return self._lane_by_lane(access)

    def _shuffled(self, access: Access, step: int) -> Register:
        """From whole vectors, which reach no further than the first lane and the last."""
        lanes, low = access.lanes, min(0, step * (access.lanes - 1))
        span = abs(step) * (lanes - 1) + 1
        starts = [low + min(start, span - lanes) for start in range(0, span, lanes)]

        def vector(start: int) -> Register:
            guard: list[tuple[Expr, Expr, Expr]] = [
                (first, 0, size) if by == 0 else (first + start, 1, size) for first, by, size in access.guard
            ]
            if access.active is not None:
                sign = 1 if step > 0 else -1
                guard.append((sign * start, sign, abs(step) * (access.active - 1) + 1))
            return self.contiguous(Access(access.buffer, access.address + start, 1, lanes, guard))

        parts = [(step * lane - low) // lanes for lane in range(lanes)]
        places = [(part, step * lane - starts[part]) for lane, part in enumerate(parts)]
        return self.code.picked(list(map(vector, starts)), places)

    def _lane_by_lane(self, access: Access) -> Register:
        return self.code.from_elements([self._element(self.lane_of(access, lane)) for lane in range(access.lanes)])

    def contiguous(self, access: Access) -> Register:
        code, address = self.code, access.address
        if not access.mask:
            return code.load(access.buffer, access.kind, address)
        if self.branches_are_cheap:
            bare, zeros = replace(access, guard=()), code.constant(0, access.kind)
            assert access.active is None and all(step == 0 for _, step, _ in access.guard)
            return code.either(self.mask(access.guard, 1), lambda: [self.contiguous(bare)], lambda: [zeros])[0]
        # A load from a page that is not mapped takes hundreds of cycles, even with all its lanes switched off.
        if for_all_lanes := [bound for bound in access.guard if bound[1] == 0]:
            address = code.op("arith.select", WORD, self.mask(for_all_lanes, 1), address, 0)
        return code.load(
            access.buffer, access.kind, address, self.mask(access.mask, access.lanes), code.constant(0, access.kind)
        )

    def _element(self, access: Access) -> Register:
        code, buffer = self.code, access.buffer
        if not access.guard:
            is_half_a_byte = is_nibble(buffer.element)
            return nibbles.load(code, buffer, access.address) if is_half_a_byte else self.contiguous(access)
        inside, bare = self.mask(access.guard, 1), replace(access, guard=())
        zero = code.constant(0, Kind("i32") if is_nibble(buffer.element) else access.kind)
        # A buffer of unknown size may be empty, and have no first element to read instead.
        if self.branches_are_cheap or not isinstance(buffer.size, int):
            return code.either(inside, lambda: [self._element(bare)], lambda: [zero])[0]
        safe = code.op("arith.select", WORD, inside, access.address, 0)
        return code.apply("arith.select", inside, self._element(replace(bare, address=safe)), zero)

    def store(self, value: Register, access: Access) -> None:
        code = self.code
        value = code.op("arith.extui", access.kind, value) if value.kind.element == "i1" else value
        if access.step == 1 and access.lanes > 1:
            code.store(
                access.buffer, access.address, value, *([self.mask(access.mask, access.lanes)] if access.mask else ())
            )
            return
        for lane in range(access.lanes):
            element = code.extract(value, lane)
            with code.within(tuple((first + by * lane, size) for first, by, size in access.mask)):
                code.store(access.buffer, access.address + access.step * lane, element)

    def prefetch(self, buffer: Buffer, address: Expr) -> None:
        address = self.code.let("byte", "div", address, 2) if is_nibble(buffer.element) else address
        self.code.effect("prefetch", address, attribute=buffer)
