"""Makes a kernel from one op, and adds a producer to it: inlined, or as an earlier loop nest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.expr import Expr, Index, Loop, loops_in, stride
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Concat, Insert, Pad, Slice, View, shape_of
from iree_fusion_ext.kernel import access
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Load

Uses = Sequence[tuple[Compute, Load]]


def _loops_over(tensor: Value) -> Index:
    return tuple(Loop(size) if size != 1 else 0 for size in shape_of(tensor))


def _storing(*stores: Store, overwrites: Value | None = None, is_conditional: bool = False) -> Kernel:
    loops = tuple(stores[0].target.loops)
    return Kernel((Compute(loops, stores, is_conditional=is_conditional),), loops, overwrites=overwrites)


def kernels_of(root: View) -> list[Kernel]:
    """The kernels that compute the op alone. A concat has one for each part, which fill its result in turn."""
    if isinstance(root, Structured):
        units = {loop: 0 for loop in root.nest.loops if loop.size == 1}
        targets = [
            Load(result, output.index).at(units)
            for result, output in zip(root.op.results, root.nest.outputs, strict=True)
        ]
        nest, undefined = root.nest, root.nest.undefined
        nest = nest.with_reads({undefined: scalars.number(0, undefined.type)}) if undefined else nest
        stores = (Store(target, access.computed(nest, target.source, target.index)) for target in targets)
        return [_storing(*stores, is_conditional=undefined is not None)]
    if isinstance(root, Concat):
        loads = [(Load(part, _loops_over(part)), start) for part, start, _ in access.parts_of(root)]
        return [_storing(Store(access.in_part(root, load, root.result, start * -1), load)) for load, start in loads]
    if isinstance(root, Insert):
        part = Load(root.source, _loops_over(root.source))
        target = Load(root.result, root.position_of(root.source, part.index))
        return [_storing(Store(target, part), overwrites=root.destination)]
    whole = Load(root.result, _loops_over(root.result))
    assert isinstance(root, Pad | Slice)
    value = access.through_pad(root, whole) if isinstance(root, Pad) else access.through_slice(root, whole)
    return [_storing(Store(whole, value))]


def uses_of(kernel: Kernel, op: Operation) -> Uses:
    """The loads of the op's results, unless the kernel already holds those in scratch space."""
    results = set(op.results) - {target.source for compute in kernel.computes for target in compute.targets}
    return [(compute, load) for compute in kernel.computes for load in compute.loads if load.source in results]


def in_reduction(uses: Uses) -> bool:
    return any(compute.reduction_around(load) for compute, load in uses)


def with_loads(kernel: Kernel, replacements: Mapping[Load, Scalar]) -> Kernel:
    return kernel.mapped(lambda compute: compute.with_loads(replacements))


def inlined(kernel: Kernel, view: Structured) -> Kernel:
    loads = dict.fromkeys(load for _, load in uses_of(kernel, view.op))
    return with_loads(kernel, {load: access.computed(view.nest, load.source, load.index, load.guard) for load in loads})


def with_earlier_compute(
    kernel: Kernel, view: Structured, loads: Sequence[Load], shared: tuple[Loop, ...], stores_results: bool = False
) -> Kernel:
    """One that stores as much of the op's results as an iteration of `shared` needs. They must be laid out alike."""
    tied = zip(loads[0].index, _loops_over(loads[0].source), strict=True)
    index = tuple(expr if set(loops_in(expr)) & set(shared) else own for expr, own in tied)
    sources = dict.fromkeys(load.source for load in loads)
    stores = tuple(Store(Load(source, index), access.computed(view.nest, source, index)) for source in sources)
    earlier = Compute(tuple(loops_in(*index)), stores, stores_results=stores_results)
    return replace(kernel, computes=(earlier, *kernel.computes), shared=shared)


def shareable(shared: Sequence[Loop], loads: Sequence[Load]) -> tuple[Loop, ...]:
    """The loops whose iterations each need a part of the tensor that no other needs."""
    kept = [loop for loop in shared if all(loop in loops_in(*load.index) for load in loads)]
    while True:
        spoiled = {
            loop
            for coordinates in zip(*(load.index for load in loads), strict=True)
            for expr in coordinates
            if len(set(coordinates)) > 1 or not set(loops_in(expr)) <= set(kept) or not _is_dense(expr)
            for loop in loops_in(expr)
        }
        if not spoiled & set(kept):
            return tuple(kept)
        kept = [loop for loop in kept if loop not in spoiled]


def _is_dense(expr: Expr) -> bool:
    """Whether the loops count through the positions from 0, each once."""
    step: Expr = 1
    for _ in loops_in(expr):
        loop = next((loop for loop in loops_in(expr) if stride(expr, loop) == step), None)
        if loop is None:
            return False
        expr, step = expr - loop * step, step * loop.size
    return expr == 0
