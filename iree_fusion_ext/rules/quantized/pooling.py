"""Moves a max pooling above a dequantization with a positive scale, so that it compares bytes."""

from __future__ import annotations

from functools import partial
from math import inf

import numpy as np

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import build, build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import Convolution, split_step
from iree_fusion_ext.ir.scalars import Constant, Read, Scalar
from iree_fusion_ext.ir.tensors import Pad, shape_of
from iree_fusion_ext.kernel.nodes import identity_of
from iree_fusion_ext.rules.quantized.operands import SCALES, Dequantized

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
    if (image := Dequantized.of(pad.source if pad else pool.image.source)) is None:
        return None
    if not isinstance(scale := image.found.scale, Constant) or not SCALES[0] < scale.attribute.value < SCALES[1]:
        return None
    pooled = partial(_pooled, pool, pad, image.found.is_signed)
    return Plan([pool.op], lambda: image.after(pooled), "moved a dequantization below a pooling")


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
    return is_dense and is_low and all(is_short(*pair) for pair in enumerate(shape_of(pad.source)))


def _pooled(pool: Convolution, pad: Pad | None, is_signed: bool, image: Value) -> Value:
    combiner = "arith.maxsi" if is_signed else "arith.maxui"
    least = identity_of(combiner, image.type.element_type)
    window = Read(build.pad(image, pad.low, pad.high, least) if pad else image, pool.image.index)
    return build_linalg.reduced(combiner, least, window, pool.output.index, pool.nest.loops).source
