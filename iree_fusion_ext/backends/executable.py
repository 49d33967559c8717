"""Writes a program of loops as a `stream.executable`. A back end supplies the tiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from iree_fusion_ext.backends.arguments import Arguments
from iree_fusion_ext.backends.code import Code
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Variable
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.schedule.program import WORKGROUP, WORKGROUPS, For, If, Let, Program, Statement, verify

_EXECUTABLE = """
stream.executable private @kernel {{
  stream.executable.export public @kernel workgroups({workload}) -> (index, index, index) {{
    {launch}
  }}
  builtin.module {{
    func.func @kernel({arguments}) attributes {{
      translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline{translation}>
    }} {{
      {body}
      return
    }}
  }}
}}
"""
_OPERATORS = {"min": "minsi", "max": "maxsi", "div": "divui", "mod": "remui"}


@dataclass(frozen=True)
class Executable:
    text: str
    """A `stream.executable` whose own name and whose function's are both `@kernel`."""
    workload: list[Variable]
    """The sizes that the number of workgroups depends on."""
    inputs: list[Buffer]
    scalars: list[Value]
    sizes: list[Variable]
    """The function takes these three in turn, and then the results."""


class Writer:
    """By itself it writes loops and branches, which is all that the host runs."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.code = arguments, arguments.code

    def leaf(self, statement: Statement) -> None:
        raise NotImplementedError

    def allocation(self, buffer: Buffer) -> str:
        raise NotImplementedError

    def binding_offset(self) -> str:
        return self.code.zero("index")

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
                case _:
                    self.leaf(each)

    def workgroup(self, kernel: Kernel, program: Program) -> None:
        self.write(program.body)

    def executable(self, kernel: Kernel, program: Program, translation: str = "") -> Executable:
        verify(program)
        host, code, buffers = Code(), self.code, self.arguments.buffers
        Writer(Arguments(host)).write(program.before_launch)
        host.do(f"stream.return {', '.join(map(host.index, (program.workgroups, 1, 1)))} : index, index, index")

        code.define(WORKGROUP, code.from_index(code.let("stream.dispatch.workgroup.id[0] : index")).name)
        code.define(WORKGROUPS, code.from_index(code.let("stream.dispatch.workgroup.count[0] : index")).name)
        self.workgroup(kernel, program)
        results = list(map(self.arguments.own, kernel.results))
        inputs = [buffer for buffer in buffers if not buffer.is_scratch and buffer not in results]
        prologue = self._bindings()
        arguments = [
            *(f"{buffers[buffer]}_binding: !stream.binding" for buffer in inputs),
            *(f"{name}: {value.type}" for value, name in self.arguments.scalars.items()),
            *(f"{name}: index" for name in code.arguments.values()),
            *(f"{buffers[buffer]}_binding: !stream.binding" for buffer in results),
        ]
        text = _EXECUTABLE.format(
            workload=", ".join(f"{name}: index" for name in host.arguments.values()),
            launch="\n".join(host.lines),
            arguments=", ".join(arguments),
            translation=translation,
            body="\n".join([*prologue, *code.lines]),
        )
        return Executable(text, list(host.arguments), inputs, list(self.arguments.scalars), list(code.arguments))

    def _bindings(self) -> list[str]:
        """The lines that define the buffers, ahead of the body that has already named them."""
        code = self.code
        with code.prologue() as lines:
            for buffer, name in self.arguments.buffers.items():
                if buffer.is_scratch:
                    code.do(f"{name} = {self.allocation(buffer)}")
                    continue
                size = "" if isinstance(buffer.size, int) else f"{{{code.index(buffer.size)}}}"
                binding = f"{name}_binding[{self.binding_offset()}] : !stream.binding"
                code.do(f"{name} = stream.binding.subspan {binding} -> {self.arguments.type_of(buffer)}{size}")
        return lines
