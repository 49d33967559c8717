"""Fuses reductions with their producers and with each other, where the result is still one linalg op."""

from __future__ import annotations

from itertools import islice

from iree_fusion_ext.engine.driver import considering, prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.fusion.elementwise import inline_producers
from iree_fusion_ext.ir import arrange, build, build_linalg, graph, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import Reduction
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Read, Scalar, apply
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Softmax, behind_reshapes, shape_of
from iree_fusion_ext.rules import cost, propagate_reshapes
from iree_fusion_ext.rules.reductions.regions import prefer_regular_rows

_MAX_JOINED_OUTPUTS = 4
_MAX_SIBLINGS_SEARCHED = 16


@rule("fuse-reductions", on=Softmax)
def open_softmax(softmax: Softmax) -> Plan:
    """softmax(x)  ->  exp(x - max(x)) / sum(exp(x - max(x))), whose parts can fuse"""
    element, backend = softmax.result.type.element_type, cost.backend()
    if not (backend and cost.current().has_kernels and str(element) in backend.types):
        prefer_regular_rows(shape_of(softmax.source)[softmax.axis])
    across = tuple(Loop(size) for size in shape_of(softmax.source))
    rows = tuple(loop for axis, loop in enumerate(across) if axis != softmax.axis)
    along = {across[softmax.axis]: Loop(across[softmax.axis].size, reduction=True)}

    def reduced(name: str, start: float, value: Scalar) -> Read:
        init = build.fill([loop.size for loop in rows], scalars.number(start, element))
        step = apply(name, scalars.evaluated_at(value, along), Accumulator(0, element))
        return Read(build_linalg.generic(Nest((*rows, *along.values()), (Output(step, rows, init),)))[0], rows)

    def mapped(value: Scalar) -> Read:
        return Read(build_linalg.generic(Nest(across, (Output(value, across),)))[0], across)

    def build_parts() -> list[Value]:
        x = Read(softmax.source, across)
        powers = mapped(apply("math.exp", apply("arith.subf", x, reduced("arith.maxnumf", float("-inf"), x))))
        return [mapped(apply("arith.divf", powers, reduced("arith.addf", 0, powers))).source]

    return Plan([softmax.op], build_parts, "opened a softmax into its reductions")


@rule("fuse-reductions", on=Reduction)
def fuse_into_reduction(op: Reduction) -> Plan | None:
    """sum(f(x))  ->  one reduction that computes f as it goes"""
    return inline_producers(op, cost.current())


@rule("fuse-reductions", on=Structured)
def see_through_reshape(op: Structured) -> Plan | None:
    """sum(reshape(f(x)))  ->  reshape(sum(f(x))), and likewise for a reshape that follows a reduction"""
    sources = [
        Structured.of(behind_reshapes(read.source))
        for read in op.nest.reads
        if behind_reshapes(read.source) != read.source
    ]
    if not any(
        source and (Reduction.accepts(source.nest) or (Reduction.accepts(op.nest) and source.nest.is_elementwise))
        for source in sources
    ):
        return None
    with considering(op.op):
        if plan := propagate_reshapes.sink_reshape(op):
            return plan
    return propagate_reshapes.absorb_unit_reshapes(op)


@rule("fuse-reductions", on=Reduction)
def join_siblings(op: Reduction) -> Plan | None:
    """sum(x), max(x)  ->  one reduction with two results, which reads x once"""
    data = next(
        (read for read in op.nest.reads if set(read.index) == set(op.nest.loops) and arrange.is_projection(read.index)),
        None,
    )
    if data is None:
        return None
    for use in islice(data.source.uses, _MAX_SIBLINGS_SEARCHED):
        other = Reduction.match(use.owner.operation)
        if other is None or other.op == op.op or other.op.block != op.op.block:
            continue
        with considering(other.op):
            return _joined(op, other, data)
    return None


def _joined(op: Reduction, other: Reduction, data: Read) -> Plan:
    twin = next((read for read in other.nest.reads if read.source == data.source), data)
    same = dict(zip(twin.index, data.index, strict=True))
    aligned = set(same) == set(other.nest.loops) and all(a.reduction == b.reduction for a, b in same.items())  # type: ignore[union-attr]
    require(aligned, "different-axes", "the two reductions do not run over the same axes")
    first, second = graph.in_order([op.op, other.op])
    require(
        graph.can_hoist(graph.needs(second), above=first), "dependent", "one reduction needs the result of the other"
    )
    require(
        len(op.nest.outputs) + len(other.nest.outputs) <= _MAX_JOINED_OUTPUTS,
        "too-many-results",
        "the joined reduction would have too many results",
    )
    prefer(
        not cost.will_be_in_a_kernel(op.nest),
        "shares-a-kernel",
        "the reductions can share a kernel as they are",
    )
    nest = Nest.side_by_side([op.nest, other.nest.with_loops(op.nest.loops, same)])  # type: ignore[arg-type]
    return Plan(
        [op.op, other.op],
        lambda: build_linalg.generic(nest),
        "joined two reductions of one tensor",
        at=first,
        members=2,
    )
