"""Turns tensors into flat buffers, and merges the loops that walk them as one."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr, Loop, linearize, loops_in, product, stride, substitute, total
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernels.kernel import Buffer, Kernel, Load, Stage, Store


@dataclass(frozen=True)
class _Scratch:
    buffer: Buffer
    shape: list[Expr]
    """Of one row of the block."""
    row_is_innermost: bool


def flatten(kernel: Kernel) -> Kernel:
    """Afterwards a stage's loops are its own; the last shared loop stands for the first row of the block."""
    row = Loop(kernel.block)
    blocked = kernel.shared[-1] if kernel.block > 1 else None
    at_origin = dict.fromkeys(kernel.shared, 0)
    scratch = {
        stage.stores[0].target.source: _scratch(stage.stores[0].target, kernel, blocked) for stage in kernel.stages[:-1]
    }
    buffers: dict[Value, Buffer] = {}

    def flat(load: Load) -> Load:
        if load.source in scratch:
            space = scratch[load.source]
            within = linearize([substitute(expr, at_origin) for expr in load.index], space.shape)
            if blocked is not None:
                within = within * kernel.block + row if space.row_is_innermost else row * product(space.shape) + within
            return Load(space.buffer, (within,))
        shape = shape_of(load.source)
        if load.source not in buffers:
            buffers[load.source] = Buffer(load.element, product(shape), load.source, constants.is_constant(load.source))
        return Load(buffers[load.source], (linearize(load.index, shape),), load.guard)

    def flat_node(node: Scalar) -> Scalar:
        return flat(node) if isinstance(node, Load) else node

    def flat_stage(stage: Stage) -> Stage:
        stores = tuple(Store(flat(store.target), store.value) for store in stage.rewritten(flat_node).stores)
        own = tuple(loop for loop in stage.loops if loop not in kernel.shared)
        if blocked is None:
            return merge_loops(Stage(own, stores))
        return merge_loops(Stage((row, *own), stores).at({blocked: blocked + row}))

    return Kernel(tuple(map(flat_stage, kernel.stages)), kernel.shared, kernel.block)


def _scratch(target: Load, kernel: Kernel, blocked: Loop | None) -> _Scratch:
    own = [[loop for loop in loops_in(expr) if loop not in kernel.shared] for expr in target.index]
    shape = [
        total(stride(expr, loop) * (loop.size - 1) for loop in loops) + 1
        for expr, loops in zip(target.index, own, strict=True)
    ]
    return _Scratch(Buffer(target.type, product(shape) * kernel.block), shape, target.loops[-1:] == [blocked])


def merge_loops(stage: Stage) -> Stage:
    expressions = list(stage.expressions())
    for loops in (stage.loops, *(fold.loops for fold in stage.folds)):
        strides = {loop: [stride(expr, loop) for expr in expressions] for loop in loops}
        for outer, inner in permutations(loops, 2):
            if all(a == b * inner.size for a, b in zip(strides[outer], strides[inner], strict=True)):
                return merge_loops(stage.at({outer: 0, inner: Loop(outer.size * inner.size, inner.reduction)}))
    return stage
