"""One view of every structured op, named or generic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Self

from iree_fusion_ext.ir.bindings import Operation, Value, linalg
from iree_fusion_ext.ir.expr import loops_in
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.nest_reader import OpaqueError, read_nest, reducing_in
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.tensors import View

_UNSTRUCTURED = ("yield", "index", "pack", "unpack", "softmax", "winograd")
_LINALG_OPS = sorted(
    {
        member.OPERATION_NAME
        for member in vars(linalg).values()
        if isinstance(member, type) and hasattr(member, "OPERATION_NAME")
    }
)
_NAMED_MAPS = [f"linalg.{name}" for name in ("fill", "copy", "transpose", "broadcast", "map", "elementwise")]


@dataclass(frozen=True)
class Structured(View):
    ROOTS: ClassVar[tuple[str, ...]] = tuple(
        n for n in _LINALG_OPS if not n.removeprefix("linalg.").startswith(_UNSTRUCTURED)
    )
    nest: Nest

    @classmethod
    def match(cls, op: Operation) -> Self | None:
        if op.name not in _ROOT_SET:
            return None
        try:
            nest = read_nest(op)
        except OpaqueError:
            return None
        return cls(op, nest) if nest.passes(cls.accepts) else None

    @classmethod
    def accepts(cls, nest: Nest) -> bool:
        return True


_ROOT_SET = frozenset(Structured.ROOTS)


def may_reduce(op: Operation) -> bool:
    """Of a structured op. Most do not, which this tells at a fraction of the cost of their nest."""
    if (name := op.name) == "linalg.generic":
        return any(reducing_in(op.attributes["iterator_types"]))
    return name not in _NAMED_MAPS


class Reducing(Structured):
    @classmethod
    def match(cls, op: Operation) -> Self | None:
        return super().match(op) if may_reduce(op) else None


class Elementwise(Structured):
    @classmethod
    def accepts(cls, nest: Nest) -> bool:
        return nest.is_elementwise


class Transpose(Structured):
    """A permutation of axes, however it is spelled."""

    ROOTS = ("linalg.transpose", "linalg.generic")

    @classmethod
    def match(cls, op: Operation) -> Self | None:
        # Asked of every operand of every op, so most are turned away before their nest is read.
        has_empty_body = op.name in cls.ROOTS and len(op.regions[0].blocks[0].operations) == 1
        return super().match(op) if has_empty_body else None

    @classmethod
    def accepts(cls, nest: Nest) -> bool:
        output, read = nest.outputs[0], nest.values[0]
        return (
            len(nest.outputs) == 1
            and isinstance(read, Read)
            and len(read.index) == len(output.index) == len(nest.loops)
            and set(read.index) == set(output.index) == set(nest.loops)
            and read.index != output.index
        )

    @property
    def source(self) -> Value:
        return self.nest.reads[0].source

    @property
    def moves_data(self) -> bool:
        """False when only axes of size one change places, which is a reshape."""
        before, after = (
            [loop for loop in loops_in(*access.index) if loop.size != 1]
            for access in (self.nest.reads[0], self.nest.outputs[0])
        )
        return before != after

    @property
    def permutation(self) -> list[int]:
        """For each axis of the result, its axis in the source."""
        return [self.nest.reads[0].index.index(loop) for loop in self.nest.outputs[0].index]
