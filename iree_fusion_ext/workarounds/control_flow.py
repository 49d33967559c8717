"""Loops and branches over tensors, around which IREE 3.14's scheduler is fragile."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.build_linalg import generic
from iree_fusion_ext.ir.module import all_ops, functions_of
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Outer, Read
from iree_fusion_ext.ir.tensors import behind_reshapes, is_tensor, shape_of


@legalization
def pin_control_flow(module: Module) -> Changes:
    """IREE can put dispatches from before and after a loop or branch into one submission, and then fails on the cycle.

    It moves nothing across a side effect. A barrier on a scalar is one, and waits for no tensor. It also keeps a loop
    with our kernels out of an initializer, where IREE cannot schedule it.
    """
    for op in [op for op in all_ops(module) if op.name in graph.CONTROL_FLOW]:
        scalar = next((n for n, operand in enumerate(op.operands) if not is_tensor(operand)), None)
        if scalar is not None and not _in_dispatch(op) and any(map(is_tensor, op.results)) and not _folds_away(op):
            yield op, "no dispatch may move across it"
            with op.location, mlir.InsertionPoint(op):
                op.operands[scalar] = build.barrier(op.operands[scalar])


def _folds_away(op: Operation) -> bool:
    return constants.is_constant(op.operands[0]) if op.name in graph.BRANCHES else constants.is_constant_loop(op)


@legalization
def separate_carried_tensors(module: Module) -> Changes:
    """IREE packs the results of a submission into one buffer, and loses their offsets if those depend on sizes.

    Its range analysis gives `util.align` no range, so a loop or a branch that also carries an offset of 0 is taken to
    carry nothing else. A copy in a submission of its own starts at 0.
    """
    for function in functions_of(module):
        ops = list(graph.nested(function))
        if all(result.type.has_static_shape for op in ops for result in op.results if is_tensor(result)):
            continue
        for op in (op for op in ops if op.name in graph.CONTROL_FLOW and not _in_dispatch(op)):
            ends = [
                block.operations[len(block.operations) - 1].operation
                for region in op.regions
                for block in region.blocks
            ]
            for user in [op, *ends]:
                for position, value in enumerate(user.operands):
                    if is_tensor(value) and _may_be_packed(value, user, op):
                        yield op, "a tensor that it carries is copied to a buffer of its own"
                        with user.location, mlir.InsertionPoint(user):
                            user.operands[position] = _opaque_copy(value)


def _may_be_packed(value: Value, user: Operation, carrier: Operation) -> bool:
    if graph.producer(behind_reshapes(value)) is None or graph.producer(behind_reshapes(value), "hal.tensor.import"):
        return False
    if user == carrier or not graph.defined_inside(value, carrier):
        return not constants.is_constant(value)
    return any(
        is_tensor(operand) and operand != value and not operand.type.has_static_shape for operand in user.operands
    )


def _opaque_copy(value: Value) -> Value:
    """The barrier starts a submission, and keeps the copy from folding away. One on the tensor would mislead IREE."""
    always = Outer(build.barrier(build.scalar(scalars.number(1, mlir.IntegerType.get_signless(1)))))
    zero = scalars.number(0, value.type.element_type)
    copy = Nest.elementwise(
        shape_of(value), lambda index: scalars.apply("arith.select", always, Read(value, index), zero)
    )
    return build.cast(generic(copy)[0], value.type)


def _in_dispatch(op: Operation) -> bool:
    return not all(outer.name.startswith(("scf.", "util.", "builtin.")) for outer in graph.ancestors(op))
