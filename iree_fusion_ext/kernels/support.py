"""Which ops a kernel can compute. IREE schedules the rest."""

from __future__ import annotations

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Type
from iree_fusion_ext.ir.contraction import factors_of
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Outer
from iree_fusion_ext.kernels import nibbles

_STORED_TYPES = ("f32", "f16", "i1", "i8", "i16", "i32", "i64")


def is_storable(element: Type) -> bool:
    return str(element) in _STORED_TYPES


def obstacle(nest: Nest) -> str | None:
    """Why no kernel can compute the nest, if none can."""
    nodes = scalars.walk(nest.values)
    for node in nodes:
        if isinstance(node, Apply) and not node.name.startswith(("arith.", "math.")):
            return f"its body holds {node.name}"
    uncast = {
        operand for node in nodes if getattr(node, "name", None) not in nibbles.CASTS for operand in node.operands
    }
    for node in nodes:
        if (
            isinstance(node, scalars.Read)
            and nibbles.is_nibble(node.type)
            and node not in uncast
            and node not in nest.values
        ):
            continue
        in_memory = isinstance(node, scalars.Read | Outer) or node in nest.values
        if not is_storable(node.type) and (in_memory or str(node.type) != "index"):
            return f"it works on {node.type}"
    if any(nest.outputs_behind([number]) != [number] for number in range(len(nest.outputs))):
        return "its reductions read each other"
    if nest.reduction_loops and str(nest.values[0].type) == "f16":
        return "IREE accumulates f16 in f32"
    if factors_of(nest) is not None and str(nest.values[0].type) != "f32":
        return "IREE's microkernels have the CPU's integer dot products"
    return None
