"""IREE's own ops for quantization as plain linalg, which the other rules can read."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import build_linalg, scalars
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar, apply, number
from iree_fusion_ext.ir.structured import read_indexing
from iree_fusion_ext.ir.tensors import View, is_tensor


class _Affine(View):
    @cached_property
    def _indexing(self) -> tuple[Nest, list[Scalar]]:
        loops, indices = read_indexing(self.op)
        *inputs, result = (
            Read(operand, index) if is_tensor(operand) else scalars.from_outside(operand)
            for operand, index in zip(self.op.operands, indices, strict=True)
        )
        return Nest(loops, (Output(result, indices[-1]),)), inputs

    @property
    def inputs(self) -> list[Scalar]:
        """The element, its scale, and its zero point if it has one."""
        return self._indexing[1]

    def has(self, attribute: str) -> bool:
        return attribute in self.op.attributes

    def as_generic(self, value: Callable[[], Scalar]) -> Plan:
        return Plan([self.op], lambda: build_linalg.generic(self._indexing[0].with_values([value()])))


class Quantize(_Affine):
    ROOTS = ("iree_linalg_ext.quantize_affine",)


class Dequantize(_Affine):
    ROOTS = ("iree_linalg_ext.dequantize_affine",)


@rule("narrow-products", on=Quantize)
def open_quantize(op: Quantize) -> Plan | None:
    """quantize(x, scale, zero)  ->  clamp(round(x / scale) + zero)"""
    x, scale, *zeros = op.inputs
    stored = op.result.type.element_type
    if x.type != scale.type or stored.width > 16 or str(x.type) != "f32":
        return None

    def value() -> Scalar:
        steps: Scalar = apply("math.roundeven", apply("arith.divf", x, scale))
        for zero in zeros:
            cast = "arith.uitofp" if op.has("zp_unsigned") else "arith.sitofp"
            steps = apply("arith.addf", steps, Apply(cast, (zero,), x.type))
        least, most = (number(op.op.attributes[name].value, x.type) for name in ("quant_min", "quant_max"))
        clamped = apply("arith.minnumf", apply("arith.maxnumf", steps, least), most)
        return Apply("arith.fptoui" if op.has("storage_unsigned") else "arith.fptosi", (clamped,), stored)

    return op.as_generic(value)


@rule("narrow-products", on=Dequantize)
def open_dequantize(op: Dequantize) -> Plan | None:
    """dequantize(q, scale, zero)  ->  (q - zero) * scale"""
    q, scale, *zeros = op.inputs
    if scale.type != op.result.type.element_type or not isinstance(q.type, mlir.IntegerType):
        return None

    def value() -> Scalar:
        is_signed = not op.has("input_unsigned")
        if not zeros:
            return apply("arith.mulf", Apply("arith.sitofp" if is_signed else "arith.uitofp", (q,), scale.type), scale)
        wide = mlir.IntegerType.get_signless(32 if q.type.width <= 16 else 64)
        zero = scalars.resized(zeros[0], wide, is_signed=not op.has("zp_unsigned"))
        steps = apply("arith.subi", scalars.resized(q, wide, is_signed), zero)
        return apply("arith.mulf", Apply("arith.sitofp", (steps,), scale.type), scale)

    return op.as_generic(value)
