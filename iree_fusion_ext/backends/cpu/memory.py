"""Vector loads and stores at any stride, under guards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from iree_fusion_ext.backends.arguments import Arguments, memref_type, stored_type
from iree_fusion_ext.backends.cpu import nibbles
from iree_fusion_ext.backends.cpu.code import Code
from iree_fusion_ext.ir.expr import Expr, is_usually_one
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.kernel.nibbles import is_nibble
from iree_fusion_ext.kernel.nodes import Buffer

LaneGuard = Sequence[tuple[Expr, Expr, Expr]]
"""For each bound: the first lane's position, the step from lane to lane, and the size."""


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    address: Expr
    step: Expr
    """From lane to lane."""
    lanes: int
    guard: LaneGuard = ()
    active: Expr | None = None
    offsets: Sequence[Expr] = ()
    """Added to each lane's address, in a gather."""

    @property
    def mask(self) -> LaneGuard:
        return self.guard if self.active is None else [*self.guard, (0, 1, self.active)]


class Memory(Arguments):
    code: Code

    def positions(self, first: Expr, step: Expr, lanes: int, element: str) -> str:
        code = self.code

        def broadcast(expr: Expr) -> str:
            index = code.index(expr)
            typed = index if element == "index" else code.let(f"arith.index_cast {index} : index to {element}")
            return code.broadcast(typed, element, lanes)

        if step == 0:
            return broadcast(first)
        kind = f"vector<{lanes}x{element}>"
        ramp = code.let(f"arith.constant dense<{list(range(lanes))}> : {kind}")
        return code.let(
            f"arith.addi {broadcast(first)}, {code.let(f'arith.muli {ramp}, {broadcast(step)} : {kind}')} : {kind}"
        )

    def mask(self, guard: LaneGuard, lanes: int) -> str:
        def each_lane(first: Expr, step: Expr) -> str:
            return self.positions(first, step, lanes, "i32")

        # A negative position is a huge unsigned one, so one comparison tests both ends.
        masks = [
            self.code.broadcast(self.code.compare("ult", first, size), "i1", lanes)
            if step == 0
            else self.code.let(f"arith.cmpi ult, {each_lane(first, step)}, {each_lane(size, 0)} : vector<{lanes}xi32>")
            for first, step, size in guard
        ]
        return self.code.all_of(masks, f"vector<{lanes}xi1>")

    def _lane(self, access: Access, lane: int) -> Expr:
        """Lanes past the end repeat the last one."""
        return lane if access.active is None or not lane else self.code.binary("minsi", lane, access.active - 1)

    def load(self, access: Access) -> str:
        buffer, lanes, code = access.buffer, access.lanes, self.code
        element = stored_type(buffer)
        kind = f"vector<{lanes}x{element}>"
        is_whole = access.step == 1 and not access.offsets
        if is_nibble(buffer.element):
            name = self.buffers[self.own(buffer)]
            if buffer.is_interleaved:
                return nibbles.load_interleaved(code, name, memref_type(buffer), access.address)
            if is_whole and access.active is None and nibbles.is_aligned(access.address, lanes):
                return nibbles.load_vector(code, name, memref_type(buffer), access.address, lanes)
            return nibbles.load_each(code, name, memref_type(buffer), [self._address(access, n) for n in range(lanes)])
        if is_whole:
            value = self._contiguous(buffer, access.address, lanes, access.mask)
        elif access.step == 0 and not access.offsets and not any(by != 0 for _, by, _ in access.guard):
            value = code.broadcast(self._element(access, 0), element, lanes)
        elif is_usually_one(access.step) and not access.offsets:
            value = code.either(
                code.compare("eq", access.step, 1),
                kind,
                lambda: self._contiguous(buffer, access.address, lanes, access.mask),
                lambda: self._lane_by_lane(access),
            )
        else:
            value = self._lane_by_lane(access)
        return (
            value
            if element == spelled(buffer.element)
            else code.let(f"arith.trunci {value} : {kind} to vector<{lanes}xi1>")
        )

    def _lane_by_lane(self, access: Access) -> str:
        elements = ", ".join(self._element(access, lane) for lane in range(access.lanes))
        return self.code.let(f"vector.from_elements {elements} : vector<{access.lanes}x{stored_type(access.buffer)}>")

    def _contiguous(self, buffer: Buffer, address: Expr, lanes: int, mask: LaneGuard) -> str:
        element = stored_type(buffer)
        kind, memref = f"vector<{lanes}x{element}>", memref_type(buffer)
        if not mask:
            return self.code.let(f"vector.load {self.at(buffer, address)} : {memref}, {kind}")
        zeros = self.code.broadcast(self.code.zero(element), element, lanes)
        operands = f"{self.at(buffer, address)}, {self.mask(mask, lanes)}, {zeros}"
        return self.code.let(f"vector.maskedload {operands} : {memref}, vector<{lanes}xi1>, {kind} into {kind}")

    def _address(self, access: Access, lane: int) -> Expr:
        return access.address + access.step * self._lane(access, lane) + (access.offsets[lane] if access.offsets else 0)

    def _element(self, access: Access, lane: int) -> str:
        code, buffer, address = self.code, access.buffer, self._address(access, lane)
        element = stored_type(buffer)
        guard = [(first + by * self._lane(access, lane), 0, size) for first, by, size in access.guard]
        if not guard:
            return code.let(f"memref.load {self.at(buffer, address)} : {memref_type(buffer)}")
        if not isinstance(buffer.size, int):  # It may be empty, and have no first element to read instead.
            one = self._contiguous(buffer, address, 1, guard)
            return code.let(f"vector.extract {one}[0] : {element} from vector<1x{element}>")
        inside = code.all_of([code.compare("ult", position, size) for position, _, size in guard])
        safe = code.let(f"arith.select {inside}, {code.index(address)}, {code.index(0)} : index")
        value = code.let(f"memref.load {self.at(buffer, safe)} : {memref_type(buffer)}")
        return code.let(f"arith.select {inside}, {value}, {self.code.zero(element)} : {element}")

    def _shuffled(self, buffer: Buffer, a: str, b: str, width: int, order: Iterable[int]) -> str:
        kind = f"vector<{width}x{stored_type(buffer)}>"
        return self.code.let(f"vector.shuffle {a}, {b} {list(order)} : {kind}, {kind}")

    def load_transposed(self, access: Access, count: int, guard_steps: Sequence[Expr]) -> list[str]:
        """The vectors at `count` consecutive addresses. That is a power of two, as the lanes are, and no more.

        `guard_steps` say how far each position of the guard moves from one address to the next.
        """
        lanes, shuffled = access.lanes, partial(self._shuffled, access.buffer)

        def column(lane: int) -> str:
            bounds = zip(access.guard, guard_steps, strict=False)
            guard = [(first + by * self._lane(access, lane), step, size) for (first, by, size), step in bounds]
            return self._contiguous(access.buffer, self._address(access, lane), count, guard)

        parts, width = list(map(column, range(lanes))), count
        while width < lanes:
            parts = [shuffled(a, b, width, range(2 * width)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            width *= 2
        # Each round sorts the elements by one more bit of their column.
        for _ in range(count.bit_length() - 1):
            pairs = list(zip(parts[::2], parts[1::2], strict=True))
            parts = [shuffled(a, b, lanes, range(odd, 2 * lanes, 2)) for odd in (0, 1) for a, b in pairs]
        return parts

    def store_transposed(self, values: Sequence[str], access: Access) -> None:
        """The reverse of `load_transposed`, where no lane is masked."""
        count, lanes, shuffled = len(values), access.lanes, partial(self._shuffled, access.buffer)
        interleaved = [lane + side for lane in range(lanes) for side in (0, lanes)]
        for _ in range(count.bit_length() - 1):
            pairs = zip(values[: count // 2], values[count // 2 :], strict=True)
            values = [shuffled(a, b, lanes, interleaved[half:][:lanes]) for a, b in pairs for half in (0, lanes)]
        for lane in range(lanes):
            part, first = divmod(lane * count, lanes)
            column = shuffled(values[part], values[part], lanes, range(first, first + count))
            self.store(column, Access(access.buffer, self._address(access, lane), 1, count))

    def store(self, value: str, access: Access) -> None:
        code, buffer, lanes = self.code, access.buffer, access.lanes
        element = stored_type(buffer)
        kind, memref = f"vector<{lanes}x{element}>", memref_type(buffer)
        if element != spelled(buffer.element):
            value = code.let(f"arith.extui {value} : vector<{lanes}xi1> to {kind}")
        if access.step == 1 and access.mask:
            operands = f"{self.at(buffer, access.address)}, {self.mask(access.mask, lanes)}, {value}"
            code.do(f"vector.maskedstore {operands} : {memref}, vector<{lanes}xi1>, {kind}")
        elif access.step == 1:
            code.do(f"vector.store {value}, {self.at(buffer, access.address)} : {memref}, {kind}")
        else:
            for lane in range(lanes):
                tests = [code.compare("ult", first + by * lane, size) for first, by, size in access.mask]
                one = code.let(f"vector.extract {value}[{lane}] : {element} from {kind}")
                store = f"memref.store {one}, {self.at(buffer, access.address + access.step * lane)} : {memref}"
                code.do(f"scf.if {code.all_of(tests)} {{ {store} }}" if tests else store)

    def prefetch(self, buffer: Buffer, address: Expr) -> None:
        address = self.code.quotient(address, 2) if is_nibble(buffer.element) else address
        self.code.do(f"memref.prefetch {self.at(buffer, address)}, read, locality<2>, data : {memref_type(buffer)}")
