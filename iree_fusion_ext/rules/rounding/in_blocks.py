"""Products with weights in blocks round their data to bytes in the same blocks, where their file allows that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import arrange, build, build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import DATA_MAY_BE_ROUNDED, SumOfProducts, factors_of, without_casts
from iree_fusion_ext.ir.expr import Loop, static
from iree_fusion_ext.ir.scalars import Apply, Constant, Read, Scalar, apply, compare_floats, number
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import behind_reshapes, shape_of
from iree_fusion_ext.kernel.dots import MAX_BLOCK
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.quantized.operands import i32
from iree_fusion_ext.target.instructions import Dot, Narrow
from iree_fusion_ext.target.machine import Machine

_LARGEST = 127


@dataclass(frozen=True)
class _Weights:
    """`(integers - zero) * scale`, at a `place` in a `block`."""

    integers: Read
    zero: Scalar
    scale: Scalar
    block: Loop
    place: Loop
    is_signed: bool = False


@rule("round-products", on=SumOfProducts, stage="schedule")
def round_to_bytes(product: SumOfProducts) -> Plan | None:
    """x @ ((q - z) * s)  ->  the sum over blocks of (bytes(x) @ q - z * sum(bytes(x))) * (s * step(x))"""
    nest, machine, factors = product.nest, cost.current().machine, factors_of(product.nest)
    if not (factors and isinstance(machine, Machine) and cost.will_be_in_a_kernel(nest)):
        return None
    data, dequantized = sorted(factors, key=lambda read: constants.is_constant(read.source))
    depth = nest.reduction_loops
    if str(data.type) != "f32" or constants.is_constant(data.source) or list(data.index[-1:]) != list(depth):
        return None
    if (weights := _weights_in(arrange.behind_views(dequantized), depth[0])) is None:
        return None
    if (types := _types_for(weights.integers.type.width, machine.dots)) is None:
        return None
    return Plan(
        [product.op],
        lambda: _multiplied(product, data, _signed(weights) if types[1].is_signed else weights, types[0]),
        f"rounded the data of {product.op.name} to bytes, in blocks of {weights.place.size}",
    )


def _weights_in(read: Read, depth: Loop) -> _Weights | None:
    """They have an axis for the columns, one for the blocks, and one within those."""
    source = Elementwise.of(behind_reshapes(read.source))
    if source is None or len(source.op.results) != 1 or len(shape := shape_of(source.result)) != 3:
        return None
    if read.index[1:] != (depth,) or depth.size != shape[1] * shape[2] or static(shape[2]) > MAX_BLOCK:
        return None
    block, place = (Loop(size, reduction=True) for size in shape[1:])
    value = source.nest.element(0, (read.index[0], block, place))
    if not isinstance(value, Apply) or DATA_MAY_BE_ROUNDED not in dict(value.attributes):
        return None
    steps, scale = value.operands
    is_shifted = isinstance(steps, Apply) and steps.name == "arith.subf"
    widened, zero = steps.operands if is_shifted else (steps, number(0, steps.type))
    integers = without_casts(widened)
    is_in_order = isinstance(integers, Read) and integers.index[-1] is place and constants.is_literal(integers.source)
    return _Weights(integers, zero, scale, block, place) if isinstance(integers, Read) and is_in_order else None


def _types_for(bits: int, dots: Sequence[Dot]) -> tuple[Narrow, Narrow] | None:
    """Of the data, which needs a sign, and of the weights."""
    exact = (dot for dot in dots if not dot.saturates and dot.call.element == "i32")
    pairs = (pair for dot in exact for pair in ((dot.data, dot.weights), (dot.weights, dot.data)))
    return next(((data, weights) for data, weights in pairs if data.is_signed and weights.bits == bits), None)


def _signed(weights: _Weights) -> _Weights:
    """Flipping the top bit of a byte takes 128 from it."""
    integers, zero = weights.integers, weights.zero
    flipped = replace(
        integers, source=build.folded(lambda array: array ^ np.int8(-128), integers.type, integers.source)
    )
    if isinstance(zero, Constant):
        return replace(weights, integers=flipped, zero=number(zero.attribute.value - 128, zero.type), is_signed=True)
    return replace(weights, integers=flipped, zero=apply("arith.subf", zero, number(128, zero.type)), is_signed=True)


def _multiplied(product: SumOfProducts, data: Read, weights: _Weights, narrow: Narrow) -> list[Value]:
    """Each term has its share of the zero point's, so that the whole is one sum."""
    f32, blocks = data.type, (*data.index[:-1], weights.block)
    shape = (*shape_of(data.source)[:-1], weights.block.size, weights.place.size)
    peaks, bytes_ = _quantized(build.reshape(data.source, shape), narrow)
    integer = apply(
        "arith.muli",
        scalars.resized(Read(bytes_, (*blocks, weights.place)), i32(), is_signed=True),
        scalars.resized(weights.integers, i32(), weights.is_signed),
    )
    value: Scalar = Apply("arith.sitofp", (integer,), f32)
    if not scalars.is_zero(weights.zero):
        total = apply("arith.mulf", Apply("arith.sitofp", (Read(_sums(bytes_), blocks),), f32), weights.zero)
        value = apply("arith.subf", value, apply("arith.mulf", total, number(1 / static(weights.place.size), f32)))
    step = apply("arith.mulf", Read(peaks, blocks), number(1 / _LARGEST, f32))
    term = apply("arith.mulf", value, apply("arith.mulf", step, weights.scale))
    loops = (*product.nest.parallel_loops, weights.block, weights.place)
    return [build_linalg.added_to_init(product.output, build_linalg.summed(term, product.output.index, loops))]


def _loops_over_blocks(tensor: Value) -> tuple[tuple[Loop, ...], tuple[Loop, ...]]:
    """The loops over the blocks, and those with one that reduces a block."""
    *outer, last = shape_of(tensor)
    blocks = tuple(map(Loop, outer))
    return blocks, (*blocks, Loop(last, reduction=True))


def _quantized(data: Value, narrow: Narrow) -> tuple[Value, Value]:
    """The largest magnitude in each block, which stands for 127, and the integers."""
    f32, (blocks, index) = data.type.element_type, _loops_over_blocks(data)
    magnitude = apply("math.absf", Read(data, index))
    peaks = build_linalg.reduced("arith.maximumf", number(0, f32), magnitude, blocks, index).source

    def rounded(element: Read) -> Scalar:
        share = apply("arith.divf", element, Read(peaks, element.index[:-1]))
        steps = apply("math.roundeven", apply("arith.mulf", share, number(_LARGEST, f32)))
        # That is NaN in a block of zeros, and where the peak is not finite and so spoils the result by itself.
        defined = apply("arith.select", compare_floats("uno", share, share), number(0, f32), steps)
        return Apply("arith.trunci", (Apply("arith.fptosi", (defined,), i32()),), mlir.Type.parse(narrow.element))

    return peaks, build_linalg.mapped(data, rounded)


def _sums(integers: Value) -> Value:
    blocks, index = _loops_over_blocks(integers)
    return build_linalg.summed(scalars.resized(Read(integers, index), i32(), is_signed=True), blocks, index).source
