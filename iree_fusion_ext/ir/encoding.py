"""Views of `iree_encoding` ops and of dispatch regions. The encoding attribute has no Python class, so it is text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.bindings import Attribute, Block, Operation, Type, Value, mlir
from iree_fusion_ext.ir.expr import Index, Loop, loops_in
from iree_fusion_ext.ir.maps import read_map, write_map
from iree_fusion_ext.ir.scalars import attributes_of
from iree_fusion_ext.ir.tensors import OneSource, View

_MAP = r"affine_map<[^>]*->[^>]*>"
_ENTRY = rf"{_MAP}|\[(?:{_MAP}(?:, )?)+\]"


class _AnyTypes(View):
    @classmethod
    def match(cls, op: Operation) -> Self | None:
        return cls(op) if op.name in cls.ROOTS else None


class DispatchRegion(_AnyTypes):
    ROOTS = ("flow.dispatch.region",)

    @classmethod
    def around(cls, op: Operation) -> Self | None:
        return cls.match(op.parent)

    @property
    def block(self) -> Block:
        return self.op.regions[0].blocks[0]

    @property
    def terminator(self) -> Operation:
        return list(self.block.operations)[-1].operation


class SetEncoding(_AnyTypes, OneSource):
    ROOTS = ("iree_encoding.set_encoding",)

    @property
    def dims(self) -> list[Value]:
        """The run-time sizes of the contraction."""
        return list(self.op.operands)[1:]


class UnsetEncoding(_AnyTypes, OneSource):
    ROOTS = ("iree_encoding.unset_encoding",)

    @property
    def dims(self) -> list[Value]:
        """The run-time sizes of the contraction."""
        result_sizes = sum(size < 0 for size in self.result.type.shape)
        return list(self.op.operands)[1 + result_sizes :]

    def build_like(self, encoded: Value) -> Value:
        """The same op on another tensor of this shape."""
        plain = mlir.RankedTensorType.get(encoded.type.shape, encoded.type.element_type)
        operands = [encoded, *list(self.op.operands)[1:]]
        return build.create(self.op.name, operands, [plain], **dict(attributes_of(self.op))).result


@dataclass(frozen=True)
class MatmulEncoding:
    """The layout of one operand of a contraction."""

    text: str
    entry: re.Match[str]
    """This operand's indexing map, or its list of maps that compose to one."""
    result_map: str

    @staticmethod
    def of(tensor: Type) -> MatmulEncoding | None:
        text = str(tensor.encoding)
        operand = re.match(r"#iree_encoding\.encoding<operand_index = (\d+).*user_indexing_maps = \[", text)
        entries = [] if operand is None else list(re.compile(_ENTRY).finditer(text, operand.end()))
        if operand is None or len(entries) != 3:
            return None
        return MatmulEncoding(text, entries[int(operand[1])], re.findall(_MAP, entries[2][0])[0])

    @property
    def summed_axes(self) -> list[int]:
        """The axes of the tensor that the contraction sums over."""
        result = mlir.Attribute.parse(self.result_map).value
        loops = [Loop(0) for _ in range(result.n_dims)]
        index: Index = tuple(loops)
        for text in re.findall(_MAP, self.entry[0]):
            index = read_map(mlir.Attribute.parse(text).value, index)  # type: ignore[arg-type]
        return [axis for axis, expr in enumerate(index) if not set(loops_in(expr)) <= set(read_map(result, loops))]

    def through(self, index: Index, loops: Sequence[Loop]) -> Attribute:
        """The encoding of a tensor that is read at `index` to make the element at `loops` of this one."""
        maps = ", ".join([*re.findall(_MAP, self.entry[0]), str(write_map(index, loops))])
        return mlir.Attribute.parse(f"{self.text[: self.entry.start()]}[{maps}]{self.text[self.entry.end() :]}")


def set_encoding(value: Value, encoding: Attribute, dims: Sequence[Value]) -> Value:
    encoded = mlir.RankedTensorType.get(value.type.shape, value.type.element_type, encoding)
    return build.create("iree_encoding.set_encoding", [value, *dims], [encoded]).result
