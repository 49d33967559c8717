"""Builds a quantized product as sums of bytes, arranged for a dot product, and an epilogue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from iree_fusion_ext.ir import arrange, build, build_linalg, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.expr import Expr, Loop, loops_in, permuted, static
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read, Scalar, apply, number
from iree_fusion_ext.rules.quantized.operands import Byte, Quantized, converted, i32
from iree_fusion_ext.rules.quantized.product import QuantizedProduct
from iree_fusion_ext.target.instructions import Dot


def multiplied(found: QuantizedProduct, data_is_signed: bool, along: Loop | None, dot: Dot | None) -> list[Value]:
    narrow = replace(found, data=_signed(found.data, data_is_signed), weights=_signed(found.weights, True))
    return [_epilogue(narrow, _sums(_in_words(narrow, along, dot) if along and dot else narrow))]


def _signed(operand: Quantized, is_signed: bool) -> Quantized:
    """Flipping the top bit moves a byte by 128 into the range of the other sign, and its zero point follows."""
    if operand.is_signed == is_signed:
        return operand
    source = operand.read.source
    if (flipped := build.folded(lambda array: array ^ np.int8(-128), operand.read.type, source)) is None:
        flipped = build_linalg.mapped(source, lambda byte: apply("arith.xori", byte, number(-128, byte.type)))
    zero = replace(operand.zero, offset=operand.zero.offset + (-128 if is_signed else 128))
    return replace(operand, read=Read(flipped, operand.read.index), is_signed=is_signed, zero=zero)


def _in_words(found: QuantizedProduct, along: Loop, dot: Dot) -> QuantizedProduct:
    """Both operands have `along` last, and it is a whole number of words. The weights that this adds are zero."""
    extra = -static(along.size) % dot.depth
    longer = Loop(along.size + extra, reduction=True)

    def padded(source: Value, index: Sequence[Expr]) -> Read:
        low = [0] * len(index)
        high = [*low[1:], extra]
        folded = extra and build.folded(lambda array: np.pad(array, [*zip(low, high, strict=True)]), data.type, source)
        return Read(folded or build.pad(source, low, high, number(0, data.type)), (*index[:-1], longer))

    data, weights = found.data.read, found.weights.read
    order = sorted(range(len(data.index)), key=lambda axis: data.index[axis] is along)
    loops = sorted(loops_in(*weights.index), key=lambda loop: (loop.reduction, loop is along))
    arranged = replace(found.data, read=padded(build_linalg.transpose(data.source, order), permuted(data.index, order)))
    return QuantizedProduct(
        replace(found.nest, loops=(*(loop for loop in found.nest.loops if loop is not along), longer)),
        arranged if dot.data.bits == 8 else _stored_in(dot.data.bits, arranged),
        replace(found.weights, read=padded(arrange.broadcast_to(weights, loops), loops)),
    )


def _stored_in(bits: int, data: Quantized) -> Quantized:
    element = mlir.IntegerType.get_signless(bits)
    wide = build_linalg.mapped(data.read.source, lambda byte: scalars.resized(byte, element, data.is_signed))
    return replace(data, read=Read(wide, data.read.index), is_signed=True)


def _sums(found: QuantizedProduct) -> Read:
    term = apply(
        "arith.muli", *(Byte(operand.read, operand.is_signed).widened() for operand in (found.data, found.weights))
    )
    return build_linalg.summed(term, found.nest.outputs[0].index, found.nest.loops)


def _total(operand: Quantized, nest: Nest) -> Read:
    """The sum of an operand's bytes, for each row or each column of the result."""
    read = operand.read
    kept = tuple(loop for loop in loops_in(*read.index) if not loop.reduction)
    axes = tuple(axis for axis, position in enumerate(read.index) if position not in kept)

    def sums(array: np.ndarray) -> np.ndarray:
        return np.asarray((array if operand.is_signed else array.view(np.uint8)).sum(axes, dtype=np.int32))

    if arrange.reads_whole_axes(read) and (folded := build.folded(sums, i32(), read.source)) is not None:
        return Read(folded, kept)
    return build_linalg.summed(Byte(read, operand.is_signed).widened(), kept, (*kept, *nest.reduction_loops))


def _epilogue(found: QuantizedProduct, sums: Read) -> Value:
    """The sum of (a - y)(w - z) is that of aw, less y times that of w, less z times that of a - y."""
    data, weights, output = found.data, found.weights, found.nest.outputs[0]
    terms: list[Scalar] = [sums]
    if not data.zero.is_zero:
        terms.append(apply("arith.muli", data.zero.widened(), _total(weights, found.nest)))
    if not weights.zero.is_zero:
        zeros = apply("arith.muli", data.zero.widened(), number(static(found.depth), i32()))
        terms.append(apply("arith.muli", weights.zero.widened(), apply("arith.subi", _total(data, found.nest), zeros)))
    element = output.value.type
    value = converted(reduce(partial(apply, "arith.subi"), terms), element, [data.scale, weights.scale])
    return found.result(value)
