"""Keeps off the device an f64 that is the same for every element and is only narrowed, as a Python float is.

IREE would load it and convert it in every thread, which takes a device with f64. No kernel of ours takes one either.
"""

from __future__ import annotations

import numpy as np

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.build_linalg import generic
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.scalars import Apply, Constant, Outer, Read, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import behind_reshapes
from iree_fusion_ext.runtime.signature import DTYPES
from iree_fusion_ext.workarounds.replacing import hide
from iree_fusion_ext.workarounds.scalar_ops import built, holds_doubles, is_double, is_on_the_host, replace_results

_HOST_OPS = frozenset(
    [f"arith.{name}" for name in ("addf", "subf", "mulf", "divf", "negf", "cmpf", "select", "maximumf", "minimumf")]
    + [f"arith.{name}" for name in ("extf", "truncf", "sitofp", "uitofp", "fptosi", "fptoui", "index_cast")]
    + [f"math.{name}" for name in ("absf", "floor", "ceil", "sqrt", "rsqrt", "powf", "exp", "log")]
)


@legalization
def narrow_incidental_doubles(module: Module) -> Changes:
    ops = all_ops(module)
    makes_doubles = [op for op in ops if any(holds_doubles(result.type) for result in op.results)]
    if not makes_doubles:
        return
    users = [user for op in makes_doubles for user in graph.users(*op.results)]
    candidates = {user if is_on_the_host(user) else user.parent for user in users}
    uniform: dict[Value, Scalar] = {}
    for op in [op for op in ops if op in candidates]:
        if (view := Structured.match(op)) is None:
            continue
        nest = view.nest.with_reads({read: _uniform(read, uniform) for read in view.nest.reads})
        nodes = scalars.walk(nest.values)
        narrowings = [node for node in nodes if not is_double(node.type) and any(map(_is_double, node.operands))]
        if isinstance(view.result.type.element_type, mlir.F64Type):
            if nest.is_elementwise and _is_for_the_host(nest.values[0]):
                uniform[view.result] = nest.values[0]
        elif narrowings and not any(map(_is_double, nest.values)) and all(map(_can_narrow, narrowings)):
            yield op, "its f64 is narrowed ahead of it"
            with op.location, mlir.InsertionPoint(op):
                narrow = {node: _narrowed(node) for node in narrowings}
                replace_results(op, generic(nest.with_values([scalars.replaced(root, narrow) for root in nest.values])))
    _erase_unused_doubles(module)


def _is_double(node: Scalar) -> bool:
    return is_double(node.type)


def _uniform(read: Read, known: dict[Value, Scalar]) -> Scalar:
    """The one value of a tensor of f64 that has only one, and otherwise the read."""
    if not _is_double(read):
        return read
    source = behind_reshapes(read.source)
    if (listed := graph.producer(source, "tensor.from_elements")) is not None and len(listed.operands) == 1:
        return scalars.from_outside(listed.operands[0])
    return constants.splat_of(source) or known.get(source, read)


def _is_for_the_host(root: Scalar) -> bool:
    """The host has no floats narrower than f32."""
    return all(
        (isinstance(node, Constant | Outer) or (isinstance(node, Apply) and node.name in _HOST_OPS))
        and not (isinstance(node.type, mlir.FloatType) and node.type.width < 32)
        for node in scalars.walk([root])
    )


def _literal(node: Scalar) -> np.ndarray | None:
    """What a truncation of a constant gives."""
    if not (isinstance(node, Apply) and node.name == "arith.truncf" and constants.has_dtype(node.type)):
        return None
    [wide] = node.arguments
    array = np.array(wide.attribute.value) if isinstance(wide, Constant) else None
    array = constants.array_of(wide.source) if isinstance(wide, Read) else array
    if array is None or "roundingmode" in dict(node.attributes):
        return None
    with np.errstate(over="ignore"):
        return array.astype(DTYPES[str(node.type)])


def _can_narrow(node: Scalar) -> bool:
    return _is_for_the_host(node) or _literal(node) is not None


def _narrowed(node: Scalar) -> Scalar:
    if (array := _literal(node)) is None:
        return Outer(built(node))
    if isinstance(wide := node.operands[0], Read):
        return Read(build.from_array(array, node.type), wide.index)
    return scalars.number(float(array), node.type)


def _erase_unused_doubles(module: Module) -> None:
    makers = [op for op in all_ops(module) if op.results and holds_doubles(op.results[0].type) and is_on_the_host(op)]
    for op in reversed(makers):
        if not any(True for result in op.results for _ in result.uses) and graph.is_pure(op):
            op.erase()


@legalization
def keep_doubles_on_the_host(module: Module) -> Changes:
    """A kernel takes over the host's arithmetic on the scalars that it uses, as far back as a barrier."""
    for op in all_ops(module):
        if not op.name.startswith("arith.") or not any(is_double(operand.type) for operand in op.operands):
            continue
        if not is_double(op.result.type) and is_on_the_host(op) and _reaches_a_body(op):
            yield op, "it stays on the host"
            hide(op.result)


def _reaches_a_body(start: Operation) -> bool:
    pending, seen = [start], {start}
    while pending:
        for user in graph.users(*pending.pop().results):
            if user.name.startswith("linalg.") or user.name == "tensor.splat" or not is_on_the_host(user):
                return True
            if user.name.startswith(("arith.", "math.")) and user not in seen:
                seen.add(user)
                pending.append(user)
    return False
