"""Changes that only suit the IR to IREE 3.14, before and after the rules."""

from __future__ import annotations

from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.bindings import Module, Value, mlir
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.module import ops_named
from iree_fusion_ext.ir.structured import Elementwise

_EPILOGUE_DEPTH = 4


def drop_assertions_in_bodies(module: Module) -> None:
    """IREE strips these from every dispatch, and until then they would only keep their op from fusing."""
    for op in ops_named(module, "cf.assert"):
        if op.parent.name.startswith("linalg."):
            op.erase()


def store_convolutions_whole(module: Module) -> None:
    """IREE's CPU backend fails on a convolution of batch 1 that stores straight into a slice."""
    for op in [*ops_named(module, "tensor.concat"), *ops_named(module, "tensor.insert_slice")]:
        with op.context, op.location, mlir.InsertionPoint(op):
            for position, part in enumerate(op.operands if op.name == "tensor.concat" else op.operands[:1]):
                if (
                    part.type.has_static_shape
                    and part.type.shape[:1] == [1]
                    and _ends_convolution(part, _EPILOGUE_DEPTH)
                ):
                    op.operands[position] = build.create("util.optimization_barrier", [part], [part.type]).result


def _ends_convolution(value: Value, depth: int) -> bool:
    if (epilogue := Elementwise.of(value)) is None:
        return Convolution.of(value) is not None
    return depth > 0 and any(_ends_convolution(read.source, depth - 1) for read in epilogue.nest.reads)
