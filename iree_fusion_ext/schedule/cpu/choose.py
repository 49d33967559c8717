"""Puts a CPU's whole schedule together: staging, then for each compute its tile, packing, order and reductions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil, prod

from iree_fusion_ext.ir.expr import Loop, estimate, is_open
from iree_fusion_ext.kernel import dots, nibbles
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.kernel.printer import Printer
from iree_fusion_ext.schedule.choices import Choices
from iree_fusion_ext.schedule.cpu import (
    blocking,
    extremes,
    helper,
    matrices,
    packing,
    passes,
    reductions,
    widening,
    windows,
)
from iree_fusion_ext.schedule.cpu.order import in_many_streams, order_of
from iree_fusion_ext.schedule.cpu.tile import Tile
from iree_fusion_ext.schedule.cpu.tile_search import choose_tile
from iree_fusion_ext.schedule.flatten import flatten
from iree_fusion_ext.schedule.schedule import Choice, Level, Node, Packing, Schedule, Scope, Stage, cycles_of
from iree_fusion_ext.schedule.staging import Staging
from iree_fusion_ext.target.instructions import LOOK_UP
from iree_fusion_ext.target.machine import Machine

_SHORT, _PLENTY = 8, 256


def choose(kernel: Kernel, machine: Machine, choices: Choices) -> Schedule:
    staging = blocking.staging_of(kernel, machine, choices)
    choices = replace(choices, pack=choices.pack and kernel.keys is None)
    stagings = [staging] if choices.block else blocking.alternatives(kernel, staging, machine)
    searches = ((search := _Search(machine, choices), *search.kernel(kernel, tried)) for tried in stagings)
    search, flat, node = min(searches, key=lambda found: cycles_of(found[-1]))
    if kernel.keys and staging.row and not isinstance(staging.row.size, int):
        _, row_by_row = search.kernel(kernel, replace(staging, row=None, block=1, rows_left=1))
        node = Choice(staging.row.size, blocking.FEW_ROWS, row_by_row, node)
    node, shared = helper.with_a_helper(node) if isinstance(node, Scope) and not kernel.keys else (node, ())
    body = extremes.around(node, flat.computes[-1].stores, machine.lanes)
    return Schedule(flat, body, search.copies, tuple(search.packings), machine.workgroup_cycles, shared=shared)


class _Search:
    def __init__(self, machine: Machine, choices: Choices) -> None:
        self.machine, self.choices = machine, choices
        self.packings: list[Packing] = []
        self.copies: dict[Buffer, Schedule] = {}

    def kernel(self, kernel: Kernel, staging: Staging) -> tuple[Kernel, Node]:
        kernel = flatten(kernel, staging).rewritten(windows.in_memory_order)
        kernel = kernel.rewritten(partial(dots.with_dot, dots=self.machine.dots))
        kernel = kernel.rewritten(nibbles.looked_up) if LOOK_UP in self.machine.instructions else kernel
        stages = [self._stage(compute, kernel, staging.row) for compute in kernel.computes]
        if len(stages) == 1:
            return kernel, self._whole(stages[0])
        return kernel, Scope(_shared_out(staging.levels(kernel, "serial")), staging.scanned(kernel, stages))

    def _whole(self, stage: Stage) -> Node:
        if self.choices.order or stage.matrix or stage.rows is None:
            return _alone(stage)
        widened = None if self.choices.rows or not self.choices.overlap else widening.widened_once(stage, self.machine)
        if (blocked := widened or passes.in_passes(stage, self.machine)) is None:
            return _alone(stage)
        rows, few = stage.rows.size, widening.FEW_ROWS if widened else passes.FEW_ROWS
        return Choice(rows, few, _alone(stage), _alone(blocked)) if is_open(rows) else _alone(blocked)

    def _stage(self, compute: Compute, kernel: Kernel, first_row: Loop | None) -> Stage:
        machine, choices, name = self.machine, self.choices, Printer(kernel).variable
        tile = choose_tile(compute, machine, choices, name)
        is_chosen = choices.vector or choices.vectors or choices.row or choices.rows
        if len(kernel.computes) == 1 and choices.pack and choices.overlap and not is_chosen:
            compute, tile = min(
                [(compute, tile), *matrices.tiles_for(compute, machine)], key=lambda pair: pair[1].cycles
            )
        compute = self._packed(compute, tile, first_row) if choices.pack else compute
        order = order_of(compute, tile, machine).as_chosen(choices.order, name)
        prefetched = tuple(order.streamed) if choices.prefetch else ()
        if prefetched and tile.across and compute.is_scanned:
            # Of weights that pass through the cache at each step, those read last are still there.
            tile = replace(tile, across=replace(tile.across, alternates=kernel.scan))
        unroll = tile.matrix.words if tile.matrix else choices.unroll or (1 if compute.is_conditional else None)
        reducing = {part.loops: reductions.levels_of(part, tile, machine, unroll) for part in compute.reductions}
        stage = tile.stage(compute, order.loops, [level for levels in reducing.values() for level in levels])
        ahead = tuple(in_many_streams(compute, tile, machine)) if choices.prefetch else ()
        levels = (order.groups, *stage.levels) if order.groups else stage.levels
        stage = replace(stage, levels=levels, prefetched=prefetched, fetched_ahead=ahead)
        return extremes.kept_in_lanes(stage, machine.lanes)

    def _packed(self, compute: Compute, tile: Tile, first_row: Loop | None) -> Compute:
        for load in packing.worth_packing(compute, tile, first_row, self.machine):
            self.packings.append(packed := packing.of(compute, load, tile, f"packed{len(self.packings)}"))
            copy = _alone(packing.as_copy(packed, tile.lanes))
            schedule = Schedule(Kernel((copy.compute,)), (copy,), workgroup_cycles=self.machine.workgroup_cycles)
            self.copies[packed.packed.buffer] = schedule
            compute = compute.with_loads({load: packed.packed})
        return compute


def _alone(stage: Stage) -> Stage:
    return replace(stage, levels=(*_shared_out(stage.outer), *stage.levels[len(stage.outer) :]))


def _shared_out(levels: Sequence[Level]) -> tuple[Level, ...]:
    """Binds the outer ones to workgroups. Short ones stay loops, since finding a tile takes divisions."""
    counts = [ceil(estimate(level.size) / level.step) for level in levels]
    bound = len({level.loops for level in levels if level.binding != "passes"})
    is_static = [isinstance(level.size, int) for level in levels]
    while bound > 1 and is_static[bound - 1]:
        is_short = not all(is_static) and prod(counts[bound - 1 :]) <= _SHORT and prod(counts[: bound - 1]) >= _PLENTY
        if counts[bound - 1] > 1 and not is_short:
            break
        bound -= 1
    return *(replace(level, binding="shares") for level in levels[:bound]), *levels[bound:]
