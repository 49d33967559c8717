"""A dequantization moves below the ops that only move its elements, which then move bytes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import arrange, build, build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import SumOfProducts
from iree_fusion_ext.ir.expr import Index, Loop
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Outer, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Transpose
from iree_fusion_ext.ir.tensors import OneSource, Pad, Reshape, Slice, shape_of, users_behind_reshapes
from iree_fusion_ext.rules.quantized.operands import Byte, Quantized, quantized


class _Moving(OneSource):
    ROOTS = (*Reshape.ROOTS, *Slice.ROOTS)


@dataclass(frozen=True)
class _Operand:
    """A dequantized tensor with one scale and one zero point."""

    found: Quantized
    loops: tuple[Loop, ...]


@rule("narrow-products", on=Pad)
def pad_the_bytes(pad: Pad) -> Plan | None:
    """pad(dequantize(q), 0)  ->  dequantize(pad(q, zero))"""
    if (operand := _for_a_product(pad)) is None or not scalars.is_zero(scalars.from_outside(pad.fill)):
        return None
    zero, byte = operand.found.zero, Byte(operand.found.read, operand.found.is_signed)
    if not byte.range[0] <= zero.range[0] <= zero.range[1] <= byte.range[1] or isinstance(zero.value, Apply):
        return None

    def filler() -> Scalar:
        if isinstance(zero.value, Read):
            return Outer(build.create("tensor.extract", [zero.value.source], [zero.value.type]).result)
        return zero.value or scalars.number((zero.offset + 128) % 256 - 128, operand.found.read.type)

    return _below(pad, operand, lambda source: build.pad(source, pad.low, pad.high, filler()))


@rule("narrow-products", on=_Moving)
def move_the_bytes(view: _Moving) -> Plan | None:
    """reshape(dequantize(q))  ->  dequantize(reshape(q)), and likewise for a slice"""

    def moved(source: Value) -> Value:
        before, after = (
            mlir.RankedTensorType.get(each.type.shape, source.type.element_type) for each in (view.source, view.result)
        )
        operands = [build.cast(source, before), *list(view.op.operands)[1:]]
        return build.create(view.op.name, operands, [after], **dict(scalars.attributes_of(view.op))).result

    return None if (operand := _for_a_product(view)) is None else _below(view, operand, moved)


def _for_a_product(view: OneSource) -> _Operand | None:
    if Elementwise.of(view.source) is None or constants.is_constant(view.source):
        return None
    loops = tuple(Loop(size) for size in shape_of(view.source))
    found = quantized(Read(view.source, loops), loops)
    if found is None or not arrange.reads_whole_axes(found.read) or not _feeds_a_product(view.result):
        return None
    return _Operand(found, loops) if found.is_per_tensor else None


def _feeds_a_product(value: Value) -> bool:
    return any(
        _feeds_a_product(user.results[0])
        if Transpose.match(user) or user.name in (*Pad.ROOTS, *Slice.ROOTS)
        else SumOfProducts.match(user) is not None
        for user in users_behind_reshapes(value)
    )


def _below(view: OneSource, operand: _Operand, move: Callable[[Value], Value]) -> Plan:
    found, element = operand.found, view.result.type.element_type

    def build_both() -> list[Value]:
        moved = move(arrange.broadcast_to(found.read, operand.loops))

        def dequantized(index: Index) -> Scalar:
            return replace(found, read=Read(moved, index)).value(element)

        return build_linalg.generic(Nest.elementwise(shape_of(moved), dequantized))

    return Plan([view.op], build_both, f"moved a dequantization below {view.op.name}")
