"""Vector loads and stores at any stride, under guards."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.kernels import nibbles
from iree_fusion_ext.kernels.code import Code
from iree_fusion_ext.kernels.kernel import Buffer

LaneGuard = Sequence[tuple[Expr, Expr, Expr]]
"""For each bound: the first lane's position, the step from lane to lane, and the size."""


def stored_type(buffer: Buffer) -> str:
    """IREE keeps a boolean in a byte, and two four-bit integers."""
    return "i8" if str(buffer.element) in ("i1", "i4") else str(buffer.element)


def memref_type(buffer: Buffer) -> str:
    return f"memref<{buffer.size if isinstance(buffer.size, int) else '?'}x{stored_type(buffer)}>"


class Memory:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.buffers: dict[Buffer, str] = {}
        self.scalars: dict[Value, str] = {}
        """Like the buffers, these become arguments of the function as they are first needed."""

    def scalar(self, value: Value) -> str:
        return self.scalars.setdefault(value, f"%scalar{len(self.scalars)}")

    def _name(self, buffer: Buffer) -> str:
        return self.buffers.setdefault(buffer, f"%buffer{len(self.buffers)}")

    def _at(self, buffer: Buffer, address: Expr | str) -> str:
        return f"{self._name(buffer)}[{address if isinstance(address, str) else self.code.index(address)}]"

    def spread(self, scalar: str, element: str, lanes: int) -> str:
        return self.code.let(f"vector.broadcast {scalar} : {element} to vector<{lanes}x{element}>")

    def positions(self, first: Expr, step: Expr, lanes: int, element: str) -> str:
        def spread(expr: Expr) -> str:
            index = self.code.index(expr)
            return self.spread(
                index if element == "index" else self.code.let(f"arith.index_cast {index} : index to {element}"),
                element,
                lanes,
            )

        if step == 0:
            return spread(first)
        kind = f"vector<{lanes}x{element}>"
        ramp = self.code.let(f"arith.constant dense<{list(range(lanes))}> : {kind}")
        return self.code.let(
            f"arith.addi {spread(first)}, {self.code.let(f'arith.muli {ramp}, {spread(step)} : {kind}')} : {kind}"
        )

    def mask(self, guard: LaneGuard, lanes: int) -> str:
        def each_lane(first: Expr, step: Expr) -> str:
            return self.positions(first, step, lanes, "i32")

        # A negative position is a huge unsigned one, so one comparison tests both ends.
        masks = [
            self.spread(self.code.compare("ult", first, size), "i1", lanes)
            if step == 0
            else self.code.let(f"arith.cmpi ult, {each_lane(first, step)}, {each_lane(size, 0)} : vector<{lanes}xi32>")
            for first, step, size in guard
        ]
        return self.code.all_of(masks, f"vector<{lanes}xi1>")

    def load(self, buffer: Buffer, address: Expr, step: Expr, lanes: int, guard: LaneGuard) -> str:
        element = stored_type(buffer)
        kind, memref = f"vector<{lanes}x{element}>", memref_type(buffer)
        if nibbles.is_nibble(buffer.element):
            return nibbles.load(self.code, self._name(buffer), memref, address, step, lanes)
        if step == 1 and not guard:
            value = self.code.let(f"vector.load {self._at(buffer, address)} : {memref}, {kind}")
        elif step == 1:
            zeros = self.spread(self._zero(element), element, lanes)
            operands = f"{self._at(buffer, address)}, {self.mask(guard, lanes)}, {zeros}"
            value = self.code.let(f"vector.maskedload {operands} : {memref}, vector<{lanes}xi1>, {kind} into {kind}")
        else:
            elements = [
                self._element(buffer, address + step * lane, [(first + lane * by, size) for first, by, size in guard])
                for lane in range(lanes if step != 0 or any(by != 0 for _, by, _ in guard) else 1)
            ]
            value = (
                self.spread(elements[0], element, lanes)
                if len(elements) == 1
                else self.code.let(f"vector.from_elements {', '.join(elements)} : {kind}")
            )
        return (
            value
            if element == str(buffer.element)
            else self.code.let(f"arith.trunci {value} : {kind} to vector<{lanes}xi1>")
        )

    def _zero(self, element: str) -> str:
        return self.code.let(f"arith.constant {'0' if element.startswith('i') else '0.0'} : {element}")

    def _element(self, buffer: Buffer, address: Expr, guard: Sequence[tuple[Expr, Expr]]) -> str:
        if not guard:
            return self.code.let(f"memref.load {self._at(buffer, address)} : {memref_type(buffer)}")
        inside = self.code.all_of([self.code.compare("ult", position, size) for position, size in guard])
        if not isinstance(buffer.size, int):
            return self._masked_element(buffer, address, inside)
        safe = self.code.let(f"arith.select {inside}, {self.code.index(address)}, {self.code.index(0)} : index")
        value = self.code.let(f"memref.load {self._at(buffer, safe)} : {memref_type(buffer)}")
        return self.code.let(
            f"arith.select {inside}, {value}, {self._zero(stored_type(buffer))} : {stored_type(buffer)}"
        )

    def _masked_element(self, buffer: Buffer, address: Expr, inside: str) -> str:
        """For a buffer that may be empty, and then has no first element to read instead."""
        element = stored_type(buffer)
        kind, zero = f"vector<1x{element}>", self.spread(self._zero(element), element, 1)
        operands = f"{self._at(buffer, address)}, {self.spread(inside, 'i1', 1)}, {zero}"
        one = self.code.let(f"vector.maskedload {operands} : {memref_type(buffer)}, vector<1xi1>, {kind} into {kind}")
        return self.code.let(f"vector.extract {one}[0] : {element} from {kind}")

    def store(self, value: str, buffer: Buffer, address: Expr, step: Expr, lanes: int) -> None:
        element = stored_type(buffer)
        kind, memref = f"vector<{lanes}x{element}>", memref_type(buffer)
        if element != str(buffer.element):
            value = self.code.let(f"arith.extui {value} : vector<{lanes}xi1> to {kind}")
        if step == 1:
            self.code.do(f"vector.store {value}, {self._at(buffer, address)} : {memref}, {kind}")
            return
        for lane in range(lanes):
            one = self.code.let(f"vector.extract {value}[{lane}] : {element} from {kind}")
            self.code.do(f"memref.store {one}, {self._at(buffer, address + step * lane)} : {memref}")

    def prefetch(self, buffer: Buffer, address: Expr) -> None:
        address = self.code.quotient(address, 2) if nibbles.is_nibble(buffer.element) else address
        self.code.do(f"memref.prefetch {self._at(buffer, address)}, read, locality<2>, data : {memref_type(buffer)}")
