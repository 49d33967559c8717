"""One thread's loads and stores, in global and in shared memory."""

from __future__ import annotations

from iree_fusion_ext.backends.arguments import Arguments, memref_type, stored_type
from iree_fusion_ext.backends.code import Code
from iree_fusion_ext.ir.bindings import Type
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.kernel.nibbles import is_nibble
from iree_fusion_ext.kernel.nodes import Buffer


class Memory(Arguments):
    def __init__(self, code: Code, workspace_size: int) -> None:
        super().__init__(code)
        self._workspace_size = workspace_size
        self._workspaces: dict[str, Buffer] = {}

    def type_of(self, buffer: Buffer) -> str:
        """Tensors can share a binding. Without this layout, IREE silently drops their offsets in it on CUDA."""
        bound = "strided<[1], offset: ?>, #hal.descriptor_type<storage_buffer>"
        return f"{memref_type(buffer)[:-1]}, {'#gpu.address_space<workgroup>' if buffer.is_scratch else bound}>"

    def workspace(self, element: Type) -> Buffer:
        """Shared memory for a moment. Whoever stores into it ends with a barrier after the last read."""
        return self._workspaces.setdefault(str(element), Buffer(element, self._workspace_size, is_scratch=True))

    def load(self, buffer: Buffer, address: Expr) -> str:
        code = self.code
        at = code.quotient(address, 2) if is_nibble(buffer.element) else address
        value = code.let(f"memref.load {self.at(buffer, at)} : {self.type_of(buffer)}")
        if is_nibble(buffer.element):
            shift = code.index(code.remainder(address, 2) * 4)
            shift = shift if code.word == "i32" else code.let(f"arith.index_cast {shift} : index to i32")
            return code.let(f"arith.shrui {code.let(f'arith.extui {value} : i8 to i32')}, {shift} : i32")
        return value if stored_type(buffer) == str(buffer.element) else code.let(f"arith.trunci {value} : i8 to i1")

    def store(self, value: str, buffer: Buffer, address: Expr) -> None:
        if stored_type(buffer) != str(buffer.element):
            value = self.code.let(f"arith.extui {value} : i1 to i8")
        self.code.do(f"memref.store {value}, {self.at(buffer, address)} : {self.type_of(buffer)}")
        self.changed(buffer)

    def barrier(self) -> None:
        self.code.do("gpu.barrier")
        for buffer in self.buffers:
            if buffer.is_scratch:
                self.changed(buffer)
