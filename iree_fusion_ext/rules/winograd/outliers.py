"""Finds the tiles in which one pixel would spoil results that do not read it, and computes those directly.

The transforms mix all the pixels of a tile, so each result's error is relative to the largest of them. A NaN, or a
no-data value such as -9999, would reach all of its results.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from iree_fusion_ext.ir import arrange, build, build_linalg, constants
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.expr import Expr, Loop, static
from iree_fusion_ext.ir.initializers import at_load
from iree_fusion_ext.ir.scalars import Apply, Outer, Position, Read, Scalar, apply, compare, number, widened
from iree_fusion_ext.rules import cost

# Magnitudes are the bits of an f32 without its sign. They are ordered as the numbers are, with NaN above all.
_ALL_BUT_THE_SIGN = 0x7FFFFFFF
_OCTAVE, _ONE = 1 << 23, 127 << 23
# Up to this much larger than any pixel that a result reads, a pixel leaves it an error of about 1e-5 of its size.
_MAX_SPREAD = 6 * _OCTAVE
# The transforms may overflow on a pixel of this size, even in a channel of the least weight.
_TOO_LARGE, _LEAST_WEIGHT = _ONE + 80 * _OCTAVE, 2.0**-30


def mended(result: Scalar, conv: Convolution, image: Read, tiles: Sequence[Loop], within: Sequence[Loop]) -> Scalar:
    """`result`, or in a spoilt tile the direct sum. `image` is padded to whole tiles."""
    assert conv.filter is not None
    pixel = {loop: tile * part.size + part for loop, tile, part in zip(conv.positions, tiles, within, strict=True)}
    is_spoilt = compare("ne", _spoilt_tiles(conv, image, pixel, tiles, within), _word(0))

    index = (*conv.batch, *tiles, *within, *conv.features)
    term = apply("arith.mulf", widened(image.at(pixel)), widened(conv.filter))
    sums = build_linalg.summed(term, index, (*index, *conv.taps, *conv.channels))
    if not cost.current().has_kernels:  # IREE's own code skips no tile.
        return apply("arith.select", is_spoilt, sums, result)
    # What is left undefined a kernel neither computes nor stores.
    undefined = Read(build.empty([loop.size for loop in index], sums.type), index)
    direct = build_linalg.stored(apply("arith.select", is_spoilt, sums, undefined), index)

    # Every sound tile looks at the first one, which stays in the cache.
    first = [apply("arith.select", is_spoilt, Position(loop), Position(0)) for loop in (*conv.batch, *tiles)]
    place = (*first, *map(Position, (*within, *conv.features)))
    return apply("arith.select", is_spoilt, Apply("tensor.extract", (Outer(direct.source), *place), sums.type), result)


def _word(value: int) -> Scalar:
    return number(value, mlir.IntegerType.get_signless(32))


def _spoilt_tiles(
    conv: Convolution, image: Read, pixel: dict[Loop, Expr], tiles: Sequence[Loop], within: Sequence[Loop]
) -> Read:
    """1 where the largest pixel that one result reads is far below that of another."""
    outer = (*conv.batch, *tiles)
    seen = build_linalg.reduced(
        "arith.maxsi",
        _word(0),
        _magnitudes(conv, image, pixel, tiles, within),
        (*outer, *within),
        (*outer, *within, *conv.taps),
    )
    over = {loop: Loop(loop.size, reduction=True) for loop in within}
    exists = [_exists(loop.size, tile, over[part]) for loop, tile, part in zip(pixel, tiles, within, strict=True)]
    if_it_exists = apply("arith.select", reduce(partial(apply, "arith.andi"), exists), seen.at(over), _word(_TOO_LARGE))
    largest, least = (
        build_linalg.reduced(combiner, _word(start), term, outer, (*outer, *over.values()))
        for combiner, start, term in (("arith.maxsi", 0, seen.at(over)), ("arith.minsi", _TOO_LARGE, if_it_exists))
    )
    limit = apply("arith.minsi", apply("arith.addi", least, _word(_MAX_SPREAD)), _word(_TOO_LARGE))
    return build_linalg.stored(apply("arith.select", compare("sgt", largest, limit), _word(1), _word(0)), outer)


def _exists(size: Expr, tile: Loop, part: Loop) -> Scalar:
    """Whether a result lies inside the image. IREE's own Vulkan code fails on a reduction that tests its position."""
    if cost.current().has_kernels or not isinstance(size, int):
        return compare("ult", Position(tile * part.size + part), Position(size))
    places = np.arange(static(tile.size * part.size), dtype=np.int32).reshape(static(tile.size), -1)
    return compare("ult", Read(build.from_array(places, _word(0).type), (tile, part)), _word(static(size)))


def _magnitudes(
    conv: Convolution, image: Read, pixel: dict[Loop, Expr], tiles: Sequence[Loop], within: Sequence[Loop]
) -> Read:
    """Of the pixel that a result reads at a tap: the largest among its channels, each by its weight in the filter."""
    plane = [Loop(tile.size * part.size + 2) for tile, part in zip(tiles, within, strict=True)]
    channels = image.at(dict.fromkeys(conv.taps, 0) | dict(zip(conv.positions, plane, strict=True)))
    weighed = apply("arith.mulf", widened(channels), Read(_channel_weights(conv), tuple(conv.channels)))
    bits = apply("arith.andi", Apply("arith.bitcast", (weighed,), _word(0).type), _word(_ALL_BUT_THE_SIGN))
    index = (*conv.batch, *plane)
    largest = build_linalg.reduced("arith.maxsi", _word(0), bits, index, (*index, *conv.channels))
    return largest.at({loop: pixel[at] + tap for loop, at, tap in zip(plane, conv.positions, conv.taps, strict=True)})


def _channel_weights(conv: Convolution) -> Value:
    """The largest that each channel has in the filter. Bands of an image may differ in scale by any factor."""
    given, [channel], f32 = conv.filter, conv.channels, mlir.F32Type.get()
    assert given is not None
    array = constants.array_of(given.source) if arrange.is_projection(given.index) else None
    if array is not None and channel in given.index:
        by_channel = np.moveaxis(array, given.index.index(channel), 0)
        weights = np.abs(by_channel.reshape(len(by_channel), -1).astype(np.float32)).max(axis=1, initial=_LEAST_WEIGHT)
        return build.from_array(weights, f32)

    def at_run_time(source: Value) -> Value:
        own = Loop(channel.size)
        others = {loop: Loop(loop.size, reduction=True) for loop in (*conv.taps, *conv.features)}
        weight = apply("math.absf", widened(Read(source, given.index).at({channel: own, **others})))
        least = number(_LEAST_WEIGHT, f32)
        return build_linalg.reduced("arith.maximumf", least, weight, (own,), (own, *others.values())).source

    return at_load(given.source, at_run_time) if constants.is_constant(given.source) else at_run_time(given.source)
