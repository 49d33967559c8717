"""A GPU's schedule as text, for people. The words before each `=` are a script's options."""

from __future__ import annotations

from collections.abc import Iterator

from iree_fusion_ext.kernel.printer import Printer, indented
from iree_fusion_ext.schedule.gpu.schedule import GpuSchedule, ThreadMapping
from iree_fusion_ext.schedule.printer import loops
from iree_fusion_ext.schedule.program import Program


def described(schedule: GpuSchedule, program: Program) -> list[str]:
    names = Printer(schedule.kernel)
    kernel = ["on buffers:", *indented(names.kernel(schedule.kernel))]
    return [*kernel, "schedule:", *indented(_schedule(schedule, names)), *loops(program, names)]


def _schedule(schedule: GpuSchedule, names: Printer) -> Iterator[str]:
    staging = schedule.staging
    yield f"threads = {schedule.threads}"
    if staging.row is not None:
        yield f"block = {staging.block} of {names.variable(staging.row)}"
    if schedule.kernel.stream is not None:
        yield f"chunk = {staging.chunk}"
    if schedule.partials is not None:
        yield f"split = {names.expr(schedule.partials.kernel.computes[0].loops[0].size)}"
    if schedule.parts > 1:
        yield f"{schedule.parts} workgroups share the last compute"
    for compute, mapping in zip(schedule.kernel.computes, schedule.mappings, strict=True):
        yield f"{names.source(compute.targets[0])}: {', '.join(_mapping(mapping, names)) or 'one point'}"


def _mapping(mapping: ThreadMapping, names: Printer) -> Iterator[str]:
    if mapping.depth:
        yield f"tile = {[axis.tile for axis in mapping.axes[-2:]]} by {mapping.depth} deep"
    for axis in mapping.axes:
        if axis.loops:
            yield f"{axis.threads} threads x {axis.each} along {' '.join(map(names.variable, axis.loops))}"
    if mapping.team > 1:
        yield f"team = {mapping.team}{' neighbours' * mapping.is_team_adjacent}"
