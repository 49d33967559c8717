"""Casts between tensors of f64 and f32 on a GPU without f64, which IREE cannot compile, done on pairs of i32.

A demoted model needs them at its boundary. Subnormal numbers of f32 become zero, as such a device may make them.
"""

from __future__ import annotations

import re

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, scalars
from iree_fusion_ext.ir.bindings import Module, Type, Value, mlir
from iree_fusion_ext.ir.build_linalg import generic
from iree_fusion_ext.ir.expr import Expr, Index
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Position, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.workarounds.doubles.values import EXPONENT_BIAS, Truth, Word, word_where
from iree_fusion_ext.workarounds.scalar_ops import replace_results

_SIGN = 1 << 31
# In the high word of a double: a step of the exponent, the difference between the two biases, and infinity.
_EXPONENT_STEP = 1 << 20
_REBIAS = (EXPONENT_BIAS - 127) * _EXPONENT_STEP
_HIGH_INFINITY = 2047 * _EXPONENT_STEP
_SINGLE_INFINITY = 255 << 23
_SINGLE_NAN = _SINGLE_INFINITY | 1 << 22
_DROPPED_BITS = 29


def device_lacks_doubles(module: Module) -> bool:
    """Goes by IREE's description of the target, which has no Python class."""
    ops = (op.operation for op in module.body.operations)
    devices = (op for op in ops if op.name == "util.global" and str(op.attributes["type"]) == "!hal.device")
    descriptions = " ".join(str(op.attributes["initial_value"]) for op in devices if "initial_value" in op.attributes)
    return any("fp64" not in types for types in re.findall(r"compute = +([\w|]+)", descriptions))


@legalization
def cast_doubles_as_words(module: Module) -> Changes:
    for op in all_ops(module) if device_lacks_doubles(module) else ():
        if (view := Elementwise.match(op)) is None or len(view.nest.outputs) != 1:
            continue
        output = view.nest.outputs[0]
        read = output.value.operands[0] if len(output.value.operands) == 1 else None
        if not isinstance(read, Read) or read.index != output.index or not isinstance(output.value, Apply):
            continue
        cast = output.value.name, str(read.type), str(output.value.type)
        if convert := {("arith.truncf", "f64", "f32"): _narrowed, ("arith.extf", "f32", "f64"): _widened}.get(cast):
            yield op, "it works on the bits of its f64"
            with op.location, mlir.InsertionPoint(op):
                replace_results(op, [convert(read.source)])


def _bitcast(tensor: Value, shape: Index, element: Type) -> Value:
    def run_time(sizes: tuple[Expr, ...], kind: Type) -> list[Value]:
        return [build.index_value(size) for axis, size in enumerate(sizes) if kind.is_dynamic_dim(axis)]

    kind = build.tensor_type(shape, element)
    groups = [[tensor], run_time(shape_of(tensor), tensor.type), run_time(shape, kind)]
    operands = [value for group in groups for value in group]
    return build.create("flow.tensor.bitcast", operands, [kind], operandSegmentSizes=build.segments(*groups)).result


def _narrowed(doubles: Value) -> Value:
    shape = shape_of(doubles)
    words = _bitcast(doubles, (*shape, 2), mlir.IntegerType.get_signless(32))

    def element(index: Index) -> Scalar:
        low, high = (Word(Read(words, (*index, half))) for half in (0, 1))
        magnitude = high & _SIGN - 1
        cut = magnitude - _REBIAS << 32 - _DROPPED_BITS | low >> _DROPPED_BITS
        # A tie goes to the even neighbour. A carry runs into the exponent, as it should.
        rounded = cut + ((low & 2**_DROPPED_BITS - 1) + (cut & 1) + (2 ** (_DROPPED_BITS - 1) - 1) >> _DROPPED_BITS)
        is_nan = low.like(_HIGH_INFINITY).is_below(word_where(low.equals(0), magnitude, magnitude | 1))
        beyond = word_where(is_nan, low.like(_SINGLE_NAN), low.like(_SINGLE_INFINITY))
        bits = word_where(magnitude.is_below(_REBIAS + 255 * _EXPONENT_STEP), rounded, beyond)
        bits = word_where(magnitude.is_below(_REBIAS + _EXPONENT_STEP), low.like(0), bits)
        return Apply("arith.bitcast", ((bits | high & _SIGN).node,), mlir.F32Type.get())

    return generic(Nest.elementwise(shape, element))[0]


def _widened(singles: Value) -> Value:
    shape = shape_of(singles)

    def element(index: Index) -> Scalar:
        bits = Word(Apply("arith.bitcast", (Read(singles, index[:-1]),), mlir.IntegerType.get_signless(32)))
        is_zero = (bits & _SINGLE_INFINITY).equals(0)
        high = ((bits & _SIGN - 1) >> 32 - _DROPPED_BITS) + _REBIAS
        high = word_where((bits & _SINGLE_INFINITY).equals(_SINGLE_INFINITY), high | _HIGH_INFINITY, high)
        high = word_where(is_zero, bits.like(0), high) | bits & _SIGN
        low = word_where(is_zero, bits.like(0), bits << _DROPPED_BITS)
        is_low = Truth(scalars.compare("eq", Position(index[-1]), scalars.number(0, mlir.IndexType.get())))
        return word_where(is_low, low, high).node

    return _bitcast(generic(Nest.elementwise((*shape, 2), element))[0], shape, mlir.F64Type.get())
