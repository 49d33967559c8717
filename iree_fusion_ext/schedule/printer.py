"""A schedule and its loops as text, for people. The words before each `=` are a script's options."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.printer import Printer, indented
from iree_fusion_ext.schedule.program import Barrier, For, If, Let, Program, SharedTile, Statement, Tile
from iree_fusion_ext.schedule.schedule import Schedule, Tiling


def described(schedule: Schedule, program: Program) -> list[str]:
    names = Printer(schedule.kernel)
    return [*_variant(schedule, names), *loops(program, names)]


def loops(program: Program, names: Printer) -> list[str]:
    launch = [*_statements(program.before_launch, names), f"{names.expr(program.workgroups)} workgroups"]
    return ["loops:", *indented([*launch, *_statements(program.body, names)])]


def _variant(schedule: Schedule, names: Printer) -> Iterator[str]:
    for tiling in schedule.tilings:
        names.call(tiling.panel, "panel")
        names.call(tiling.lane, "lane")
    yield "on buffers:"
    yield from indented(names.kernel(schedule.kernel))
    yield "schedule:"
    yield from indented(_schedule(schedule, names))
    if schedule.for_few_rows is not None:
        yield f"with at most {schedule.for_few_rows[0]} rows:"
        yield from indented(_variant(schedule.for_few_rows[1], names))


def _schedule(schedule: Schedule, names: Printer) -> Iterator[str]:
    staging = schedule.staging
    yield f"workgroup_cycles = {schedule.workgroup_cycles}"
    if staging.row is not None:
        yield f"block = {staging.block} of {names.variable(staging.row)}"
    if schedule.kernel.stream is not None:
        yield f"chunk = {staging.chunk}"
    for each in schedule.packings:
        yield f"pack = true: {names.source(each.original)} into {names.source(each.packed)}"
    for compute, tiling in zip(schedule.kernel.computes, schedule.tilings, strict=True):
        yield f"{names.source(compute.targets[0])}: {', '.join(_tiling(compute, tiling, names)) or 'one point'}"


def _tiling(compute: Compute, tiling: Tiling, names: Printer) -> Iterator[str]:
    def quoted(loop: Loop) -> str:
        return f'"{names.variable(loop)}"'

    def tail(loop: Loop) -> str:
        split = tiling.split(loop)
        return "" if split.tail == "none" else f" (tail: {' '.join([split.tail, *map(str, split.smaller)])})"

    if tiling.order:
        yield f"order = [{', '.join(map(quoted, tiling.order))}]"
    if tiling.vector is not None:
        vectors = -(-tiling.width // tiling.lanes)
        yield f"vector = {quoted(tiling.vector)}, vectors = {vectors} of {tiling.lanes}{tail(tiling.vector)}"
    if tiling.row is not None:
        yield f"row = {quoted(tiling.row)}, rows = {tiling.rows}{tail(tiling.row)}"
    for each in (tiling.accumulations[reduction.loops] for reduction in compute.reductions):
        yield f"unroll = {each.unroll}" + (f" vectors along {names.variable(each.along)}" if each.along else "")
    if tiling.prefetched:
        yield "prefetch = true"


def _statements(statements: Sequence[Statement], names: Printer) -> Iterator[str]:
    spell = names.expr
    for each in statements:
        match each:
            case Let():
                yield f"{spell(each.variable)} = {each.operator}({spell(each.a)}, {spell(each.b)})"
            case For():
                step = f" by {spell(each.step)}" * (each.step != 1)
                yield f"for {spell(each.counter)} from {spell(each.start)} to {spell(each.stop)}{step}:"
                yield from indented(_statements(each.body, names))
            case If():
                yield f"if {names.guard(tuple(each.bounds))}:"
                yield from indented(_statements(each.then, names))
                yield "else:"
                yield from indented(_statements(each.otherwise, names))
            case Barrier():
                yield "barrier"
            case SharedTile():
                size = "x".join(str(axis.tile) for axis in each.mapping.axes)
                yield f"{size} of {names.source(each.compute.targets[0])} at {', '.join(map(spell, each.starts))}"
            case Tile():
                corner = ", ".join(f"{spell(loop)} = {spell(each.corner[loop])}" for loop in each.tiling.order)
                masked = "" if each.active is None else f", {spell(each.active)} lanes"
                guarded = ", guarded" * bool(each.is_guarded and each.compute.guards)
                target = names.source(each.compute.targets[0])
                yield f"{each.rows}x{each.width} of {target}{f' at {corner}' * bool(corner)}{masked}{guarded}"
