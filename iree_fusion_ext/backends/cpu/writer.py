"""Writes the tiles of a program in the vector dialect."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from iree_fusion_ext.backends.arguments import memref_type
from iree_fusion_ext.backends.cpu import functions
from iree_fusion_ext.backends.cpu.code import Code
from iree_fusion_ext.backends.cpu.extremes import ExtremeWriter
from iree_fusion_ext.backends.cpu.memory import Memory
from iree_fusion_ext.backends.cpu.tile import write_tile
from iree_fusion_ext.backends.executable import Writer
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.schedule.program import Program, Statement, Tile
from iree_fusion_ext.target.machine import Machine

_AVX512_LANES = 16


class CpuWriter(Writer):
    def __init__(self, machine: Machine) -> None:
        self.memory, self.machine = Memory(Code()), machine
        super().__init__(self.memory)
        self._expanded: dict[int, Compute] = {}
        self._extremes: list[ExtremeWriter] = []

    def allocation(self, buffer: Buffer) -> str:
        return f"memref.alloca() alignment = 64 : {memref_type(buffer)}"

    def workgroup(self, kernel: Kernel, program: Program) -> None:
        self._extremes = [ExtremeWriter(self.memory, each, self.machine.lanes) for each in kernel.extremes]
        for each in self._extremes:
            each.start()
        self.write(program.body)
        for each in self._extremes:
            each.finish()

    def leaf(self, statement: Statement) -> None:
        assert isinstance(statement, Tile)
        compute = statement.compute
        if id(compute) not in self._expanded:
            can_scale = statement.tiling.lanes == _AVX512_LANES
            self._expanded[id(compute)] = compute.rewritten(partial(functions.expanded, can_scale=can_scale))
        stored = write_tile(self.memory, replace(statement, compute=self._expanded[id(compute)]), self.machine)
        for each in () if compute.targets[0].buffer.is_scratch else self._extremes:
            each.take(stored, statement.tiling.lanes, statement.active)
        for target in compute.targets:
            self.memory.changed(target.buffer)
