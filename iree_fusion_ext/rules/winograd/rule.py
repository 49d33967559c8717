"""When Winograd's transforms pay, and the ops that they become."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

import numpy as np

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Gain, Plan, require, rule
from iree_fusion_ext.ir import arrange, build, build_linalg, constants, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import Convolution, is_quantized
from iree_fusion_ext.ir.expr import Expr, Loop, estimate, iterations
from iree_fusion_ext.ir.initializers import at_load
from iree_fusion_ext.ir.scalars import Read, apply, number, widened
from iree_fusion_ext.ir.tensors import HALVES, Pad, shape_of
from iree_fusion_ext.rules import cost
from iree_fusion_ext.rules.bfloat_pairs import is_paired
from iree_fusion_ext.rules.winograd.outliers import mended
from iree_fusion_ext.rules.winograd.transforms import TRANSFORMS, Matrix, transformed

# Tiles that do not fit the cores' share of the last cache move this much more slowly.
_SHARED_CACHE_BYTES, _OUT_OF_CACHE = 8 << 20, 2


@rule("winograd", on=Convolution)
def winograd(conv: Convolution, *, tile: int | None = None) -> Plan | None:
    """conv3x3(x, w)  ->  untransform(transform(x) @ transform(w)), on tiles of 4x4 or 2x2 results"""
    if conv.filter is None or not _is_three_by_three(conv) or is_paired(conv.nest):
        return None
    if tile not in (None, *TRANSFORMS):
        raise ValueError(f"tile must be 2 or 4, not {tile}")
    require(set(conv.strides + conv.dilations) == {1}, "strided", "the transforms are for stride and dilation 1")
    require(
        {str(node.type) for node in scalars.walk(conv.nest.values)} <= {"f32", *HALVES},
        "not-f32",
        "the transforms are in f32, which would round too much, or not be exact",
    )
    require(
        all(isinstance(loop.size, int) for loop in conv.positions) or cost.backend(),
        "dynamic-image",
        "only our kernels can take a number of tiles that is not known",
    )
    prefer(
        constants.is_constant(conv.filter.source),
        "filter-changes",
        "the filter would have to be transformed on every call",
    )
    prefer(not is_quantized(conv.filter), "filter-quantized", "the transformed filter would be stored widened")
    prefer(
        not cost.current().is_gpu, "not-on-gpus", "the transforms would add dispatches, for a gain that is unmeasured"
    )
    prefer(cost.current().has_kernels, "no-kernels", "IREE's own code for the transforms costs more than they save")
    prefer(not cost.current().prefers_size, "size-preferred", "the transformed filter is up to four times as large")
    gains = {size: _gain(conv, size) for size in TRANSFORMS}
    chosen = tile or max(gains, key=lambda size: cost.current().nanoseconds(gains[size]))
    return Plan([conv.op], lambda: [_build(conv, chosen)], f"Winograd F({chosen}, 3)", gain=gains[chosen])


def _is_three_by_three(conv: Convolution) -> bool:
    is_plain = not conv.groups and len(conv.batch) <= 1 and len(conv.channels) == len(conv.features) == 1
    return is_plain and conv.is_sum_of_products and [tap.size for tap in conv.taps] == [3, 3]


def nanoseconds_saved(conv: Convolution) -> float:
    """Over a direct convolution in f32, if the rule is going to run."""
    costs = cost.current()
    if not costs.has_winograd or not _is_three_by_three(conv) or set(conv.strides + conv.dilations) != {1}:
        return 0
    return max(costs.nanoseconds(_gain(conv, size)) for size in TRANSFORMS)


def _gain(conv: Convolution, tile: int) -> Gain:
    costs = cost.current()
    channels, features = iterations(conv.channels), iterations(conv.features)
    points = (tile + 2) ** 2
    tiles = iterations(conv.batch) * np.prod([ceil(estimate(loop.size) / tile) for loop in conv.positions]).item()
    # With few tiles the products wait for the transformed filter, which is larger than the original.
    products = points * channels * features * max(tiles, costs.min_rows_to_hide_weights)
    transformed_bytes = 4 * points * tiles * (max(channels, 8) + features)
    return Gain(
        dispatches=-3,
        bytes=-3 * transformed_bytes * (_OUT_OF_CACHE if transformed_bytes > _SHARED_CACHE_BYTES else 1),
        operations=conv.nest.iterations - 1.15 * products,
    )


def _build(conv: Convolution, tile: int) -> Value:
    """Halves are transformed in f32. The transforms would magnify their rounding."""
    transforms = TRANSFORMS[tile]
    batch, [feature] = conv.batch, conv.features
    channel, summed = Loop(conv.channels[0].size), conv.channels[0]
    down, across = (Loop(build.ceiling(loop.size, tile)) for loop in conv.positions)
    a, b, i, j = Loop(tile + 2), Loop(tile + 2), Loop(tile), Loop(tile)

    image = _padded(conv, [down.size * tile, across.size * tile])
    corner = {summed: channel, conv.positions[0]: down * tile, conv.positions[1]: across * tile}
    patches = build_linalg.stored(
        transformed(
            transforms.image, lambda r, s: widened(image.at(corner | dict(zip(conv.taps, (r, s), strict=True)))), a, b
        ),
        (*batch, down, across, a, b, channel),
    )

    index = (*batch, down, across, a, b, feature)
    weights = Read(_filter(conv, transforms.filter, a, b, channel), (a, b, summed, feature))
    products = build_linalg.summed(apply("arith.mulf", patches.at({channel: summed}), weights), index, (*index, summed))

    results = transformed(transforms.result, lambda r, s: products.at({a: r, b: s}), i, j)
    tiled = build_linalg.stored(
        mended(results, conv, image, (down, across), (i, j)), (*batch, down, i, across, j, feature)
    )
    whole = build.collapse(tiled.source, build.consecutive_groups([*[1] * len(batch), 2, 2, 1]))
    loops = (*batch, *conv.positions, feature)
    sums = Read(build.extract_slice(whole, [0] * len(loops), [loop.size for loop in loops]), loops)
    return build_linalg.added_to_init(conv.output, sums)


def _padded(conv: Convolution, spans: Sequence[Expr]) -> Read:
    """The image, long enough for whole tiles. Padding that is already there grows, so there is still only one."""
    shape = shape_of(conv.image.source)
    results = {axis: position.size for axis, (position, _) in conv.windows.items()}
    # A pixel that the convolution never reads could still spoil a tile.
    read = [results[axis] + 2 if axis in results else size for axis, size in enumerate(shape)]
    image = build.extract_slice(conv.image.source, [0] * len(shape), read)
    missing = {axis: span - size for (axis, size), span in zip(results.items(), spans, strict=True)}
    extra = [missing.get(axis, 0) for axis in range(len(shape))]
    pad = Pad.of(image)
    if pad is not None and scalars.is_zero(filler := scalars.from_outside(pad.fill)):
        grown = build.pad(
            pad.source, pad.low, [high + more for high, more in zip(pad.high, extra, strict=True)], filler
        )
    else:
        grown = build.pad(image, [0] * len(shape), extra, number(0, conv.image.type))
    return Read(grown, conv.image.index)


def _filter(conv: Convolution, matrix: Matrix, a: Loop, b: Loop, channel: Loop) -> Value:
    given = conv.filter
    assert given is not None
    order = [*conv.taps, *conv.channels, *conv.features]
    # A model in halves is meant to be small, and the transform has eight times the bytes.
    may_store = str(given.type) not in HALVES
    is_plain = arrange.is_projection(given.index) and len(given.index) == len(order)
    if may_store and is_plain and (array := constants.array_of(given.source)) is not None:
        taps = array.transpose([given.index.index(loop) for loop in order])
        both = np.kron(matrix, matrix) @ taps.reshape(9, -1)
        return build.from_array(both.reshape(len(matrix), len(matrix), *taps.shape[2:]), mlir.F32Type.get())

    def at_run_time(source: Value) -> Value:
        taps = Read(source, given.index)
        value = transformed(
            matrix, lambda r, s: widened(taps.at(dict(zip(order, (r, s, channel), strict=False)))), a, b
        )
        return build_linalg.stored(value, (a, b, channel, *conv.features)).source

    if not constants.is_constant(given.source):
        return at_run_time(given.source)
    return at_load(given.source, at_run_time, may_store=may_store)
