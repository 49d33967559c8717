"""Writes a thread's share of a product whose factors the workgroup stages in shared memory, a few steps at a time.

A factor is any graph of loads. So padding, the windows of a convolution and the widening of narrow weights are all
dealt with once for each staged element, and the inner loop is the same for all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from iree_fusion_ext.backends.gpu.reductions import in_blocks
from iree_fusion_ext.backends.gpu.threads import Thread
from iree_fusion_ext.backends.gpu.values import Place, Values
from iree_fusion_ext.ir.expr import Expr, product
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.kernel.nodes import Reduce
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.mappings import pitch

# Of 32-bit elements: a sector of global memory.
_RUN = 8


@dataclass(frozen=True)
class _Element:
    """One that this thread stages in each round."""

    factor: Scalar
    at: Place
    step: Expr
    address: Expr


class StagedProduct:
    def __init__(self, values: Values, thread: Thread, reduction: Reduce, factors: Sequence[Scalar]) -> None:
        self.values, self.code, self.memory, self.thread = values, values.code, values.memory, thread
        self.reduction, self.factors, self.depth = reduction, factors, thread.mapping.depth
        self.axes = thread.mapping.axes[-2:]
        self.origins = (0, self.depth * pitch(self.axes[0]))
        self.length = product(loop.size for loop in reduction.loops)
        self.space, self.kind = self.memory.workspace(reduction.type), str(reduction.type)

    def partial_sums(self, batch: Place, starts: Sequence[Expr]) -> list[str]:
        """Row by row."""
        code, count = self.code, self.axes[0].each * self.axes[1].each
        elements = [each for side in (0, 1) for each in self._elements(side, batch, starts[side])]
        sums = [self.values.value(self.reduction.identity, {}, {})] * count
        is_short = isinstance(self.length, int) and self.length <= self.depth
        kinds = [self.kind] * (count + len(elements))

        def fetched(first: Expr) -> list[str]:
            fetch = partial(self._fetched, elements, first)
            is_inside = isinstance(first, int) and isinstance(self.length, int)
            return fetch() if is_inside else code.where(code.compare("ult", first, self.length), kinds[count:], fetch)

        def one_round(first: Expr, held: list[str]) -> list[str]:
            for element, value in zip(elements, held[count:], strict=True):
                self.memory.store(value, self.space, element.address)
            self.memory.barrier()
            # The next round's loads are under way while this one multiplies.
            ahead = held[count:] if is_short else fetched(first + self.depth)
            sums = self._multiplied(held[:count])
            self.memory.barrier()
            return [*sums, *ahead]

        def rounds(start: Expr, stop: Expr, held: list[str]) -> list[str]:
            return code.carrying(start, stop, self.depth, held, kinds, one_round)

        terms_at_once = 4 * self.thread.mapping.team
        return in_blocks(code, self.reduction, terms_at_once, [*sums, *fetched(0)], count, kinds, rounds)[:count]

    def _elements(self, side: int, batch: Place, start: Expr) -> list[_Element]:
        """A thread's own points get neighbouring slots, so that it reads them as one vector."""
        axis, factor, threads = self.axes[side], self.factors[side], self.thread.mapping.threads
        run = _RUN if operands.runs_along_steps(factor, self.reduction, axis.loops) else 1
        found = []
        for first in range(0, axis.tile * self.depth, threads):

            def digit(stride: int, count: int, first: int = first) -> Expr:
                return self.thread.digit(stride, count) + first // stride % count

            step = digit(1, run) + run * digit(run * axis.tile, self.depth // run)
            point = start + digit(run * axis.each, axis.threads) + axis.threads * digit(run, axis.each)
            at = {**batch, **self.values.place(axis.loops, self.thread.clamped(point, axis))}
            found.append(_Element(factor, at, step, self.origins[side] + step * pitch(axis) + digit(run, axis.tile)))
        return found

    def _fetched(self, elements: Sequence[_Element], first: Expr) -> list[str]:
        """Both factors are zero past the end."""
        code, loops = self.code, operands.steps_of(self.reduction)

        def value(element: _Element, step: Expr) -> str:
            return self.values.value(element.factor, {**element.at, **self.values.place(loops, step)}, {})

        if isinstance(self.length, int) and self.length % self.depth == 0:
            return [value(each, first + each.step) for each in elements]
        found = []
        for each in elements:
            inside = code.compare("ult", first + each.step, self.length)
            last = value(each, code.binary("minsi", first + each.step, self.length - 1))
            found.append(code.let(f"arith.select {inside}, {last}, {code.zero(self.kind)} : {self.kind}"))
        return found

    def _multiplied(self, sums: list[str]) -> list[str]:
        code, thread, kind = self.code, self.thread, self.kind
        own = self.depth // thread.mapping.team

        def step(number: Expr, sums: list[str]) -> list[str]:
            at = thread.member * own + number
            rows, columns = (
                [
                    self.memory.load(self.space, origin + at * pitch(axis) + along * axis.each + n)
                    for n in range(axis.each)
                ]
                for axis, origin, along in zip(self.axes, self.origins, thread.along[-2:], strict=True)
            )
            pairs = zip(((a, b) for a in rows for b in columns), sums, strict=True)
            return [self.values.multiply_add(a, b, c, kind) for (a, b), c in pairs]

        return code.carrying(0, own, 1, sums, [kind] * len(sums), step)
