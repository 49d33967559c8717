"""IREE takes a softmax apart too late for its exponential to be expanded, which Vulkan needs for f64."""

from __future__ import annotations

import math

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir.bindings import Module, Value, mlir
from iree_fusion_ext.ir.build_linalg import generic, reduced, summed
from iree_fusion_ext.ir.expr import Index, Loop
from iree_fusion_ext.ir.module import ops_named
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read, Scalar, apply
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.workarounds.doubles.values import Double
from iree_fusion_ext.workarounds.scalar_ops import holds_doubles, replace_results


@legalization
def decompose_softmax_of_doubles(module: Module) -> Changes:
    for op in ops_named(module, "linalg.softmax"):
        if op.results and holds_doubles(op.result.type):
            yield op, "it is written in parts"
            with op.location, mlir.InsertionPoint(op):
                replace_results(op, [_softmax(op.operands[0], op.attributes["dimension"].value)])


def _softmax(scores: Value, axis: int) -> Value:
    shape = shape_of(scores)
    loops = tuple(Loop(size, position == axis) for position, size in enumerate(shape))

    def row(index: Index) -> Index:
        return (*index[:axis], *index[axis + 1 :])

    def with_rows(name: str, tensor: Value, rows: Read, index: Index) -> Scalar:
        return apply(name, Read(tensor, index), Read(rows.source, row(index)))

    peaks = reduced("arith.maximumf", Double.of(-math.inf).node, Read(scores, loops), row(loops), loops)
    [weights] = generic(
        Nest.elementwise(shape, lambda at: apply("math.exp", with_rows("arith.subf", scores, peaks, at)))
    )
    sums = summed(Read(weights, loops), row(loops), loops)
    return generic(Nest.elementwise(shape, lambda at: with_rows("arith.divf", weights, sums, at)))[0]
