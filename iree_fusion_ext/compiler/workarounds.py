"""Changes that only suit the IR to IREE 3.14, before and after the rules."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.ir import build, scalars
from iree_fusion_ext.ir.bindings import Module, Value, mlir
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.expr import bounds, total
from iree_fusion_ext.ir.module import all_ops, ops_named
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Pad, shape_of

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


def trim_unread_pixels(module: Module) -> None:
    """IREE's ROCm backend fails on a strided convolution whose window stops short of the image's end."""
    for op in list(all_ops(module)):
        if (conv := Convolution.match(op)) is None or not conv.is_sum_of_products:
            continue
        image = conv.image.source
        unread = [
            size - 1 - reach[1] if isinstance(size, int) and (reach := bounds(at)) else 0
            for size, at in zip(shape_of(image), conv.image.index, strict=True)
        ]
        if any(unread):
            with op.context, op.location, mlir.InsertionPoint(op):
                op.operands[list(op.operands).index(image)] = _shortened(image, unread)


def _shortened(image: Value, by: Sequence[int]) -> Value:
    """Takes what it can from the padding, which costs no copy."""
    pad = Pad.of(image)
    if pad is not None and all(isinstance(high, int) and high >= n for high, n in zip(pad.high, by, strict=True)):
        high = [total([size, -n]) for size, n in zip(pad.high, by, strict=True)]
        return build.pad(pad.source, pad.low, high, scalars.from_outside(pad.fill))
    sizes = [total([size, -n]) for size, n in zip(shape_of(image), by, strict=True)]
    return build.extract_slice(image, [0] * len(by), sizes)
