"""A schedule as text, for people. The words before each `=` are a script's options."""

from __future__ import annotations

from collections.abc import Iterator

from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.kernel.printer import Printer, indented
from iree_fusion_ext.schedule.schedule import Choice, Level, Node, Schedule, Scope, Stage


def described(schedule: Schedule, names: Printer) -> Iterator[str]:
    yield f"threads = {schedule.threads}" if schedule.threads > 1 else f"workgroup_cycles = {schedule.workgroup_cycles}"
    for packing in schedule.packings:
        yield f"pack = true: {names.source(packing.original)} into {names.source(packing.packed)}"
    for buffer, earlier in () if schedule.packings else schedule.earlier.items():
        yield f"split = {names.expr(earlier.kernel.computes[0].loops[0].size)}, into {buffer.name}"
    for node in schedule.body:
        yield from _node(node, names)


def _node(node: Node, names: Printer) -> Iterator[str]:
    match node:
        case Choice():
            yield f"if {names.expr(node.size)} <= {node.most}:"
            yield from indented(_node(node.if_small, names))
            yield "else:"
            yield from indented(_node(node.otherwise, names))
        case Scope():
            yield f"for {', '.join(_shared(level, names) for level in node.levels if level.size != 1) or 'once'}:"
            yield from indented(line for inner in node.body for line in _node(inner, names))
        case Stage():
            for level in node.levels:
                names.call(level.counter, "panel")
                names.call(level.origin, "origin")
            is_threaded = any(level.binding == "threads" for level in node.levels)
            options = ", ".join((_on_threads if is_threaded else _on_lanes)(node, names))
            yield f"{names.source(node.compute.targets[0])}: {options or 'one point'}"
            yield from indented(names.compute(node.compute))


def _shared(level: Level, names: Printer) -> str:
    option = f" with {'chunk' if level.loops[0].reduction else 'block'} = {level.step}"
    return names.loops(level.loops) + option * (level.step > 1)


def _on_lanes(stage: Stage, names: Printer) -> Iterator[str]:
    def quoted(loop: Loop) -> str:
        return f'"{names.variable(loop)}"'

    def tail(level: Level) -> str:
        sizes = map(str, level.smaller if level.tail == "peel" else ())
        return "" if level.tail == "none" else f" (tail: {' '.join([level.tail, *sizes])})"

    if stage.outer:
        yield f"order = [{', '.join(quoted(level.loops[0]) for level in stage.outer)}]"
    yield from (f"{level.binding} by {level.step}" for level in stage.levels if level.binding in ("passes", "helped"))
    if (vector := stage.vector) is not None:
        across = stage.columns or vector
        yield f"vector = {quoted(*vector.loops)}"
        yield f"vectors = {-(-across.step // vector.step)} of {vector.step}{tail(across)}"
    if stage.rows is not None:
        yield f"row = {quoted(*stage.rows.loops)}, rows = {stage.rows.step}{tail(stage.rows)}"
    for reduction in stage.compute.reductions:
        levels = stage.levels_of(reduction)
        steps = [level.step for level in levels if level.binding == "serial"]
        if levels and levels[-1].binding == "lanes":
            yield f"unroll = {levels[-2].in_flight} vectors along {names.variable(*levels[-1].loops)}"
        else:
            yield f"unroll = {steps[-1] if steps else names.expr(Level(reduction.loops).size)}"
    if stage.filling:
        yield "each pass widens its weights first"
    if stage.matrix:
        yield f"{stage.matrix.instruction.name} on {stage.matrix.rows} rows of {stage.matrix.words} words"
    if stage.prefetched or stage.fetched_ahead:
        yield "prefetch = true"


def _on_threads(stage: Stage, names: Printer) -> Iterator[str]:
    if staged := next((level for level in stage.levels if level.binding == "staged"), None):
        yield f"tile = {[level.step for level in stage.outer[-2:]]} by {staged.step} deep"
        if tile := staged.matrices:
            shape, subgroups = ("x".join(map(str, sizes)) for sizes in (tile.instruction.shape, tile.subgroups))
            yield f"{subgroups} subgroups with {shape} matrices of {tile.instruction.element}"
    for whole, own in zip(stage.outer, stage.tile[1::2], strict=True):
        if loops := " ".join(map(names.variable, own.loops)):
            yield f"{own.threads} threads x {whole.step // own.threads} along {loops}"
    if stage.sharing:
        yield f"team = {stage.sharing.threads}{' neighbours' * (stage.sharing.spacing == 1)}"
