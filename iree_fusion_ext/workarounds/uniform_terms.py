"""MLIR's vectorizer skips the reduction of a term that is the same in every iteration: n ones add up to one.

A tensor that is filled with one value becomes such a term once it is inlined, by IREE or by a rule.
"""

from __future__ import annotations

from dataclasses import replace

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Value, mlir
from iree_fusion_ext.ir.build_linalg import generic
from iree_fusion_ext.ir.encoding import DispatchRegion
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Position, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import Pad, Reshape, Slice

_SEARCH_DEPTH = 8


@legalization
def hide_uniform_terms(module: Module) -> Changes:
    """Has each such reduction read its term from a tensor that IREE cannot see into."""
    for op in all_ops(module):
        view = Structured.match(op)
        if view is None or view.nest.is_elementwise:
            continue
        terms = [_uniform_term(output) for output in view.nest.outputs]
        if not any(terms):
            continue
        yield op, "its term, which is the same in every iteration, is hidden"
        with op.location:
            with mlir.InsertionPoint((DispatchRegion.around(op) or view).op):
                outputs = tuple(map(_with_hidden_term, view.nest.outputs, terms))
            with mlir.InsertionPoint(op):
                for old, new in zip(op.results, generic(Nest(view.nest.loops, outputs)), strict=True):
                    old.replace_all_uses_with(new)
        op.erase()


def _uniform_term(output: Output) -> Scalar | None:
    terms = [operand for operand in output.value.operands if not isinstance(operand, Accumulator)]
    return _without_reads(terms[0], _SEARCH_DEPTH) if len(terms) == 1 and len(output.value.operands) == 2 else None


def _with_hidden_term(output: Output, term: Scalar | None) -> Output:
    if term is None:
        return output
    [held] = generic(Nest.elementwise((), lambda _: term))
    hidden = Read(build.barrier(held), ())
    operands = tuple(operand if isinstance(operand, Accumulator) else hidden for operand in output.value.operands)
    # IREE would inline a small literal, and then fail to distribute a reduction that stores into it.
    is_literal = constants.is_literal(output.init) and constants.splat_of(output.init) is None
    init = build.barrier(output.init) if is_literal else output.init
    return replace(output, value=output.value.with_operands(operands), init=init)


def _without_reads(term: Scalar, depth: int) -> Scalar | None:
    """`term` without its reads, if it is the same in every iteration."""
    elements: dict[Scalar, Scalar] = {}
    for node in scalars.walk([term]):
        if isinstance(node, Position | Accumulator):
            return None
        if isinstance(node, Read):
            if (element := _only_element(node.source, depth - 1)) is None:
                return None
            elements[node] = element
    return scalars.rewrite([term], lambda node: elements.get(node, node))[0]


def _only_element(tensor: Value, depth: int) -> Scalar | None:
    if (splat := constants.splat_of(tensor)) is not None or depth == 0:
        return splat
    if (part := Reshape.of(tensor) or Slice.of(tensor)) is not None:
        return _only_element(part.source, depth - 1)
    if (pad := Pad.of(tensor)) is not None:
        fill = scalars.from_outside(pad.fill)
        return fill if _only_element(pad.source, depth - 1) == fill else None
    if (op := Elementwise.of(tensor)) is not None:
        return _without_reads(op.nest.values[graph.result_number(tensor)], depth)
    return None
