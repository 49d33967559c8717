"""NVIDIA's Vulkan driver loses stores to a buffer that the same shader loads from, as IREE's reductions do.

Volatile accesses are compiled correctly. They are marked in the SPIR-V dialect, just before IREE serializes it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import ops_named

_ACCESSES = ("spirv.Load", "spirv.Store")
_VIEWS = ("spirv.AccessChain", "spirv.InBoundsAccessChain", "spirv.PtrAccessChain", "spirv.Bitcast")


@legalization
def make_updated_buffers_volatile(module: Module) -> Changes:
    for shader in ops_named(module, "spirv.module"):
        bindings = {
            op.attributes["sym_name"].value: op.attributes["binding"].value
            for op in graph.nested(shader)
            if op.name == "spirv.GlobalVariable" and "binding" in op.attributes
        }
        accesses = defaultdict[Hashable, list[Operation]](list)
        for op in graph.nested(shader):
            if op.name in _ACCESSES and str(op.operands[0].type).endswith("StorageBuffer>"):
                accesses[_buffer_of(op.operands[0], bindings)].append(op)
        for ops in accesses.values():
            if {op.name for op in ops} == set(_ACCESSES):
                yield shader, "a buffer that it both loads and stores is volatile"
                for op in ops:
                    _make_volatile(op)


def _buffer_of(pointer: Value, bindings: dict[str, int]) -> Hashable:
    """Several variables may share a binding. Without descriptors, a buffer is known by its address."""
    while (op := graph.producer(pointer)) is not None and op.name in _VIEWS:
        pointer = op.operands[0]
    return (
        bindings[op.attributes["variable"].value] if op is not None and op.name == "spirv.mlir.addressof" else pointer
    )


def _make_volatile(access: Operation) -> None:
    kinds = "Volatile|Aligned" if "alignment" in access.attributes else "Volatile"
    access.attributes["memory_access"] = mlir.Attribute.parse(f"#spirv.memory_access<{kinds}>")
