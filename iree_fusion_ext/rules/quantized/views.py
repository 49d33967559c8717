"""Moves a dequantization below pads, reshapes and slices, so that those move bytes and not floats."""

from __future__ import annotations

from collections.abc import Callable

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import build, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import SumOfProducts
from iree_fusion_ext.ir.scalars import Apply, Outer, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Transpose
from iree_fusion_ext.ir.tensors import OneSource, Pad, Reshape, Slice, users_behind_reshapes
from iree_fusion_ext.rules.quantized.operands import Byte, Dequantized


class _Moving(OneSource):
    ROOTS = (*Reshape.ROOTS, *Slice.ROOTS)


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
            mlir.RankedTensorType.get(value.type.shape, source.type.element_type)
            for value in (view.source, view.result)
        )
        operands = [build.cast(source, before), *list(view.op.operands)[1:]]
        return build.create(view.op.name, operands, [after], **dict(scalars.attributes_of(view.op))).result

    return None if (operand := _for_a_product(view)) is None else _below(view, operand, moved)


def _for_a_product(view: OneSource) -> Dequantized | None:
    if graph.producer(view.source, *Elementwise.ROOTS) is None or not _feeds_a_product(view.result):
        return None
    if Elementwise.of(view.source) is None or constants.is_constant(view.source):
        return None
    return Dequantized.of(view.source)


def _feeds_a_product(value: Value) -> bool:
    return any(
        _feeds_a_product(user.results[0])
        if Transpose.match(user) or user.name in (*Pad.ROOTS, *Slice.ROOTS)
        else SumOfProducts.match(user) is not None
        for user in users_behind_reshapes(value)
    )


def _below(view: OneSource, operand: Dequantized, move: Callable[[Value], Value]) -> Plan:
    return Plan([view.op], lambda: operand.after(move), f"moved a dequantization below {view.op.name}")
