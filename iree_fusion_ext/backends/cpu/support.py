"""Which ops a kernel can compute. IREE schedules the rest."""

from __future__ import annotations

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Type
from iree_fusion_ext.ir.contraction import factors_of
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Outer
from iree_fusion_ext.ir.tensors import is_plain
from iree_fusion_ext.kernel import nibbles

_STORED_TYPES = ("f32", "f16", "i1", "i8", "i16", "i32", "i64")


def is_storable(element: Type) -> bool:
    return str(element) in _STORED_TYPES


def obstacle(nest: Nest) -> str | None:
    """Why no kernel can compute the nest, if none can."""
    nodes = scalars.walk(nest.values)
    for node in nodes:
        if isinstance(node, Apply) and not node.name.startswith(("arith.", "math.", "tensor.extract")):
            return f"its body holds {node.name}"
    uncast = {
        operand for node in nodes if getattr(node, "name", None) not in nibbles.CASTS for operand in node.operands
    }
    tables = {node.operands[0] for node in nodes if scalars.is_look_up(node)}
    if not all(isinstance(table, Outer) and is_plain(table.value) for table in tables):
        return "it looks into an encoded or empty tensor"
    for node in (node for node in nodes if node not in tables):
        if (
            isinstance(node, scalars.Read)
            and nibbles.is_nibble(node.type)
            and node not in uncast
            and node not in nest.values
        ):
            continue
        in_memory = isinstance(node, scalars.Read | Outer) or node in nest.values or scalars.is_look_up(node)
        in_memory &= not (isinstance(node, Outer) and str(node.type) == "index")
        if not is_storable(node.type) and (in_memory or str(node.type) != "index"):
            return f"it works on {node.type}"
    if any(scalars.find(Accumulator, [node]) for node in nodes if scalars.is_look_up(node)):
        return "its look-ups depend on what it has reduced so far"
    if factors_of(nest) is not None and str(nest.values[0].type) not in ("f32", "f16"):
        return "IREE's microkernels have the CPU's integer dot products"
    return None
