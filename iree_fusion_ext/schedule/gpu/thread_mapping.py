"""How the threads of a workgroup share a tile of one compute, and the levels that say so."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod

from iree_fusion_ext.ir.expr import Loop, iterations, product
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Reduce
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.matrix_tiles import MatrixTile
from iree_fusion_ext.schedule.schedule import Binding, Level, Stage

_MAX_UNROLLED_UPDATES = 16
# A sum of more terms for each thread than a few blocks of these is added up block by block.
_TERMS_IN_A_BLOCK, _PRODUCTS_IN_A_BLOCK, _BLOCKS_LEFT_WHOLE = 512, 2048, 4


def pitch(tile: int) -> int:
    """From one step's staged values to the next's. Eight steps of four neighbours then lie in 32 different banks."""
    return tile + 4


def _is_multiple(loops: tuple[Loop, ...], step: int) -> bool:
    size = product(loop.size for loop in loops)
    return step == 1 or (isinstance(size, int) and size % step == 0)


@dataclass(frozen=True)
class Axis:
    """Loops that are counted through as one. Neighbouring threads take neighbouring points."""

    loops: tuple[Loop, ...]
    threads: int = 1
    points: int = 1
    """For each thread. They lie `threads` apart."""

    @property
    def tile(self) -> int:
        return self.threads * self.points


@dataclass(frozen=True)
class ThreadMapping:
    """Every count in it is a power of two."""

    axes: tuple[Axis, ...]
    """The last one changes fastest from thread to thread."""
    sharing: int = 1
    """Threads that have the same points, and each take a part of their reductions."""
    neighbours_share: bool = False
    """Those are neighbours, so that they read along a reduction together."""
    depth: int = 0
    """The steps of a product that are in shared memory at a time. The last two axes are its rows and columns."""
    matrices: MatrixTile | None = None

    @property
    def threads(self) -> int:
        return self.sharing * prod(axis.threads for axis in self.axes)

    @property
    def points(self) -> int:
        return prod(axis.points for axis in self.axes)

    @property
    def tiles(self) -> int:
        return prod(ceil(iterations(axis.loops) / axis.tile) for axis in self.axes)

    @property
    def words(self) -> int:
        """Of shared memory, for staged operands and after them for partial results, without matrix instructions."""
        staged = self.depth * sum(pitch(axis.tile) for axis in self.axes[-2:])
        return max(staged, self.threads * self.points * (self.sharing > 1))

    def workspace(self, compute: Compute) -> Counter[str]:
        types = (str(reduction.type) for reduction in compute.reductions)
        return self.matrices.workspace if self.matrices else Counter(dict.fromkeys(types, self.words))

    def stage(self, compute: Compute, binding: Binding, among: Loop | None = None) -> Stage:
        outer, inner = list[Level](), list[Level]()
        spacing = self.threads if self.neighbours_share else self.threads // self.sharing
        for axis in (axis for axis in self.axes if axis.loops or axis.tile > 1):
            spacing //= axis.threads
            is_even = _is_multiple(axis.loops, axis.tile)
            outer.append(Level(axis.loops, binding, axis.tile, "none" if is_even else "clamp", among=among))
            inner.append(Level(axis.loops, "unrolled", axis.threads))
            inner.append(Level(axis.loops, "threads", threads=axis.threads, spacing=spacing))
        reducing = [level for reduction in compute.reductions if reduction.loops for level in self._levels(reduction)]
        return Stage(compute.rewritten(_from_identity), (*outer, *inner, *reducing))

    def _levels(self, reduction: Reduce) -> Iterator[Level]:
        if reduction.combiner is None:
            yield Level(reduction.loops)
            return
        loops, sharing = operands.steps_of(reduction), self.sharing
        spacing, size = 1 if self.neighbours_share else self.threads // sharing, Level(loops).size
        threads = [Level(loops, "threads", threads=sharing, spacing=spacing)] * (sharing > 1)
        is_staged = self.depth and operands.factors_by_axis(reduction, self.axes[-2].loops, self.axes[-1].loops)
        block = sharing * (_PRODUCTS_IN_A_BLOCK if is_staged else _TERMS_IN_A_BLOCK)
        if reduction.combiner == "arith.addf" and not (isinstance(size, int) and size <= block * _BLOCKS_LEFT_WHOLE):
            yield Level(loops, "blocks", block, "shorten")
        if is_staged:
            yield from (Level(loops, "staged", self.depth, matrices=self.matrices), *threads)
        elif not _is_multiple(loops, sharing):
            yield from (*threads, Level(loops, "serial", sharing))
        else:
            # A loop that is the same for all threads can be unrolled, so that several loads are under way.
            is_short = isinstance(size, int) and size // sharing * self.points <= _MAX_UNROLLED_UPDATES
            yield from (Level(loops, "unrolled" if is_short else "serial", sharing), *threads)


def _from_identity(node: Scalar) -> Scalar:
    """Only the thread that stores a point may read its initial value, which can lie in the same place."""
    return node.from_identity() if isinstance(node, Reduce) and node.combiner else node
