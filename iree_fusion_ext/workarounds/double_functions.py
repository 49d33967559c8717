"""IREE 3.14 cannot link or lower most functions of f64, and computes others by formulas that lose every digit.

On CPUs only `exp`, `log` and `cosh` are right, and on Vulkan none is. So every device gets the same expansions.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Module, Operation, Type, mlir
from iree_fusion_ext.ir.build_linalg import generic
from iree_fusion_ext.ir.expr import Index
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import is_tensor, shape_of
from iree_fusion_ext.workarounds.doubles import error_function, exact, exponentials, logarithms, powers, trigonometry
from iree_fusion_ext.workarounds.doubles.values import Double, Word, where
from iree_fusion_ext.workarounds.scalar_ops import as_node, holds_doubles, is_on_the_host, replace_results, replace_with

_FUNCTIONS: dict[str, Callable[..., Double]] = {
    "math.exp": exponentials.exp,
    "math.exp2": exponentials.exp2,
    "math.expm1": exponentials.expm1,
    "math.sinh": exponentials.sinh,
    "math.cosh": exponentials.cosh,
    "math.tanh": exponentials.tanh,
    "math.log": logarithms.log,
    "math.log2": logarithms.log2,
    "math.log10": logarithms.log10,
    "math.log1p": logarithms.log1p,
    "math.asinh": logarithms.asinh,
    "math.acosh": logarithms.acosh,
    "math.atanh": logarithms.atanh,
    "math.cbrt": powers.cbrt,
    "math.sin": trigonometry.sin,
    "math.cos": trigonometry.cos,
    "math.tan": trigonometry.tan,
    "math.asin": trigonometry.asin,
    "math.acos": trigonometry.acos,
    "math.atan": trigonometry.atan,
    "math.atan2": trigonometry.atan2,
    "math.erf": error_function.erf,
    "math.erfc": error_function.erfc,
    "arith.remf": exact.remainder,
    # These two do not link for a CPU without an instruction that rounds.
    "math.ceil": exact.ceil,
    "math.trunc": exact.trunc,
}
_NAMES = frozenset([*_FUNCTIONS, "math.powf", "math.fpowi", "arith.truncf"])


def _is_faulty(name: str, operand: Type, result: Type) -> bool:
    if name not in _NAMES or not holds_doubles(operand):
        return False
    element = result.element_type if isinstance(result, mlir.ShapedType) else result
    # IREE rounds to f32 first, and so twice.
    return name != "arith.truncf" or element.width == 16


def _expanded(node: Scalar) -> Scalar:
    if not (isinstance(node, Apply) and node.arguments and _is_faulty(node.name, node.arguments[0].type, node.type)):
        return node
    arguments = list(map(Double, node.arguments))
    match node.name:
        case "arith.truncf":
            return node if "roundingmode" in dict(node.attributes) else exact.to_half(arguments[0], node.type)
        case "math.powf":
            return powers.powf(*arguments).node
        case "math.fpowi":
            exponent = scalars.resized(node.arguments[1], mlir.IntegerType.get_signless(64), is_signed=True)
            return powers.fpowi(arguments[0], Word(exponent)).node
    # The functions themselves need not pass a NaN on.
    result = _FUNCTIONS[node.name](*arguments)
    return reduce(lambda held, argument: where(argument.is_nan(), argument, held), arguments, result).node


@legalization
def expand_functions_of_doubles(module: Module) -> Changes:
    faulty = [
        op for op in all_ops(module) if op.name in _NAMES and _is_faulty(op.name, op.operands[0].type, op.result.type)
    ]
    # A named op's body is implied by its name, so it is rebuilt as a whole. The host has C's library.
    in_named_ops = [op for op in faulty if op.parent.name == "linalg.elementwise"]
    others = [op for op in faulty if op.parent.name != "linalg.elementwise"]
    for op in others:
        if is_tensor(op.result):
            yield op, f"its {op.name} is expanded"
            with op.location, mlir.InsertionPoint(op):
                replace_results(op, generic(_nest_of_tensor_op(op).rewritten(_expanded)))
        elif isinstance(op.result.type, mlir.FloatType) and not is_on_the_host(op):
            yield op, f"its {op.name} is expanded"
            replace_with(op, _expanded(as_node(op)))
    for named in dict.fromkeys(op.parent for op in in_named_ops):
        if (view := Structured.match(named)) is not None:
            yield named, "its function is expanded"
            with named.location, mlir.InsertionPoint(named):
                replace_results(named, generic(view.nest.rewritten(_expanded)))


def _nest_of_tensor_op(op: Operation) -> Nest:
    def element(index: Index) -> Scalar:
        reads = tuple(Read(operand, index) for operand in op.operands)
        return Apply(op.name, reads, op.result.type.element_type, scalars.attributes_of(op))

    return Nest.elementwise(shape_of(op.operands[0]), element)
