"""IREE 3.14's host code computes in f64, but converts only from i64 and f32, and lacks three simple functions."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Module, mlir
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.scalars import Apply, Constant, Scalar, apply, number
from iree_fusion_ext.workarounds.doubles.exact import trunc
from iree_fusion_ext.workarounds.doubles.values import EXPONENT_BIAS, FRACTION_BITS, Double, Word, where, word_where
from iree_fusion_ext.workarounds.scalar_ops import as_node, is_double, is_on_the_host, replace_with

_CASTS = ("arith.fptosi", "arith.fptoui", "arith.sitofp", "arith.uitofp", "arith.truncf")
_FUNCTIONS = ("arith.maxnumf", "arith.minnumf", "math.trunc")
# Two factors of f32 reach this power of two, at which a number is 0 or infinite.
_SINGLE_EXPONENT_LIMIT = 200


@legalization
def expand_casts_of_host_doubles(module: Module) -> Changes:
    for op in all_ops(module):
        if op.name not in (*_CASTS, *_FUNCTIONS) or not is_on_the_host(op):
            continue
        if (is_double(op.operands[0].type) or is_double(op.result.type)) and (root := _expanded(as_node(op))):
            yield op, f"the host has no such {op.name}"
            replace_with(op, root)


def _expanded(node: Apply) -> Scalar | None:
    """None if the host can do it as it is."""
    operand = node.arguments[0]
    x, y = Double(operand), Double(node.arguments[-1])
    match node.name:
        case "arith.fptosi" | "arith.fptoui":
            return scalars.resized(_to_word(x).node, node.type, is_signed=True)
        case "arith.sitofp" | "arith.uitofp" if not isinstance(operand, Constant):
            wide = scalars.resized(operand, mlir.IntegerType.get_signless(64), is_signed=node.name == "arith.sitofp")
            # IREE would narrow the integer again, wherever it can tell that 32 bits hold it.
            return Apply(node.name, (apply("util.optimization_barrier", wide),), node.type)
        case "arith.truncf" if node.type.width == 32:
            return _to_single(x)
        case "arith.maxnumf":
            return where(x.is_nan() | (y > x), y, x).node
        case "arith.minnumf":
            return where(x.is_nan() | (y < x), y, x).node
        case "math.trunc":
            return trunc(x).node
    return None


def _decomposed(x: Double) -> tuple[Word, Word]:
    """The mantissa of a normal number as a whole number, and its biased exponent."""
    return x.bits() & 2**FRACTION_BITS - 1 | 2**FRACTION_BITS, abs(x).bits() >> FRACTION_BITS


def _to_word(x: Double) -> Word:
    mantissa, exponent = _decomposed(x)
    aligned = mantissa << 63 - FRACTION_BITS
    magnitude = word_where(abs(x) < 1, 0, aligned >> (Word.of(EXPONENT_BIAS + 63) - exponent & 63))
    return word_where(x < 0, Word.of(0) - magnitude, magnitude)


def _to_single(x: Double) -> Scalar:
    """The cast of the mantissa from an integer does the rounding."""
    single, word = mlir.F32Type.get(), mlir.IntegerType.get_signless(32)
    limit = _SINGLE_EXPONENT_LIMIT
    mantissa, exponent = _decomposed(abs(x).clamped(2.0**-limit, 2.0**limit))
    # Each half has the bias of f32, 127.
    both = exponent + (2 * 127 - EXPONENT_BIAS)
    magnitude = apply("arith.mulf", Apply("arith.sitofp", (mantissa.node,), single), number(2**-FRACTION_BITS, single))
    for half in (both >> 1, both - (both >> 1)):
        factor = Apply("arith.bitcast", (scalars.resized((half << 23).node, word, is_signed=False),), single)
        magnitude = apply("arith.mulf", magnitude, factor)
    signed = apply("arith.select", x.has_sign().node, apply("arith.negf", magnitude), magnitude)
    return apply("arith.select", x.is_nan().node, number(float("nan"), single), signed)
