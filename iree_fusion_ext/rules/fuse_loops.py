"""`fuse-loops`: a loop of small steps, as in a recurrent layer, runs inside one dispatch."""

from __future__ import annotations

from iree_fusion_ext.backends.cpu import CpuBackend
from iree_fusion_ext.backends.dispatch import Scheduled
from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.fusion.loops import kernel_of
from iree_fusion_ext.ir import build, constants, graph
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.loops import TIE, CountedLoop
from iree_fusion_ext.ir.scalars import PREDICATES
from iree_fusion_ext.ir.tensors import Reshape
from iree_fusion_ext.rules import cost


@rule("fuse-loops", on=CountedLoop, stage="schedule")
def run_inside_a_kernel(loop: CountedLoop) -> Plan | None:
    """for t: h = f(x[t] + h @ W); y[t] = h  ->  one dispatch, in which a thread takes a few sequences to their end"""
    backend = cost.backend()
    if not isinstance(backend, CpuBackend) or not cost.current().has_kernels:
        return None
    prefer(not constants.is_constant_loop(loop.op), "constant-result", "the op is computed ahead of time")
    ops = [op.operation for op in loop.body.operations][:-1]
    checks = [op for op in ops if op.name == "cf.assert"]
    needed = [_ops_behind(op, loop) for op in checks]
    is_pure = all(op in checks or op.name == TIE or graph.is_pure(op) for op in ops)
    require(is_pure and None not in needed, "loop-stays", "its body has side effects, or checks each step")
    found = kernel_of(loop, backend)
    backend.can_fuse(found.kernel)
    scheduled = Scheduled.of(found.kernel, backend)

    def dispatch() -> list[Value | None]:
        for check, before in zip(checks, needed, strict=True):
            _check_ahead(check, before or [], loop)
        stored = dict(zip((result.number for result in found.results), scheduled.dispatch(loop.op), strict=True))
        return [stored.get(number) for number in range(len(loop.op.results))]

    absorbed = [op for op in reversed(found.ops.members) if op.name not in (*Reshape.ROOTS, TIE, "scf.yield")]
    summary = f"made one kernel of a loop of {len(absorbed)} ops"
    return Plan(
        [loop.op], dispatch, summary, members=len(absorbed), absorbs=absorbed, details=lambda: [scheduled.described()]
    )


def _ops_behind(check: Operation, loop: CountedLoop) -> list[Operation] | None:
    """The body's ops that its condition needs, if it holds for all steps where it does for the first and the last."""
    ops = graph.defined_after(check.operands, loop.body.operations[0].operation)
    counting = {loop.counter}
    for op in ops:
        needs = list(graph.needs(op))
        uses = sum(value in counting for value in needs)
        if uses > _is_monotonic(op) or any(value in loop.body.arguments for value in {*needs} - counting):
            return None
        counting.update(op.results if uses else ())
    return None if check.operands[0] in loop.body.arguments else ops


def _is_monotonic(op: Operation) -> bool:
    if op.name == "arith.cmpi":
        return PREDICATES[op.attributes["predicate"].value].startswith("s")
    on_truths = op.name == "arith.ori" and str(op.result.type) == "i1"
    return on_truths or (op.name in ("arith.addi", "arith.subi") and str(op.result.type) == "index")


def _check_ahead(check: Operation, before: list[Operation], loop: CountedLoop) -> None:
    never_runs = build.compare("sle", build.index_value(loop.count), build.index_value(0))
    counts = any(loop.counter in op.operands for op in before)
    for step in (0, loop.count - 1) if counts else (0,):
        copies: dict[Value, Value] = {loop.counter: build.index_value(step)}
        for op in before:
            graph.clone(op, copies)
        holds = copies.get(check.operands[0], check.operands[0])
        graph.clone(check, {check.operands[0]: build.create("arith.ori", [holds, never_runs], [holds.type]).result})
