"""Wraps typed loops as a `stream.executable`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from iree_fusion_ext.backends.printer import Printer
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.lowering.program import WORKGROUP, WORKGROUPS, Program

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


@dataclass(frozen=True)
class Executable:
    text: str
    """A `stream.executable` whose own name and whose function's are both `@kernel`."""
    workload: list[str]
    """The sizes that the number of workgroups depends on."""
    inputs: list[Buffer]
    parameters: list[str]
    sizes: list[str]
    """The function takes these three in turn, and then the results."""


def executable_of(program: Program, results: Sequence[Buffer], code: Printer) -> Executable:
    host = Printer()
    host.block(program.before_launch)
    grid = ", ".join(map(host.name_of, (program.workgroups, 1, 1)))
    with code.scope():
        for variable, query in ((WORKGROUP, "id"), (WORKGROUPS, "count")):
            code.define(
                variable, code.cast(code.let(f"stream.dispatch.workgroup.{query}[0] : index"), "index", code.word)
            )
        code.block(program.body)
    body, code.lines = code.lines, []
    _define_buffers(code, results)
    inputs = [buffer for buffer in code.buffers if not buffer.is_scratch and buffer not in results]
    arguments = [
        *(f"{code.buffers[buffer]}_binding: !stream.binding" for buffer in inputs),
        *(f"%{name}: {type_}" for name, type_ in code.parameters.items()),
        *(f"%{name}: index" for name in code.sizes),
        *(f"{code.buffers.get(buffer, f'%{buffer.name}')}_binding: !stream.binding" for buffer in results),
    ]
    text = _EXECUTABLE.format(
        workload=", ".join(f"%{name}: index" for name in host.sizes),
        launch="\n".join([*host.lines, f"stream.return {grid} : index, index, index"]),
        arguments=", ".join(arguments),
        translation=code.translation,
        body="\n".join([*code.lines, *body]),
    )
    return Executable(text, list(host.sizes), inputs, list(code.parameters), list(code.sizes))


def _define_buffers(code: Printer, results: Sequence[Buffer]) -> None:
    """These lines go ahead of the body, which has already named the buffers."""
    for buffer, name in code.buffers.items():
        if buffer.is_scratch and buffer not in results:
            code.lines.append(f"{name} = {code.allocation(buffer)}")
            continue
        size = "" if isinstance(buffer.size, int) else f"{{{code.name_of(buffer.size)}}}"
        binding = f"{name}_binding[{code.binding_offset()}] : !stream.binding"
        code.lines.append(f"{name} = stream.binding.subspan {binding} -> {code.memref_of(buffer)}{size}")
