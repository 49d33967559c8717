"""IREE's runtime takes 32 buffers for a dispatch, or 16 on CUDA and HIP. Its compiler forms them with any number."""

from __future__ import annotations

import re
from collections.abc import Sequence

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Value, mlir
from iree_fusion_ext.ir.encoding import DispatchRegion
from iree_fusion_ext.ir.expr import Dynamic, Loop, loops_in, variables
from iree_fusion_ext.ir.module import all_ops, device_globals
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Outer, Position, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import Reshape, Slice, is_tensor
from iree_fusion_ext.workarounds.replacing import dispatch_alone, replace_with_nest


def _most_inputs(module: Module) -> int:
    """This leaves room for the results. Vulkan takes few scalars: 32 words."""
    descriptions = (str(op.attributes["initial_value"]) for op in device_globals(module))
    return 12 if any(re.search('"(cuda|hip|vulkan)"', description) for description in descriptions) else 24


@legalization
def split_ops_of_many_inputs(module: Module) -> Changes:
    most = _most_inputs(module)
    for op in all_ops(module):
        if op.name not in Structured.ROOTS or len(set(graph.needs(op))) <= most:
            continue
        if (view := Structured.match(op)) is None or _input_count(view.nest.values) <= most:
            continue
        yield op, "parts of its body become ops of their own"
        nest = view.nest
        with op.location, mlir.InsertionPoint(op):
            while _input_count(nest.values) > most and (part := _largest_part(nest, most)):
                stored = _stored(part)
                nest = nest.with_values([scalars.replaced(value, {part: stored}) for value in nest.values])
        replace_with_nest(op, nest)


def _input_count(roots: Sequence[Scalar]) -> int:
    """The host's scalars count too, since a dispatch takes 64 words of those."""
    tensors = {read.source for read in scalars.find(Read, roots)}
    sizes = variables(*(position.expr for position in scalars.find(Position, roots)))
    return len(tensors) + len(scalars.find(Outer, roots)) + sum(isinstance(size, Dynamic) for size in sizes)


def _largest_part(nest: Nest, most: int) -> Scalar | None:
    def inputs(node: Scalar) -> int:
        count = _input_count([node])
        return 0 if count > most or scalars.find(Accumulator, [node]) else count

    largest = max(scalars.walk(nest.values), key=inputs)
    return largest if inputs(largest) > 1 else None


def _stored(part: Scalar) -> Scalar:
    if isinstance(part.type, mlir.IndexType):  # No dispatch may store those.
        word = _stored(Apply("arith.index_cast", (part,), mlir.IntegerType.get_signless(64)))
        return Apply("arith.index_cast", (word,), part.type)
    positions = [at for read in scalars.find(Read, [part]) for at in read.index]
    loops = loops_in(*positions, *(position.expr for position in scalars.find(Position, [part])))
    over = {loop: Loop(loop.size) for loop in loops}
    own = tuple(over.values())
    [whole] = build_linalg.generic(Nest(own, (Output(scalars.evaluated_at(part, over), own),)))
    return Read(whole, tuple(loops))


@legalization
def cut_chains_of_many_inputs(module: Module) -> Changes:
    """It ends a dispatch wherever IREE could otherwise fuse too many inputs into one."""
    most = _most_inputs(module)
    behind: dict[Value, frozenset[Value]] = {}

    def inputs_behind(value: Value) -> frozenset[Value]:
        return behind.get(value, frozenset([value]))

    cuts = []
    for op in all_ops(module):
        if not op.name.startswith("linalg.") and op.name not in (*Reshape.ROOTS, *Slice.ROOTS):
            continue
        operands = [value for value in graph.needs(op) if _is_bound(value)]
        for operand in sorted(operands, key=lambda part: -len(inputs_behind(part))):
            source = Elementwise.of(operand) if len(frozenset().union(*map(inputs_behind, operands))) > most else None
            if source is not None and operand in behind and DispatchRegion.around(source.op) is None:
                cuts.append(source.op)
                for result in source.op.results:
                    del behind[result]
        if op.name not in Structured.ROOTS or Elementwise.match(op) is not None:
            behind |= dict.fromkeys(op.results, frozenset().union(*map(inputs_behind, operands)))
    for op in cuts:
        yield op, "its dispatch ends here"
        dispatch_alone(op)


def _is_bound(value: Value) -> bool:
    if not is_tensor(value):
        return graph.producer(value, "arith.constant") is None
    return not graph.producer(value, "tensor.empty") and constants.splat_of(value) is None
