"""Which ops a kernel can compute, and how large it may be. IREE schedules the rest."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Dynamic, variables
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Outer, Scalar
from iree_fusion_ext.ir.tensors import is_plain, shape_of
from iree_fusion_ext.kernel import host_scalars, nibbles
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer, Temporary

TYPES = frozenset(["f32", "f16", "bf16", "i1", "i8", "i16", "i32", "i64"])
_MAX_COMPUTES = 16
_MAX_NODES = 600


def obstacle(nest: Nest, types: Collection[str]) -> str | None:
    """Why no kernel on a device with these types can compute the nest, if none can."""
    nodes = scalars.walk(nest.values)
    for node in nodes:
        if isinstance(node, Apply) and not node.name.startswith(("arith.", "math.", "tensor.extract")):
            return f"its body holds {node.name}"
        if isinstance(node, Apply) and spelled(node.type) == "bf16" and "roundingmode" in dict(node.attributes):
            return "it chooses how to round to bf16"
    tables = {node.operands[0] for node in nodes if scalars.is_look_up(node)}
    if not all(isinstance(table, Outer) and is_plain(table.value) for table in tables):
        return "it looks into an encoded or empty tensor"
    exempt = tables | _nibbles_that_are_only_cast(nest, nodes)
    if foreign := next((node for node in nodes if node not in exempt and not _has_one_of(types, node, nest)), None):
        return f"it works on {foreign.type}"
    if any(scalars.find(Accumulator, [node]) for node in nodes if scalars.is_look_up(node)):
        return "its look-ups depend on what it has reduced so far"
    return None


def _nibbles_that_are_only_cast(nest: Nest, nodes: Sequence[Scalar]) -> set[Scalar]:
    uncast = {
        operand for node in nodes if getattr(node, "name", None) not in nibbles.CASTS for operand in node.operands
    }
    return {read for read in nest.reads if nibbles.is_nibble(read.type) and read not in {*uncast, *nest.values}}


def _has_one_of(types: Collection[str], node: Scalar, nest: Nest) -> bool:
    """An index will also do, outside of memory."""
    in_memory = isinstance(node, scalars.Read) or node in nest.values or scalars.is_look_up(node)
    return spelled(node.type) in types or (spelled(node.type) == "index" and (isinstance(node, Outer) or not in_memory))


def check_size(kernel: Kernel, max_inputs: int) -> None:
    require(
        len(kernel.computes) <= _MAX_COMPUTES * (2 if kernel.scan and not kernel.keys else 1)
        and len(kernel.inputs) <= max_inputs
        and sum(len(compute.nodes) for compute in kernel.computes) <= _MAX_NODES,
        "too-large",
        "the kernel would have more computes, inputs or code than compiles well",
    )


def check_push_constants(kernel: Kernel, own_arguments: int, most: int) -> None:
    """Each scalar, run-time size and offset of a buffer can take two. With too many, a module cannot be loaded."""
    computes = kernel.rewritten(host_scalars.inlined).computes
    accessed = {access.source for compute in computes for access in (*compute.loads, *compute.targets)}
    tensors = [source for source in accessed if not isinstance(source, Temporary | Buffer)]
    sizes = [
        *(size for tensor in tensors for size in shape_of(tensor)),
        *(expr for compute in computes for expr in compute.exprs()),
    ]
    outer = {node for compute in computes for node in compute.nodes if isinstance(node, Outer)}
    count = (
        len(tensors) + len(outer) + own_arguments + sum(isinstance(variable, Dynamic) for variable in variables(*sizes))
    )
    require(2 * count <= most, "too-large", "there are too many inputs and sizes")
