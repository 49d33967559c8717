"""Mends what IREE 3.14's importers leave behind: assertions inside linalg bodies, and f64 at a demoted boundary."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Module, Type, Value, mlir
from iree_fusion_ext.ir.build_linalg import mapped
from iree_fusion_ext.ir.module import ops_named
from iree_fusion_ext.ir.scalars import Apply


@legalization
def drop_assertions_in_bodies(module: Module) -> Changes:
    """IREE strips these from every dispatch, and until then they would only keep their op from fusing."""
    for op in ops_named(module, "cf.assert"):
        if op.parent.name.startswith("linalg."):
            yield op.parent, "an assertion in its body is dropped"
            op.erase()


@legalization
def convert_doubles_at_the_boundary(module: Module) -> Changes:
    """IREE demotes an ONNX or Torch model to f32, but still asks its caller for f64, whose bytes it reads as f32."""
    for op in ops_named(module, "hal.tensor.import"):
        if _is_demoted(op.result, declared := op.attributes["target_encoding"].value):
            yield op, "it takes f64, as declared"
            uses = [(use.owner, use.operand_number) for use in op.result.uses]
            with op.context, op.location, mlir.InsertionPoint.after(op):
                op.result.set_type(declared)
                narrow = _converted(op.result, "arith.truncf", mlir.F32Type.get())
            for user, position in uses:
                user.operands[position] = narrow
    for op in ops_named(module, "hal.tensor.export"):
        if _is_demoted(result := op.operands[0], op.attributes["source_encoding"].value):
            yield op, "it gives f64, as declared"
            # The caller's fence is signalled at the barrier, so the conversion has to come first.
            barrier = graph.producer(result, "hal.tensor.barrier")
            user, position = (op, 0) if barrier is None else (barrier, graph.result_number(result))
            with op.context, op.location, mlir.InsertionPoint(user):
                user.operands[position] = wide = _converted(user.operands[position], "arith.extf", mlir.F64Type.get())
            op.operands[0].set_type(wide.type)


def _is_demoted(value: Value, declared: Type) -> bool:
    elements = str(value.type.element_type), str(declared.element_type)
    return elements == ("f32", "f64") and value.type.shape == declared.shape


def _converted(value: Value, name: str, element: Type) -> Value:
    return mapped(value, lambda read: Apply(name, (read,), element))
