"""Random numbers. Each is a hash of its position, the node's seed, and a count of the module's draws so far."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from math import pi

import numpy as np

from iree_fusion_ext.frontends.onnx.operands import dtype_of
from iree_fusion_ext.frontends.onnx.operators.reductions import position_of_extreme
from iree_fusion_ext.frontends.onnx.registry import Results, computes, keeps_types, widened
from iree_fusion_ext.frontends.tensors import views
from iree_fusion_ext.frontends.tensors.dtypes import BOOL, FLOAT32, FLOAT64, INT64, type_of
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.scope import current
from iree_fusion_ext.frontends.tensors.tensor import Tensor, full, tabulate
from iree_fusion_ext.ir import build, graph
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.ir.scalars import Outer

_COUNTER = "__random_draws"
_WORD = np.dtype(np.uint64)
# The increment and the mixing steps of SplitMix64.
_INCREMENT = 0x9E3779B97F4A7C15
_MIXERS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _next_draw() -> Element:
    module, name = (
        graph.module_of(current().root.block.owner.operation),
        {"global": mlir.FlatSymbolRefAttr.get(_COUNTER)},
    )
    if _COUNTER not in mlir.SymbolTable(module):
        variable = mlir.Operation.parse(f"util.global private mutable @{_COUNTER} = 0 : i64")
        mlir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]).insert(variable)
    count = Element(_WORD, Outer(build.create("util.global.load", [], [type_of(INT64)], 0, **name).result), False)
    build.create("util.global.store", [current().scalar((count + 1).node)], [], 0, **name)
    return count


def _mixed(word: Element) -> Element:
    for shift, factor in _MIXERS:
        word = (word ^ word >> shift) * factor
    return word


def _uniform(shape: Sequence[Expr], seed: float | None, dtype: np.dtype = FLOAT32) -> Tensor:
    """Between 0 and 1, and neither. It is in f32 unless `dtype` is f64."""
    [bits], real = struct.unpack("I", struct.pack("f", seed or 0)), FLOAT64 if dtype == FLOAT64 else FLOAT32
    stream = Element(_WORD, Outer(current().scalar(_mixed(_next_draw() + (bits << 32)).node)), is_on_host=False)
    digits = np.finfo(real).nmant

    def draw(*place: Element) -> Element:
        position = Element.of(0)
        for coordinate, size in zip(place, shape, strict=True):
            position = position * size + coordinate
        word = _mixed(stream + (position + 1).cast(_WORD) * _INCREMENT) >> 64 - digits
        return (word.cast(INT64).cast(real) + 0.5) * 2.0**-digits

    return tabulate(shape, draw)


@keeps_types("RandomUniform")
def uniform(
    *, shape: Sequence[Expr], dtype: int = 1, low: float = 0, high: float = 1, seed: float | None = None
) -> Tensor:
    return uniform_like(full(shape, 0, dtype_of(dtype)), low=low, high=high, seed=seed)


@keeps_types("RandomUniformLike")
def uniform_like(x: Tensor, *, dtype: int = 0, low: float = 0, high: float = 1, seed: float | None = None) -> Tensor:
    result = dtype_of(dtype) if dtype else x.dtype
    return (_uniform(x.shape, seed, result) * (high - low) + low).cast(result)


@keeps_types("RandomNormal")
def normal(
    *, shape: Sequence[Expr], dtype: int = 1, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Tensor:
    return normal_like(full(shape, 0, dtype_of(dtype)), mean=mean, scale=scale, seed=seed)


@keeps_types("RandomNormalLike")
def normal_like(x: Tensor, *, dtype: int = 0, mean: float = 0, scale: float = 1, seed: float | None = None) -> Tensor:
    """By the Box-Muller transform."""
    result = dtype_of(dtype) if dtype else x.dtype
    radius = (_uniform(x.shape, seed, result).math("log") * -2).math("sqrt")
    return (radius * (_uniform(x.shape, seed, result) * (2 * pi)).math("cos") * scale + mean).cast(result)


@keeps_types("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    return (_uniform(x.shape, seed, x.dtype) < widened(x)).cast(dtype_of(dtype) if dtype else x.dtype)


@computes("Multinomial")
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    """The class that is largest after Gumbel noise is added."""
    batch, classes = logits.shape
    noise = (-_uniform([batch, sample_size, classes], seed, logits.dtype).math("log")).math("log")
    return views.squeeze(position_of_extreme(views.unsqueeze(logits, [1]) - noise, 2, "max"), [2]).cast(dtype_of(dtype))


@keeps_types("Dropout")
def dropout(x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, *, seed: int = 0) -> Results:
    if training is None or training.item("training_mode").constant == 0:
        return x, full(x.shape, True, BOOL)
    share = views.reshape(training, []).where(views.reshape(ratio or full([], 0.5, FLOAT32), []).cast(FLOAT32), 0)
    is_kept, wide = (_uniform(x.shape, seed) >= share).settled(), widened(x)
    return is_kept.where(wide / (1 - share.cast(wide.dtype)), 0).cast(x.dtype), is_kept
