"""IREE's virtual machine rounds a float to the nearest integer, where a cast is to drop the fraction."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, graph, scalars
from iree_fusion_ext.ir.bindings import Module, mlir
from iree_fusion_ext.ir.module import all_ops

_WHOLE = ("math.floor", "math.ceil", "math.round", "math.roundeven")


@legalization
def truncate_before_casts(module: Module) -> Changes:
    for op in all_ops(module):
        if op.name not in ("arith.fptosi", "arith.fptoui") or op.parent.name not in ("util.func", *graph.CONTROL_FLOW):
            continue
        [x] = op.operands
        if not isinstance(x.type, mlir.FloatType) or graph.producer(x, *_WHOLE) is not None:
            continue
        yield op, "the host would round it"
        with op.location, mlir.InsertionPoint(op):
            zero = scalars.number(0, x.type)
            test = scalars.compare_floats("olt", scalars.Outer(x), zero)
            is_negative = build.create(test.name, [x, build.scalar(zero)], [test.type], **dict(test.attributes)).result
            up, down = (build.create(name, [x], [x.type]).result for name in ("math.ceil", "math.floor"))
            op.operands[0] = build.create("arith.select", [is_negative, up, down], [x.type]).result
