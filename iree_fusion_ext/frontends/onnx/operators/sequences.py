"""Sequences and optionals inside a model. They exist only while it is read, so lengths and positions must be known."""

from __future__ import annotations

from typing import Any

from iree_fusion_ext.frontends.onnx.operands import integers, shape_in, static
from iree_fusion_ext.frontends.onnx.operators.control import Subgraph, tensors_of
from iree_fusion_ext.frontends.onnx.registry import Operand, Results, keeps_types
from iree_fusion_ext.frontends.tensors import views
from iree_fusion_ext.frontends.tensors.dtypes import BOOL
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.tensor import Tensor, listed


def _position(position: Tensor, length: int, last: int) -> int:
    [at] = integers(position, "position")
    ensure(-length <= at <= last, "its position is outside the sequence")
    return at + length if at < 0 else at


@keeps_types("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@keeps_types("SequenceConstruct")
def construct(*items: Tensor) -> list[Tensor]:
    return list(items)


@keeps_types("SequenceLength")
def length_of(items: list[Tensor]) -> Tensor:
    return listed(len(items))


@keeps_types("SequenceAt")
def item_at(items: list[Tensor], position: Tensor) -> Tensor:
    return items[_position(position, len(items), len(items) - 1)]


@keeps_types("SequenceInsert")
def insert(items: list[Tensor], item: Tensor, position: Tensor | None = None) -> list[Tensor]:
    at = _position(position, len(items), len(items)) if position else len(items)
    return [*items[:at], item, *items[at:]]


@keeps_types("SequenceErase")
def erase(items: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    return list(views.replaced(items, _position(position or listed(-1), len(items), len(items) - 1)))


@keeps_types("SequenceMap")
def map_over(items: list[Tensor], *others: Operand, body: Subgraph) -> Results:
    calls = ([x[number] if isinstance(x, list) else x for x in (items, *others)] for number in range(len(items)))
    return tuple(map(list, zip(*(tensors_of(body(*operands)) for operands in calls), strict=True)))


@keeps_types("ConcatFromSequence")
def concat(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return views.stack(items, axis) if new_axis else views.concat(items, axis)


@keeps_types("SplitToSequence")
def split(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is not None and split.rank:
        return views.split(x, axis, shape_in(split, "split"))
    [part], length = integers(split, "split", [1]), static(x.shape[views.axis_in(axis, x.rank)], "number of parts")
    parts = views.split(x, axis, [min(part, length - start) for start in range(0, length, part)])
    return parts if keepdims or split else [views.squeeze(item, [axis]) for item in parts]


@keeps_types("Optional")
def optional(x: Operand = None, *, type: Any = None) -> Operand:
    return x


@keeps_types("OptionalHasElement")
def has_element(x: Operand = None) -> Tensor:
    return listed(x is not None, BOOL)


@keeps_types("OptionalGetElement")
def element_of(x: Operand = None) -> Operand:
    ensure(x is not None, "its optional is empty")
    return x
