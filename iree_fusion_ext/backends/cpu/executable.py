"""Writes a program of loops as a `stream.executable` in the vector dialect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from iree_fusion_ext.backends.backend import Executable
from iree_fusion_ext.backends.cpu import functions
from iree_fusion_ext.backends.cpu.code import Code
from iree_fusion_ext.backends.cpu.memory import Memory, memref_type
from iree_fusion_ext.backends.cpu.tile import write_tile
from iree_fusion_ext.kernel.kernel import Compute
from iree_fusion_ext.schedule.program import WORKGROUP, WORKGROUPS, For, If, Let, Program, Statement, Tile
from iree_fusion_ext.schedule.schedule import Schedule
from iree_fusion_ext.target.machine import Machine

_EXECUTABLE = """
stream.executable private @kernel {{
  stream.executable.export public @kernel workgroups({workload}) -> (index, index, index) {{
    {launch}
  }}
  builtin.module {{
    func.func @kernel({arguments}) attributes {{
      translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>
    }} {{
      {body}
      return
    }}
  }}
}}
"""
_AVX512_LANES = 16
_OPERATORS = {"min": "minsi", "max": "maxsi", "div": "divui", "mod": "remui"}


def executable_of(schedule: Schedule, program: Program, machine: Machine) -> Executable:
    host = Code()
    _Writer(Memory(host), machine).write(program.before_launch)
    host.do(f"stream.return {host.index(program.workgroups)}, {host.index(1)}, {host.index(1)} : index, index, index")

    memory = Memory(code := Code())
    code.define(WORKGROUP, code.let("stream.dispatch.workgroup.id[0] : index"))
    code.define(WORKGROUPS, code.let("stream.dispatch.workgroup.count[0] : index"))
    _Writer(memory, machine).write(program.body)
    results = [memory.own(target.buffer) for target in schedule.kernel.computes[-1].targets]
    inputs = [buffer for buffer in memory.buffers if not buffer.is_scratch and buffer not in results]
    prologue = _bindings(memory)
    arguments = [
        *(f"{memory.buffers[buffer]}_binding: !stream.binding" for buffer in inputs),
        *(f"{name}: {value.type}" for value, name in memory.scalars.items()),
        *(f"{name}: index" for name in code.arguments.values()),
        *(f"{memory.buffers[buffer]}_binding: !stream.binding" for buffer in results),
    ]
    text = _EXECUTABLE.format(
        workload=", ".join(f"{name}: index" for name in host.arguments.values()),
        launch="\n".join(host.lines),
        arguments=", ".join(arguments),
        body="\n".join([*prologue, *code.lines]),
    )
    return Executable(text, list(host.arguments), inputs, list(memory.scalars), list(code.arguments))


def _bindings(memory: Memory) -> list[str]:
    """The lines that define the buffers, ahead of the body that has already named them."""
    code = memory.code
    with code.prologue() as lines:
        for buffer, name in memory.buffers.items():
            if buffer.is_scratch:
                code.do(f"{name} = memref.alloca() alignment = 64 : {memref_type(buffer)}")
                continue
            size = "" if isinstance(buffer.size, int) else f"{{{code.index(buffer.size)}}}"
            binding = f"{name}_binding[{code.index(0)}] : !stream.binding"
            code.do(f"{name} = stream.binding.subspan {binding} -> {memref_type(buffer)}{size}")
    return lines


class _Writer:
    def __init__(self, memory: Memory, machine: Machine) -> None:
        self.memory, self.code, self.machine = memory, memory.code, machine
        self._expanded: dict[int, Compute] = {}

    def write(self, statements: Sequence[Statement]) -> None:
        code = self.code
        for each in statements:
            match each:
                case Let():
                    code.define(each.variable, code.index(code.binary(_OPERATORS[each.operator], each.a, each.b)))
                case For():
                    with code.loop(each.start, each.stop, each.step) as counter:
                        code.define(each.counter, counter)
                        self.write(each.body)
                case If():
                    with code.region(f"scf.if {code.all_of([code.compare('ult', *bound) for bound in each.bounds])}"):
                        self.write(each.then)
                    with code.region("else"):
                        self.write(each.otherwise)
                case Tile():
                    if id(each.compute) not in self._expanded:
                        expanded = partial(functions.expanded, can_scale=each.tiling.lanes == _AVX512_LANES)
                        self._expanded[id(each.compute)] = each.compute.rewritten(expanded)
                    write_tile(self.memory, replace(each, compute=self._expanded[id(each.compute)]), self.machine.lanes)
                    for target in each.compute.targets:
                        code.forget_loads(self.memory.buffers[self.memory.own(target.buffer)])
