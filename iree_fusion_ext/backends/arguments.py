"""The buffers and scalars of a kernel's function. They become its arguments as they are first needed."""

from __future__ import annotations

from collections.abc import Hashable

from iree_fusion_ext.backends.code import Code
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.kernel.nodes import Buffer


def stored_type(buffer: Buffer) -> str:
    """IREE keeps a boolean in a byte, and two four-bit integers."""
    return "i8" if (name := spelled(buffer.element)) in ("i1", "i4") else name


def memref_type(buffer: Buffer) -> str:
    return f"memref<{buffer.size if isinstance(buffer.size, int) else '?'}x{stored_type(buffer)}>"


class Arguments:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.buffers: dict[Buffer, str] = {}
        self.scalars: dict[Value, str] = {}
        self._by_tensor: dict[Hashable, Buffer] = {}

    def scalar(self, value: Value) -> str:
        return self.scalars.setdefault(value, f"%scalar{len(self.scalars)}")

    def own(self, buffer: Buffer) -> Buffer:
        """The variants of a schedule each have a buffer for a tensor, and share its binding."""
        buffer = self._by_tensor.setdefault((buffer.value or buffer, buffer.element), buffer)
        self.buffers.setdefault(buffer, f"%buffer{len(self.buffers)}")
        return buffer

    def type_of(self, buffer: Buffer) -> str:
        return memref_type(buffer)

    def at(self, buffer: Buffer, address: Expr | str) -> str:
        position = address if isinstance(address, str) else self.code.as_index(address)
        return f"{self.buffers[self.own(buffer)]}[{position}]"

    def changed(self, buffer: Buffer) -> None:
        self.code.forget_loads(self.buffers[self.own(buffer)])
