"""Lowers a whole schedule: the number of workgroups, the loops that computes share, the barriers and the tiles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from iree_fusion_ext.ir.expr import Expr, Loop, bounds, loops_in, offset, substitute
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.kernel.nodes import Guard
from iree_fusion_ext.lowering import functions, workgroups
from iree_fusion_ext.lowering.builder import Builder
from iree_fusion_ext.lowering.helper import Pair
from iree_fusion_ext.lowering.levels import Cursor, Walk
from iree_fusion_ext.lowering.memory import Memory
from iree_fusion_ext.lowering.program import WORKGROUPS, Program, verify
from iree_fusion_ext.lowering.threads import Threads
from iree_fusion_ext.lowering.tile import Tile
from iree_fusion_ext.lowering.values import Values
from iree_fusion_ext.schedule.schedule import Choice, Node, Schedule, Scope, Stage, stages_in
from iree_fusion_ext.target.gpu import Gpu
from iree_fusion_ext.target.instructions import SCALE
from iree_fusion_ext.target.machine import Machine


def lower(schedule: Schedule, device: Machine | Gpu) -> Program:
    host, code = Builder(), Builder()
    if isinstance(device, Gpu):
        useful = host.let(
            "useful", "min", workgroups.tiles_of(host, schedule.body, "workgroups"), device.max_workgroups
        )
        count, subgroup = host.let("count", "max", useful, 1), device.subgroup
    else:
        count, subgroup = workgroups.count_for(host, schedule), 1
    memory = Memory(code, branches_are_cheap=isinstance(device, Gpu))
    threads = Threads(code, memory, schedule.threads, subgroup, schedule.workspace)
    lowering = _Lowering(Walk(code, threads, count if isinstance(count, int) else WORKGROUPS), memory, device, schedule)
    if any(stage.matrix and stage.matrix.instruction.is_in_tiles for stage in stages_in(schedule.body)):
        code.effect("ask_for_tiles")
    for node in schedule.body:
        lowering.node(node, Cursor())
    verify(program := Program(code.block, count, host.block))
    return program


@dataclass(frozen=True)
class _Lowering:
    walk: Walk
    memory: Memory
    device: Machine | Gpu
    schedule: Schedule

    def node(self, node: Node, cursor: Cursor) -> None:
        code = self.walk.code
        match node:
            case Choice():
                branch = code.branch(code.holds(((node.size, node.most + 1),)))
                for block, variant in ((branch.then, node.if_small), (branch.otherwise, node.otherwise)):
                    with code.into(block):
                        self.node(variant, cursor)
            case Scope(is_paired=True):
                self._paired(node, cursor)
            case Scope():
                self._scope(node, cursor)
            case Stage():
                self._stage(node, cursor)
                if self.walk.threads.count > 1 and node.compute.targets[0].buffer.is_scratch:
                    code.barrier()

    def _scope(self, scope: Scope, outer: Cursor) -> None:
        walk = self.walk
        is_grid = bool(scope.levels) and scope.levels[0].binding == "workgroups"
        for cursor in walk.looped(scope.levels, outer):
            for node in scope.body:
                self.node(node, cursor)
            if is_grid and workgroups.steps_of(walk.code, scope.levels) != walk.workgroups:
                walk.code.barrier()  # The next block stores into the same scratch space.

    def _paired(self, scope: Scope, outer: Cursor) -> None:
        pair = Pair.joined(self.walk.code, self.schedule.shared[0])
        helped = [stage for stage in stages_in(scope.body) if stage.levels and stage.levels[0].binding == "helped"]

        def lower_as_pair(inner: Scope, around: Cursor) -> None:
            for cursor in self.walk.looped(inner.levels, around):
                for node in inner.body:
                    if isinstance(node, Scope):
                        lower_as_pair(node, cursor)
                    elif node in helped:
                        number = cursor.span(inner.levels[0]).start * len(helped) + helped.index(node) + 1
                        for half in pair.halves(node.levels[0], cursor, number):
                            self.node(node, half)
                    else:
                        with pair.as_leader():
                            self.node(node, cursor)

        with pair.as_either():
            lower_as_pair(scope, outer)

    def _stage(self, stage: Stage, outer: Cursor) -> None:
        code, device = self.walk.code, self.device
        if isinstance(device, Machine):
            can_scale = SCALE in device.instructions and stage.vector is not None and stage.vector.step == SCALE.lanes
            stage = replace(stage, compute=stage.compute.rewritten(partial(functions.expanded, can_scale=can_scale)))
        compute = stage.compute
        guarded, bare = (Values(self.memory, device, compute, is_guarded) for is_guarded in (True, False))
        for corner in self._corners(stage, outer):
            interior = self._interior(compute, corner) if isinstance(device, Machine) else ()
            if not interior:
                Tile(self.walk, guarded, stage, corner).lower()
                continue
            branch = code.branch(code.holds(interior))
            for block, values in ((branch.then, bare), (branch.otherwise, guarded)):
                with code.into(block):
                    Tile(self.walk, values, stage, corner).lower()

    def _corners(self, stage: Stage, outer: Cursor) -> Iterator[Cursor]:
        """Of the tiles. It yields inside their loops."""
        if stage.filling is None:
            yield from self.walk.looped(stage.outer, outer)
            return
        for panel in self.walk.looped(stage.outer[:-1], outer):
            self._stage(stage.filling, panel)
            yield from self.walk.looped(stage.outer[-1:], panel)

    def _interior(self, compute: Compute, corner: Cursor) -> Guard:
        """Where no guard cuts through the tile, so that it needs no tests. It is empty if that is not worth a copy."""
        # A tail is too rare, as is a tile that is usually skipped.
        if (
            not compute.guards
            or compute.is_conditional
            or any(span.limit is not None for span in corner.spans.values())
        ):
            return ()
        own = {loop: corner.spans[loop,] for loop in compute.loops if (loop,) in corner.spans}
        reduced = {loop for reduction in compute.reductions for loop in reduction.loops}
        fixed = {loop: position for loop, position in self.walk.point(corner).at.items() if loop not in reduced}
        at = {**fixed, **{loop: span.start + Loop(span.length) for loop, span in own.items()}}
        reach: dict[tuple[Expr, Expr], list[int]] = {}
        for position, size in compute.guards:
            moved = substitute(position, at)
            start = substitute(moved, dict.fromkeys(loops_in(moved), 0))
            start -= offset(start)
            if (limits := bounds(moved - start)) is None:
                return ()
            reach.setdefault((start, size), []).extend(limits)
        return tuple((start + end(ends), size) for (start, size), ends in reach.items() for end in (min, max))
