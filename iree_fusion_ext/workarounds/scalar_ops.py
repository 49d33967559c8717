"""Helpers for workarounds that replace scalar ops, whether on the host or in the body of a linalg op."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from iree_fusion_ext.ir import build, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Type, Value, mlir
from iree_fusion_ext.ir.scalars import Apply, Scalar

EDITABLE = ("linalg.generic", "linalg.map", "linalg.reduce")
"""The body of any other linalg op is implied by its name."""


def is_double(kind: Type) -> bool:
    return isinstance(kind, mlir.F64Type)


def holds_doubles(kind: Type) -> bool:
    return is_double(kind.element_type if isinstance(kind, mlir.ShapedType) else kind)


def is_on_the_host(op: Operation) -> bool:
    holder = next(parent for parent in graph.ancestors(op) if parent.name not in graph.CONTROL_FLOW)
    return holder.name in ("util.func", "util.initializer")


def as_node(op: Operation) -> Apply:
    return Apply(op.name, tuple(map(scalars.from_outside, op.operands)), op.result.type, scalars.attributes_of(op))


def built(root: Scalar) -> Value:
    """Writes a graph of constants and outer values at the insertion point, with equal ops written once."""
    values: dict[Scalar, Value] = {}
    computed: dict[Hashable, Value] = {}
    for node in scalars.walk([root]):
        if not isinstance(node, Apply):
            values[node] = build.scalar(node)
            continue
        operands = [values[argument] for argument in node.arguments]
        key = (node.name, node.type, node.attributes, *operands)
        if key not in computed:
            computed[key] = build.create(node.name, operands, [node.type], 0, **dict(node.attributes)).result
        values[node] = computed[key]
    return values[root]


def replace_with(op: Operation, root: Scalar) -> None:
    with op.location, mlir.InsertionPoint(op):
        op.result.replace_all_uses_with(built(root))
    op.erase()


def replace_results(op: Operation, results: Sequence[Value]) -> None:
    for old, new in zip(op.results, results, strict=True):
        old.replace_all_uses_with(build.cast(new, old.type))
    op.erase()
