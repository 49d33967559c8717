"""Prepares a kernel for scheduling: lays out its scratch space, and merges loops that are contiguous in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import permutations

from iree_fusion_ext.ir.expr import Expr, Loop, linearize, loops_in, product, stride, substitute, total
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.kernel import bfloats
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce, Temporary
from iree_fusion_ext.schedule.staging import Staging, row_operands


@dataclass(frozen=True)
class _Scratch:
    buffer: Buffer
    shape: list[Expr]
    """Of one row of the block."""
    rows_innermost: bool


def flatten(kernel: Kernel, staging: Staging) -> Kernel:
    """Afterwards `staging.row`, the last shared loop, stands for a block's first row, and the keys for a chunk's."""
    if len(kernel.computes) == 1:
        kernel = replace(kernel, shared=())
    kernel = _with_rows_staged(kernel, staging) if kernel.keys and staging.row else kernel
    row, key = Loop(staging.rows_left), Loop(staging.keys_left, reduction=True)
    in_chunk: dict[Loop, Expr] = {} if kernel.keys is None else {kernel.keys: key}
    in_tensor = {whole: whole + own for whole, own in ((kernel.keys, key), (staging.row, row)) if whole}
    scratch: dict[object, _Scratch] = {}
    for target in kernel.scratch_targets:
        scratch.setdefault(target.source, _scratch(f"tmp{len(scratch)}", target, kernel, staging))

    def flat(load: Load) -> Load:
        if (space := scratch.get(load.source)) is None:
            return load.at(in_tensor)
        origin = dict.fromkeys(kernel.shared, 0) | in_chunk
        within = linearize([substitute(expr, origin) for expr in load.index], space.shape)
        if staging.row is not None:
            within = within * staging.block + row if space.rows_innermost else row * product(space.shape) + within
        return Load(space.buffer, (within,), load.at(in_tensor).guard)

    def flat_node(node: Scalar) -> Scalar:
        return flat(node) if isinstance(node, Load) else node.at(in_chunk if isinstance(node, Reduce) else in_tensor)

    def flat_compute(compute: Compute) -> Compute:
        own = loops_in(*(in_chunk.get(loop, loop) for loop in compute.loops if loop not in kernel.shared))
        moved = compute.rewritten(flat_node).with_targets(flat)
        return merge_loops(replace(moved, loops=tuple(own) if staging.row is None else (row, *own)))

    shared = sorted(kernel.shared, key=lambda loop: loop is staging.row)
    return bfloats.in_f32(replace(kernel.mapped(flat_compute), shared=tuple(shared)))


def _with_rows_staged(kernel: Kernel, staging: Staging) -> Kernel:
    """The queries of a block are transposed once, into scratch space."""
    for load, own in row_operands(kernel, staging.row):
        staged = Load(Temporary("queries", load.type), (*kernel.shared, *own))
        copy = Compute(tuple(staged.loops), (Store(staged, load),))
        computes = (
            compute.with_loads({load: staged}) if compute.is_scanned else compute for compute in kernel.computes
        )
        kernel = replace(kernel, computes=(copy, *computes))
    return kernel


def _scratch(name: str, target: Load, kernel: Kernel, staging: Staging) -> _Scratch:
    def last(loop: Loop) -> Expr:
        return 0 if loop in kernel.shared else staging.chunk - 1 if loop is kernel.keys else loop.size - 1

    shape = [total(stride(expr, loop) * last(loop) for loop in loops_in(expr)) + 1 for expr in target.index]
    buffer = Buffer(name, target.type, product(shape) * staging.block, is_scratch=True)
    return _Scratch(buffer, shape, staging.rows_innermost or target.loops[-1:] == [staging.row])


def merge_loops(compute: Compute) -> Compute:
    positions = list(compute.positions())
    for loops in (compute.loops, *(reduction.loops for reduction in compute.reductions)):
        strides = {loop: [stride(expr, loop) for expr in positions] for loop in loops}
        for outer, inner in permutations(loops, 2):
            if all(a == b * inner.size for a, b in zip(strides[outer], strides[inner], strict=True)):
                return merge_loops(compute.at({outer: 0, inner: Loop(outer.size * inner.size, inner.reduction)}))
    return compute
