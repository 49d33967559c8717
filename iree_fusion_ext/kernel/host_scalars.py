"""Moves arithmetic on scalars from the host into the kernel that uses it.

IREE's host code lacks part of `math`, and can neither load 16-bit floats nor compute on them.
"""

from __future__ import annotations

from iree_fusion_ext.ir import graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.scalars import Apply, Outer, Scalar
from iree_fusion_ext.ir.tensors import HALVES, size_from
from iree_fusion_ext.kernel.nodes import Load


def inlined(node: Scalar) -> Scalar:
    if not isinstance(node, Outer):
        return node
    known: dict[Value, Scalar] = {}
    pending = [node.value]
    while pending:
        value = pending[-1]
        if (op := _arithmetic_behind(value)) is None:
            known[pending.pop()] = _leaf(value)
        elif missing := [operand for operand in op.operands if operand not in known]:
            pending += missing
        else:
            arguments = tuple(known[operand] for operand in op.operands)
            known.setdefault(pending.pop(), Apply(op.name, arguments, value.type, scalars.attributes_of(op)))
    return known[node.value]


def _arithmetic_behind(value: Value) -> Operation | None:
    """Arithmetic on sizes stays on the host, where IREE folds it."""
    op = graph.producer(value)
    if op is None or not op.name.startswith(("arith.", "math.")) or len(op.results) != 1 or not op.operands:
        return None
    return op if all(isinstance(operand.type, mlir.FloatType | mlir.IntegerType) for operand in op.operands) else None


def _leaf(value: Value) -> Scalar:
    extract = graph.producer(value, "tensor.extract")
    if extract is None or str(value.type) not in HALVES:
        return scalars.from_outside(value)
    source, *index = extract.operands
    return Load(source, tuple(map(size_from, index)))
