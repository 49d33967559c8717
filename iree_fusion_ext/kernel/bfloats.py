"""bf16, which few devices compute in. It is the upper half of an f32, so a kernel holds it as one, rounded."""

from __future__ import annotations

from dataclasses import replace

from iree_fusion_ext.ir.bindings import Type, mlir
from iree_fusion_ext.ir.scalars import (
    Accumulator,
    Apply,
    Constant,
    Scalar,
    apply,
    compare_floats,
    number,
    widened,
)
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Buffer, Load, Parameter

_CASTS = ("arith.extf", "arith.truncf", "arith.convertf")
_EXACT = {"arith.select", "arith.negf", "math.absf", "math.copysign"}
_EXACT |= {"arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf"}


def in_f32(kernel: Kernel) -> Kernel:
    """For a kernel on flat buffers. Those of bf16 become buffers of its bits."""

    def of_bits(buffer: Buffer) -> Buffer:
        return replace(buffer, element=_integer(16))

    def lowered(node: Scalar) -> Scalar:
        if isinstance(node, Load) and _is_bf16(node.type):
            return _from_bits(replace(node, source=of_bits(node.buffer)))
        return _computed(node) if isinstance(node, Apply) else _leaf(node) if _is_bf16(node.type) else node

    def stored(store: Store) -> Store:
        if not _is_bf16(store.target.type):
            return store
        return Store(replace(store.target, source=of_bits(store.target.buffer)), to_bits(store.value))

    def whole(compute: Compute) -> Compute:
        return replace(compute, stores=tuple(map(stored, compute.rewritten(lowered).stores)))

    return kernel.mapped(whole)


def _is_bf16(element: Type) -> bool:
    return isinstance(element, mlir.BF16Type)


def _integer(bits: int) -> Type:
    return mlir.IntegerType.get_signless(bits)


def _leaf(node: Scalar) -> Scalar:
    if isinstance(node, Constant):
        return number(node.attribute.value, mlir.F32Type.get())
    if isinstance(node, Accumulator):
        return Accumulator(node.output, mlir.F32Type.get())
    assert isinstance(node, Parameter)
    return _from_bits(_bitcast(node, _integer(16)))


def _computed(node: Apply) -> Scalar:
    """Its bf16 operands are f32 by now."""
    f32, operand = mlir.F32Type.get(), node.arguments[0]
    if node.name == "arith.bitcast" and _is_bf16(node.type):
        return _from_bits(_bitcast(operand, _integer(16)))
    if node.name == "arith.bitcast" and operand.type.width != node.type.width:
        return _bitcast(to_bits(operand), node.type)
    if node.name in _CASTS and _is_bf16(node.type):
        return _rounded(widened(operand))
    if node.name in _CASTS and node.name != "arith.truncf" and operand.type == f32:
        return operand if node.type == f32 else Apply("arith.truncf", (operand,), node.type)
    if not _is_bf16(node.type):
        return node
    wide = replace(node, result_type=f32)
    return wide if node.name in _EXACT else _rounded(wide)


def _bitcast(value: Scalar, to: Type) -> Scalar:
    return value if value.type == to else Apply("arith.bitcast", (value,), to)


def _with(name: str, word: Scalar, constant: int) -> Scalar:
    return apply(f"arith.{name}", word, number(constant, word.type))


def _from_bits(bits: Scalar) -> Scalar:
    return _bitcast(_with("shli", Apply("arith.extui", (bits,), _integer(32)), 16), mlir.F32Type.get())


def load_behind(value: Scalar) -> Load | None:
    """The load of bits that `in_f32` widened to this."""
    match value:
        case Apply("arith.bitcast", (Apply("arith.shli", (Apply("arith.extui", (Load() as load,)), Constant(by))),)):
            return load if by.value == load.type.width == 16 and isinstance(value.type, mlir.F32Type) else None
    return None


def to_bits(value: Scalar) -> Scalar:
    return Apply("arith.trunci", (_with("shrui", _bitcast(value, _integer(32)), 16),), _integer(16))


def _rounded(value: Scalar) -> Scalar:
    """To the nearest, and to the even one of two. The carry could turn a NaN into a number."""
    bits = _bitcast(value, _integer(32))
    carried = apply("arith.addi", _with("addi", bits, 0x7FFF), _with("andi", _with("shrui", bits, 16), 1))
    kept = apply("arith.select", compare_floats("uno", value, value), _with("ori", bits, 1 << 22), carried)
    return _bitcast(_with("andi", kept, -1 << 16), value.type)
