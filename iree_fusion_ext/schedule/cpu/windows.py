"""Finds the loads that the rows of a register tile share under a sliding window, as in a depthwise convolution."""

from __future__ import annotations

from dataclasses import dataclass, replace

from iree_fusion_ext.ir.expr import Loop, estimate, iterations, stride
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.kernel.nodes import Load, Reduce

FULLY_UNROLLED_STEPS = 9


def in_memory_order(node: Scalar) -> Scalar:
    """A window's loops run as the image lies, whichever axis has the channels."""
    if not isinstance(node, Reduce) or node.combiner is None or not node.slides:
        return node
    image = max(node.loads, key=lambda load: (not load.buffer.is_constant, len(load.loops)))
    return replace(node, loops=tuple(sorted(node.loops, key=lambda loop: -abs(estimate(stride(image.address, loop))))))


def unrolled_loops(reduction: Reduce) -> tuple[Loop, ...]:
    """The loops that are short enough to become straight code: all of them, or the innermost, or none."""
    for loops in (reduction.loops, reduction.loops[-1:]):
        if all(isinstance(loop.size, int) for loop in loops) and iterations(loops) <= FULLY_UNROLLED_STEPS:
            return loops
    return ()


@dataclass(frozen=True)
class Overlap:
    image: Load
    taps: int
    tap_step: int
    row_step: int
    live_taps: int
    """Those whose weights are all needed from one vector of the image to the next."""

    @staticmethod
    def of(reduction: Reduce, vector: Loop, row: Loop | None) -> Overlap | None:
        loops = unrolled_loops(reduction) if reduction.combiner and row else ()
        images = [load for load in reduction.loads if vector in load.loops and row in load.loops and not load.gathered]
        for depth, tap in enumerate(loops if len(images) == 1 and row else ()):
            tap_step, row_step = (estimate(stride(images[0].address, loop)) for loop in (tap, row))  # type: ignore[arg-type]
            found = Overlap(images[0], iterations([tap]), tap_step, row_step, iterations(loops[depth:]))
            if tap_step > 0 and found.share(FULLY_UNROLLED_STEPS) < 1:
                return found
        return None

    def share(self, rows: int) -> float:
        """Of the loads that the rows would make apart."""
        places = {row * self.row_step + tap * self.tap_step for row in range(rows) for tap in range(self.taps)}
        return len(places) / (rows * self.taps)
