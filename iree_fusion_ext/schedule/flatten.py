"""Turns tensors into flat buffers, and merges the loops that walk them as one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import permutations

from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr, Loop, linearize, loops_in, product, stride, substitute, total
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel import bfloats
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce, Temporary
from iree_fusion_ext.schedule.blocking import row_operands
from iree_fusion_ext.schedule.schedule import Staging


@dataclass(frozen=True)
class _Scratch:
    buffer: Buffer
    shape: list[Expr]
    """Of one row of the block."""
    rows_innermost: bool


def flatten(kernel: Kernel, staging: Staging) -> Kernel:
    """Afterwards a compute's loops are its own. `staging.row`, the last shared loop, stands for a block's first row."""
    if len(kernel.computes) == 1:
        kernel = replace(kernel, shared=())
    kernel = _with_rows_staged(kernel, staging) if kernel.stream and staging.row else kernel
    row, key = Loop(staging.rows_left), Loop(staging.keys_left, reduction=True)
    in_chunk: dict[Loop, Expr] = {} if kernel.stream is None else {kernel.stream: key}
    in_tensor: dict[Loop, Expr] = {} if kernel.stream is None else {kernel.stream: staging.first_key + key}
    in_tensor |= {} if staging.row is None else {staging.row: staging.row + row}
    scratch = {target.source: _scratch(target, kernel, staging) for target in reversed(kernel.scratch_targets)}
    buffers: dict[Value, Buffer] = {}

    def flat(load: Load) -> Load:
        if load.source in scratch:
            space = scratch[load.source]
            origin = dict.fromkeys(kernel.shared, 0) | in_chunk
            within = linearize([substitute(expr, origin) for expr in load.index], space.shape)
            if staging.row is not None:
                within = within * staging.block + row if space.rows_innermost else row * product(space.shape) + within
            return Load(space.buffer, (within,))
        shape = shape_of(load.source)
        tensor = kernel.computes[-1].targets[0].source if kernel.shares_memory(load.source) else load.source
        if tensor not in buffers:
            buffers[tensor] = Buffer(load.element, product(shape), tensor, constants.is_constant(tensor))
        return Load(buffers[tensor], (linearize(load.index, shape),), load.guard).at(in_tensor)

    def flat_node(node: Scalar) -> Scalar:
        return flat(node) if isinstance(node, Load) else node.at(in_chunk if isinstance(node, Reduce) else in_tensor)

    def flat_compute(compute: Compute) -> Compute:
        stores = tuple(Store(flat(store.target), store.value) for store in compute.rewritten(flat_node).stores)
        own = loops_in(*(in_chunk.get(loop, loop) for loop in compute.loops if loop not in kernel.shared))
        return merge_loops(replace(compute, loops=tuple(own) if staging.row is None else (row, *own), stores=stores))

    shared = sorted(kernel.shared, key=lambda loop: loop is staging.row)
    return bfloats.in_f32(replace(kernel.mapped(flat_compute), shared=tuple(shared)))


def _with_rows_staged(kernel: Kernel, staging: Staging) -> Kernel:
    """The queries of a block are transposed once, into scratch space."""
    for load, own in row_operands(kernel, staging.row):
        if not load.guard:
            staged = Load(Temporary("queries", load.type), (*kernel.shared, *own))
            copy = Compute(tuple(staged.loops), (Store(staged, load),))
            computes = (each.with_loads({load: staged}) if each.is_streamed else each for each in kernel.computes)
            kernel = replace(kernel, computes=(copy, *computes))
    return kernel


def _scratch(target: Load, kernel: Kernel, staging: Staging) -> _Scratch:
    def last(loop: Loop) -> Expr:
        return 0 if loop in kernel.shared else staging.chunk - 1 if loop is kernel.stream else loop.size - 1

    shape = [total(stride(expr, loop) * last(loop) for loop in loops_in(expr)) + 1 for expr in target.index]
    buffer = Buffer(target.type, product(shape) * staging.block, is_scratch=True)
    return _Scratch(buffer, shape, staging.rows_innermost or target.loops[-1:] == [staging.row])


def merge_loops(compute: Compute) -> Compute:
    positions = list(compute.positions())
    for loops in (compute.loops, *(reduction.loops for reduction in compute.reductions)):
        strides = {loop: [stride(expr, loop) for expr in positions] for loop in loops}
        for outer, inner in permutations(loops, 2):
            if all(a == b * inner.size for a, b in zip(strides[outer], strides[inner], strict=True)):
                return merge_loops(compute.at({outer: 0, inner: Loop(outer.size * inner.size, inner.reduction)}))
    return compute
