"""The largest of dequantized bytes is the dequantized largest byte."""

from __future__ import annotations

from dataclasses import replace
from math import inf

import numpy as np

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import arrange, build, build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import Convolution, split_step
from iree_fusion_ext.ir.expr import Index, Loop
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Constant, Read, Scalar, apply, number
from iree_fusion_ext.ir.tensors import Pad, shape_of
from iree_fusion_ext.rules.quantized.operands import SCALES, Quantized, quantized

_MAXIMA = ("arith.maximumf", "arith.maxnumf")


@rule("narrow-products", on=Convolution)
def pool_the_bytes(pool: Convolution) -> Plan | None:
    """max_pool(dequantize(q))  ->  dequantize(max_pool(q)), for a positive scale"""
    combiner, term = split_step(pool.output.value) or ("", None)
    if combiner not in _MAXIMA or term != pool.image or not _is_lowest(constants.splat_of(pool.output.init)):
        return None
    pad = Pad.of(pool.image.source)
    if not all(isinstance(tap.size, int) and tap.size for tap in pool.taps) or (pad and not _is_ignored(pad, pool)):
        return None
    image = pad.source if pad else pool.image.source
    loops = tuple(Loop(size) for size in shape_of(image))
    found = quantized(Read(image, loops), loops)
    if found is None or not arrange.reads_whole_axes(found.read) or not found.is_per_tensor:
        return None
    if not isinstance(found.scale, Constant) or not SCALES[0] < found.scale.attribute.value < SCALES[1]:
        return None
    return Plan([pool.op], lambda: _pooled(pool, pad, found, loops), "moved a dequantization below a pooling")


def _is_lowest(value: Scalar | None) -> bool:
    return isinstance(value, Constant) and value.attribute.value in (-inf, np.finfo(np.float32).min)


def _is_ignored(pad: Pad, pool: Convolution) -> bool:
    """Whether every window holds an element of the image, which is larger than the padding."""

    def is_short(axis: int, size: object) -> bool:
        low, high = pad.low[axis], pad.high[axis]
        if axis not in pool.windows or not (isinstance(low, int) and isinstance(high, int)):
            return low == high == 0
        reach = max(low, high) if isinstance(size, int) and size else low + high
        return reach < pool.windows[axis][1].size  # type: ignore[operator]

    is_dense = set(pool.dilations) == {1}
    is_low = _is_lowest(scalars.from_outside(pad.fill))
    return is_dense and is_low and all(is_short(*each) for each in enumerate(shape_of(pad.source)))


def _pooled(pool: Convolution, pad: Pad | None, found: Quantized, loops: tuple[Loop, ...]) -> list[Value]:
    least = number(-128 if found.is_signed else 0, found.read.type)
    image = arrange.broadcast_to(found.read, loops)
    image = build.pad(image, pad.low, pad.high, least) if pad else image
    step = apply(
        f"arith.max{'s' if found.is_signed else 'u'}i", Accumulator(0, least.type), Read(image, pool.image.index)
    )
    output = Output(step, pool.output.index, build.fill(pool.output.shape, least))
    [largest] = build_linalg.generic(Nest(pool.nest.loops, (output,)))

    def dequantized(index: Index) -> Scalar:
        return replace(found, read=Read(largest, index)).value(pool.output.value.type)

    return build_linalg.generic(Nest.elementwise(shape_of(largest), dequantized))
