"""Weights for matrix instructions, stored with the depth innermost, so that a thread stages a chunk in one load."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from iree_fusion_ext.ir.expr import bounds, estimate, iterations, linearize, static, stride
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.matrix_tiles import CHUNK_BYTES
from iree_fusion_ext.schedule.schedule import Level, Packing


def packings_for(compute: Compute) -> Iterator[Packing]:
    """The depth runs in the order in which the other factor lies."""
    for number, reduction in enumerate(compute.reductions):
        data = operands.largest(load for load in reduction.factors if not load.buffer.is_constant)
        weights = operands.largest(load for load in reduction.factors if load.buffer.is_literal)
        if data is None or weights is None or not _can_be_rearranged(weights):
            continue
        *depth, inner = steps = operands.in_memory_order(reduction.loops, data)
        is_in_order = stride(weights.address, inner) == 1 and operands.in_memory_order(steps, weights) == steps
        if is_in_order or not set(steps) <= set(weights.loops) or static(inner.size) * weights.bytes % CHUNK_BYTES:
            continue
        outer = tuple(loop for loop in weights.loops if loop not in steps)
        buffer = replace(weights.buffer, name=f"packed{number}", size=iterations(weights.loops))
        packed = Load(buffer, (linearize([*outer, *steps], [loop.size for loop in (*outer, *steps)]),))
        yield Packing(weights, packed, outer, tuple(depth), Level((inner,), step=static(inner.size)))


def _can_be_rearranged(load: Load) -> bool:
    is_plain = not load.guard and not load.gathered and load.bytes >= 1 and bounds(load.address) is not None
    return is_plain and iterations(load.loops) <= estimate(load.buffer.size)
