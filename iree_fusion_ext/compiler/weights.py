"""Hands the weights of our kernels to IREE as resources.

IREE maps a resource from its file and writes it out as it is, where it would copy and hash an ordinary constant.
Only `cpu_worker` can take them: a module that is written in the HAL dialect loses its resources.
"""

from __future__ import annotations

from iree_fusion_ext.ir import constants, graph
from iree_fusion_ext.ir.bindings import Attribute, Module, mlir
from iree_fusion_ext.ir.module import ops_named
from iree_fusion_ext.ir.tensors import byte_count, is_tensor

_MIN_BYTES = 1 << 12


def store_as_resources(module: Module) -> None:
    """A constant that one of IREE's own ops reads stays as it is, since IREE may want to fold it."""
    resources: dict[Attribute, Attribute] = {}
    for op in ops_named(module, "arith.constant"):
        tensor = op.result
        is_large = is_tensor(tensor) and byte_count(tensor) >= _MIN_BYTES
        if not is_large or any(user.name != "flow.dispatch" for user in graph.users(tensor)):
            continue
        with op.context, op.location:
            if constants.splat_of(tensor) is not None or (array := constants.array_of(tensor)) is None:
                continue
            if (dense := op.attributes["value"]) not in resources:
                contents = array.view(f"u{array.itemsize}")  # Python's buffers have no format for bf16.
                resources[dense] = mlir.DenseResourceElementsAttr.get_from_buffer(contents, "weights", tensor.type)
        op.attributes["value"] = resources[dense]
