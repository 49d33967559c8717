"""IREE's own ops for quantization as plain linalg, which the other rules can read."""

from __future__ import annotations

from collections.abc import Callable

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import build, build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import SumOfProducts
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.nest_reader import read_indexing
from iree_fusion_ext.ir.scalars import Apply, Constant, Read, Scalar, apply, number
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Concat, View, behind_reshapes, is_tensor
from iree_fusion_ext.rules.quantized.operands import SCALES

# A bias, an activation and their transposes.
_MAX_DISTANCE = 6


class _Affine(View):
    @lazy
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

    @property
    def keeps_positions(self) -> bool:
        return getattr(self.inputs[0], "index", None) == self._indexing[0].outputs[0].index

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

    def value(x: Scalar) -> Scalar:
        steps: Scalar = apply("math.roundeven", _divided(x, scale))
        for zero in zeros:
            cast = "arith.uitofp" if op.has("zp_unsigned") else "arith.sitofp"
            steps = apply("arith.addf", steps, Apply(cast, (zero,), x.type))
        least, most = (number(op.op.attributes[name].value, x.type) for name in ("quant_min", "quant_max"))
        clamped = apply("arith.minnumf", apply("arith.maxnumf", steps, least), most)
        return Apply("arith.fptoui" if op.has("storage_unsigned") else "arith.fptosi", (clamped,), stored)

    concat = Concat.of(x.source) if isinstance(x, Read) else None
    is_per_tensor = not any(read.index for read in scalars.find(Read, [scale, *zeros]))
    if concat is None or not is_per_tensor or not op.keeps_positions or graph.users(concat.result) != [op.op]:
        return op.as_generic(lambda: value(x))

    def in_parts() -> list[Value]:
        return [build.concat([build_linalg.mapped(part, value) for part in concat.op.operands], concat.axis)]

    return Plan([op.op], in_parts, "quantized the parts of a concat")


def _divided(x: Scalar, scale: Scalar) -> Scalar:
    """After a sum of products the last bit is ours to choose, and a division takes as long as ten products."""
    known = constants.splat_of(scale.source) if isinstance(scale, Read) else scale
    size = known.attribute.value if isinstance(known, Constant) else 0
    if SCALES[0] < size < SCALES[1] and isinstance(x, Read) and _follows_products(x.source):
        return apply("arith.mulf", x, number(1 / size, x.type))
    return apply("arith.divf", x, scale)


def _follows_products(value: Value, distance: int = _MAX_DISTANCE) -> bool:
    view = Structured.of(behind_reshapes(value))
    if view is None or not distance or str(value.type.element_type) != "f32":
        return False
    if not view.nest.is_elementwise:
        return SumOfProducts.accepts(view.nest)
    return any(_follows_products(read.source, distance - 1) for read in view.nest.reads if view.nest.repeats(read) == 1)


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
