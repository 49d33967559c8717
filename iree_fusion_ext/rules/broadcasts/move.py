"""Broadcasts move across elementwise ops. One test picks the direction, so the two patterns never undo each other."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.engine.driver import is_forced, prefer
from iree_fusion_ext.engine.rule import Gain, Plan, require, rule
from iree_fusion_ext.ir import arrange, build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import is_fusible
from iree_fusion_ext.ir.expr import Loop, iterations, loops_in
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Position, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.rules import cost


@rule("rewrite-broadcasts", on=Elementwise)
def broadcast_the_operands(broadcast: Elementwise, *, onto_operands: bool = True) -> Plan | None:
    """broadcast(f(x, y))  ->  f(broadcast(x), broadcast(y)), when f can then fuse with what follows"""
    if not onto_operands:
        return None
    nest, read = broadcast.nest, broadcast.nest.values[0]
    if len(nest.outputs) > 1 or not isinstance(read, Read) or not arrange.reads_whole_axes(read):
        return None
    narrow = Elementwise.of(read.source)
    added = [loop for loop in nest.loops if loop not in read.index and loop.size != 1]
    if not added or narrow is None or narrow.nest.only_moves_data or not _has_wide_user(broadcast, added):
        return None
    require(
        graph.users(*narrow.op.results) == [broadcast.op], "other-users", "the narrow result is needed elsewhere too"
    )
    require(
        all(map(arrange.reads_whole_axes, narrow.nest.reads)),
        "not-a-broadcast",
        "an operand is read through a window, a stride or a diagonal",
    )
    value = narrow.nest.element(graph.result_number(read.source), read.index)
    prefer(
        _is_cheap_to_repeat(value, nest, added),
        "recomputed",
        f"each element would be computed {iterations(added)} times",
    )

    def build() -> list[Value]:
        loops = tuple(loops_in(*nest.outputs[0].index))
        wide = Nest(nest.loops, (Output(value, nest.outputs[0].index),))
        return build_linalg.generic(
            wide.with_reads({read: Read(arrange.broadcast_to(read, loops), loops) for read in wide.reads})
        )

    return Plan([broadcast.op], build, "moved a broadcast onto an op's operands")


@rule("rewrite-broadcasts", on=Elementwise)
def broadcast_the_result(op: Elementwise) -> Plan | None:
    """f(broadcast(x), broadcast(y))  ->  broadcast(f(x, y)), so that f runs on the small shape"""
    if op.nest.only_moves_data or len(op.nest.outputs) > 1:
        return None
    [value], [output] = _narrowed(op.nest).values, op.nest.outputs
    used = _loops_of(value)
    added = [loop for loop in loops_in(*output.index) if loop not in used and loop.size != 1]
    if not added or (_has_wide_user(op, added) and _is_cheap_to_repeat(value, op.nest, added)):
        return None
    kept = tuple(loop for loop in loops_in(*output.index) if loop not in added)

    def build() -> list[Value]:
        units = {loop: 0 for loop in op.nest.loops if loop not in kept}
        [small] = build_linalg.generic(Nest(kept, (Output(scalars.evaluated_at(value, units), kept),)))
        return [arrange.reshape(arrange.broadcast_to(Read(small, kept), loops_in(*output.index)), output.shape)]

    return Plan(
        [op.op],
        build,
        "moved a broadcast past an op that does not need the wide shape",
        gain=_gain_when_narrow(value, op.nest, added),
    )


def _narrowed(nest: Nest) -> Nest:
    return nest.with_reads({read: constants.splat_of(read.source) or arrange.behind_views(read) for read in nest.reads})


def _loops_of(value: Scalar) -> list[Loop]:
    return loops_in(
        *(expr for read in scalars.find(Read, [value]) for expr in read.index),
        *(position.expr for position in scalars.find(Position, [value])),
    )


def _has_wide_user(op: Elementwise, added: Sequence[Loop]) -> bool:
    """Whether the op could fuse into a user that has to run over the added axes anyway."""
    users = graph.users(op.result)
    user = Structured.match(users[0]) if len(users) == 1 else None
    if user is None or not is_fusible(user.nest):
        return False
    axes = [axis for axis, loop in enumerate(op.nest.outputs[0].index) if loop in added]
    wide = loops_in(*(read.index[axis] for read in user.nest.reads if read.source == op.result for axis in axes))
    others = [
        arrange.behind_views(read)
        for read in user.nest.reads
        if read.source != op.result and not constants.splat_of(read.source)
    ]
    return not user.nest.is_elementwise or any(loop in loops_in(*read.index) for read in others for loop in wide)


def _gain_when_narrow(value: Scalar, nest: Nest, added: Sequence[Loop]) -> Gain:
    repeats = nest.iterations - nest.iterations / iterations(added)
    return Gain(dispatches=-1, operations=scalars.operation_count([value]) * repeats)


def _is_cheap_to_repeat(value: Scalar, nest: Nest, added: Sequence[Loop]) -> bool:
    return is_forced() or cost.current().nanoseconds(_gain_when_narrow(value, nest, added)) <= 0
