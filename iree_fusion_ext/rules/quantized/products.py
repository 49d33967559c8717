"""A product of quantized operands sums bytes. Its zero points and scales are applied to the sums afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import arrange, build, build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import split_step
from iree_fusion_ext.ir.expr import Expr, Loop, loops_in, permuted, product, static
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Read, Scalar, apply, number
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel.words import BYTES
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.quantized.operands import Byte, Quantized, converted, i32, quantized
from iree_fusion_ext.target.machine import Machine


@dataclass(frozen=True)
class _Product:
    nest: Nest
    data: Quantized
    weights: Quantized

    @property
    def depth(self) -> Expr:
        return product(loop.size for loop in self.nest.reduction_loops)


@rule("narrow-products", on=Structured)
def multiply_the_bytes(op: Structured, *, products: bool = True) -> Plan | None:
    """((a - z) * s) @ (w * t)  ->  (a @ w - z * column_sums(w)) * (s * t), where a and w are bytes

    With `products = false` this is left out, and the rule only prepares for it.
    """
    if not products or (found := _product_of(op.nest)) is None:
        return None
    element, costs = op.result.type.element_type, cost.current()
    dot = costs.machine.dot if isinstance(costs.machine, Machine) and costs.has_kernels else None
    along = _loop_for_words(found) if dot else None
    data_is_signed = found.data.is_signed if costs.is_gpu else along is None or dot == "sdot"
    if _is_done(op, found, data_is_signed, along):
        return None
    require(isinstance(found.depth, int), "may-overflow", "the sums are of unknown length")
    require(
        str(element) == "i32" or static(found.depth) * found.data.magnitude * found.weights.magnitude < 2**31,
        "may-overflow",
        "the sums may not fit in 32 bits",
    )
    is_float = str(element) == "f32"
    has_floats_kernel = is_float and cost.will_be_in_a_kernel(op.nest)
    prefer(along or not has_floats_kernel, "no-dot-product", "no dot product of bytes fits it, so f32 is as fast")

    def build_both() -> list[Value]:
        narrow = replace(found, data=_signed(found.data, data_is_signed), weights=_signed(found.weights, True))
        return build_linalg.generic(_epilogue(narrow, _sums(narrow if along is None else _in_words(narrow, along))))

    return Plan([op.op], build_both, f"made {op.op.name} multiply bytes")


def _product_of(nest: Nest) -> _Product | None:
    step = split_step(nest.values[0]) if len(nest.outputs) == 1 and nest.reduction_loops else None
    if step is None or str(nest.values[0].type) not in ("i32", "i64", "f32"):
        return None
    combiner, term = step
    if not isinstance(term, Apply) or (combiner, term.name) not in (
        ("arith.addf", "arith.mulf"),
        ("arith.addi", "arith.muli"),
    ):
        return None
    if (data := quantized(term.arguments[0], nest.reduction_loops)) is None:
        return None
    if (weights := quantized(term.arguments[1], nest.reduction_loops)) is None:
        return None
    if not arrange.reads_whole_axes(weights.read) or (
        constants.is_constant(data.read.source) and arrange.reads_whole_axes(data.read)
    ):
        data, weights = weights, data
    own, shared = (set(loops_in(*each.read.index)) for each in (weights, data))
    summed = {loop for loop in nest.reduction_loops if loop.size != 1}
    is_product = arrange.reads_whole_axes(weights.read) and own != shared and summed and summed <= own & shared
    return _Product(nest, data, weights) if is_product else None


def _loop_for_words(found: _Product) -> Loop | None:
    """A summed loop that is a whole axis of the data: the last, or else the longest."""
    index = found.data.read.index
    axes = [each for each in index if isinstance(each, Loop) and each.reduction and isinstance(each.size, int)]
    has_columns = any(loop not in loops_in(*index) for loop in loops_in(*found.weights.read.index))
    return max(axes, key=lambda loop: (loop is index[-1], loop.size), default=None) if has_columns else None


def _is_done(op: Structured, found: _Product, data_is_signed: bool, along: Loop | None) -> bool:
    operands = (found.data, found.weights)
    is_bare = all(each.read in op.nest.reads and each.zero.is_zero and each.scale is None for each in operands)
    is_in_words = along is None or (
        all(each.read.index[-1] is along for each in operands) and static(along.size) % BYTES == 0
    )
    has_signs = (found.data.is_signed, found.weights.is_signed) == (data_is_signed, True)
    return is_bare and is_in_words and has_signs and str(op.result.type.element_type) == "i32"


def _signed(operand: Quantized, is_signed: bool) -> Quantized:
    """Flipping the top bit moves a byte by 128 into the range of the other sign, and its zero point follows."""
    if operand.is_signed == is_signed:
        return operand
    source = operand.read.source
    if (array := constants.array_of(source)) is not None:
        flipped = build.from_array(array ^ np.int8(-128), operand.read.type)
    else:
        top = number(-128, operand.read.type)
        nest = Nest.elementwise(shape_of(source), lambda index: apply("arith.xori", Read(source, index), top))
        [flipped] = build_linalg.generic(nest)
    zero = replace(operand.zero, offset=operand.zero.offset + (-128 if is_signed else 128))
    return replace(operand, read=Read(flipped, operand.read.index), is_signed=is_signed, zero=zero)


def _in_words(found: _Product, along: Loop) -> _Product:
    """Both operands have `along` last, and it is a whole number of words. The weights that this adds are zero."""
    extra = -static(along.size) % BYTES
    longer = Loop(along.size + extra, reduction=True)

    def padded(source: Value, index: Sequence[Expr]) -> Read:
        low = [0] * len(index)
        if extra and (array := constants.array_of(source)) is not None:
            source = build.from_array(np.pad(array, [*zip(low, [*low[1:], extra], strict=True)]), data.type)
        else:
            source = build.pad(source, low, [*low[1:], extra], number(0, data.type))
        return Read(source, (*index[:-1], longer))

    data, weights = found.data.read, found.weights.read
    order = sorted(range(len(data.index)), key=lambda axis: data.index[axis] is along)
    loops = sorted(loops_in(*weights.index), key=lambda loop: (loop.reduction, loop is along))
    return _Product(
        replace(found.nest, loops=(*(loop for loop in found.nest.loops if loop is not along), longer)),
        replace(found.data, read=padded(build_linalg.transpose(data.source, order), permuted(data.index, order))),
        replace(found.weights, read=padded(arrange.broadcast_to(weights, loops), loops)),
    )


def _sums(found: _Product) -> Read:
    term = apply("arith.muli", *(Byte(each.read, each.is_signed).widened() for each in (found.data, found.weights)))
    return _summed(term, found.nest.outputs[0].index, found.nest.loops)


def _summed(term: Scalar, index: Sequence[Expr], loops: Sequence[Loop]) -> Read:
    output = Output(apply("arith.addi", Accumulator(0, i32()), term), tuple(index))
    output = replace(output, init=build.fill(output.shape, number(0, i32())))
    return Read(build_linalg.generic(Nest(tuple(loops), (output,)))[0], tuple(index))


def _total(operand: Quantized, nest: Nest) -> Read:
    """The sum of an operand's bytes, for each row or each column of the result."""
    read = operand.read
    kept = tuple(loop for loop in loops_in(*read.index) if not loop.reduction)
    if (array := constants.array_of(read.source)) is not None and arrange.reads_whole_axes(read):
        summed = tuple(axis for axis, each in enumerate(read.index) if each not in kept)
        sums = (array if operand.is_signed else array.view(np.uint8)).sum(summed, dtype=np.int32)
        return Read(build.from_array(sums, i32()), kept)
    return _summed(Byte(read, operand.is_signed).widened(), kept, (*kept, *nest.reduction_loops))


def _epilogue(found: _Product, sums: Read) -> Nest:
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
    assert output.init is not None
    if not scalars.is_zero(constants.splat_of(output.init)):
        value = apply("arith.addf" if str(element) == "f32" else "arith.addi", value, Read(output.init, output.index))
    loops = tuple(found.nest.parallel_loops)
    units = dict.fromkeys(found.nest.reduction_loops, 0)
    return Nest(loops, (Output(scalars.evaluated_at(value, units), output.index),))
