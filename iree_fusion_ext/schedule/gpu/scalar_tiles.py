"""The tiles of a product in which each thread multiplies for its own points, and how long each takes.

The costs are fitted to 1,500 kernels that were timed on an H100, and predict those to within 8%.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from itertools import product as combinations
from math import ceil, hypot

from iree_fusion_ext.schedule.gpu.operands import Roles
from iree_fusion_ext.schedule.gpu.thread_mapping import Axis, ThreadMapping

WARP = 32
_SIZES = (128, 64, 32, 16, 8)
_MAX_STAGED_EACH = 16
# Of a multiprocessor's cycles, what a warp takes to multiply and add, to read four staged values, to stage one, to
# stage one from a window of an image, to begin a round, and to store a sum.
_MULTIPLY, _READ, _STAGE, _STAGE_FROM_A_WINDOW, _ROUND, _STORE = 0.23, 1.0, 3.4, 5.5, 1.4, 2.4
# A warp that has a multiprocessor to itself takes that many times as long, and also waits in each round.
_ALONE, _WAIT = 6.25, 130


@dataclass(frozen=True)
class Extents:
    """Of a product."""

    batch: int
    rows: int
    columns: int
    steps: int
    has_windows: bool

    def in_pieces(self, count: int) -> Extents:
        return replace(self, batch=self.batch * count, steps=self.steps // count)


@dataclass(frozen=True)
class ScalarTile:
    sizes: tuple[int, int]
    """Its rows and columns."""
    points: tuple[int, int]
    """For each thread, along those."""
    threads: int
    sharing: int
    depth: int

    def mapping(self, roles: Roles) -> ThreadMapping:
        sides = zip((roles.rows, roles.columns), self.sizes, self.points, strict=True)
        axes = (Axis(loops, size // points, points) for loops, size, points in sides)
        return ThreadMapping((Axis(roles.batch), *axes), self.sharing, depth=self.depth)

    def cycles(self, product: Extents, units: int | None) -> float:
        """With `units` of None, one workgroup takes every tile."""
        (height, width), (down, across) = self.sizes, self.points
        sums, rounds = down * across, ceil(product.steps / self.depth)
        in_turn = ceil(product.batch * ceil(product.rows / height) * ceil(product.columns / width) / (units or 1))
        step = sums * _MULTIPLY + (ceil(down / 4) + ceil(across / 4)) * _READ
        staging = (height + width) / self.threads * (_STAGE_FROM_A_WINDOW if product.has_windows else _STAGE)
        of_a_warp = rounds * (self.depth * (step / self.sharing + staging) + _ROUND) + sums * _STORE
        # Registers limit how many threads a multiprocessor holds.
        at_once = min(in_turn, max(1, (768 if sums > 16 else 1024) // self.threads)) if units else 1
        busy = in_turn * self.threads / WARP * of_a_warp
        return hypot(busy, in_turn / at_once * (rounds * _WAIT + _ALONE * of_a_warp))


@cache
def scalar_tiles(threads: int, shared_bytes: int) -> list[ScalarTile]:
    found = []
    for height, width, down, across in combinations(_SIZES, _SIZES, (1, 2, 4, 8), (1, 2, 4)):
        side_by_side = height // down * (width // across)
        sharing = threads // side_by_side
        # A warp stays within one part of the depth, and stores whole sectors.
        if not sharing or side_by_side < min(WARP, threads) or width // across < 8:
            continue
        for depth in sorted({max(8, sharing * steps) for steps in (4, 8, 16)}):
            tile = ScalarTile((height, width), (down, across), threads, sharing, depth)
            is_small = 4 * tile.mapping(Roles((), (), ())).words <= shared_bytes
            if is_small and 2 * threads <= (height + width) * depth <= _MAX_STAGED_EACH * threads:
                found.append(tile)
    return found
