"""Makes an executable of a kernel, and the `flow.dispatch` that calls it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from iree_fusion_ext.ir import build, graph
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.expr import Expr, Index
from iree_fusion_ext.ir.tensors import DYNAMIC, is_tensor, shape_of
from iree_fusion_ext.kernels import functions, host_scalars
from iree_fusion_ext.kernels import schedule as schedules
from iree_fusion_ext.kernels.code import Code
from iree_fusion_ext.kernels.flatten import flatten
from iree_fusion_ext.kernels.kernel import Buffer, Kernel
from iree_fusion_ext.kernels.loops import WORKGROUP, write_kernel
from iree_fusion_ext.kernels.machine import Machine
from iree_fusion_ext.kernels.memory import Memory, memref_type, stored_type
from iree_fusion_ext.kernels.packing import Packing, pack_operands
from iree_fusion_ext.kernels.schedule import Schedule

_EXECUTABLE = """
stream.executable private @{name} {{
  stream.executable.export public @{name} workgroups() -> (index, index, index) {{
    %count = arith.constant {workgroups} : index
    %one = arith.constant 1 : index
    stream.return %count, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func @{name}({arguments}) attributes {{
      translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>
    }} {{
      {body}
      return
    }}
  }}
}}
"""


def dispatch(kernel: Kernel, root: Operation, machine: Machine) -> list[Value]:
    """Builds the call, and any packing before it, at the insertion point. Returns what stands for `root`'s results."""
    kernel = flatten(kernel.rewritten(host_scalars.inlined))
    block_start = kernel.shared[-1] if kernel.block > 1 else None
    chosen = [schedules.choose(stage, machine) for stage in kernel.stages]
    packed = [
        pack_operands(stage, schedule, block_start, machine)
        for stage, schedule in zip(kernel.stages, chosen, strict=True)
    ]
    tensors = {each.packed.source: _packed(each, root, machine) for _, packings in packed for each in packings}
    kernel = Kernel(tuple(stage for stage, _ in packed), kernel.shared, kernel.block)
    return _call(kernel, chosen, tensors, [shape_of(result) for result in root.results], root, machine)


def _packed(packing: Packing, root: Operation, machine: Machine) -> Value:
    buffer = packing.packed.source
    assert isinstance(buffer, Buffer)
    if (array := packing.as_array()) is not None:
        return build.from_array(array, mlir.Type.parse(stored_type(buffer)))
    stage, schedule = packing.as_stage()
    return _call(Kernel((stage,)), [schedule], {}, [(buffer.size,)], root, machine)[0]


def _call(
    kernel: Kernel,
    chosen: Sequence[Schedule],
    tensors: dict[Buffer, Value],
    shapes: Sequence[Index],
    root: Operation,
    machine: Machine,
) -> list[Value]:
    kernel = kernel.rewritten(functions.expanded)
    memory = Memory(Code())
    workgroups = write_kernel(memory, kernel, chosen, machine)
    outputs: list[Buffer] = [store.target.source for store in kernel.stages[-1].stores]
    inputs: dict[Buffer, Value] = {
        buffer: tensors.get(buffer, buffer.value)
        for buffer in memory.buffers
        if buffer not in outputs and (buffer in tensors or buffer.value is not None)
    }
    prologue = _bind(memory, [*inputs, *outputs])
    sizes = memory.code.arguments
    arguments = [
        *(f"{memory.buffers[buffer]}_binding: !stream.binding" for buffer in inputs),
        *(f"{name}: {value.type}" for value, name in memory.scalars.items()),
        *(f"{name}: index" for name in sizes.values()),
        *(f"{memory.buffers[buffer]}_binding: !stream.binding" for buffer in outputs),
    ]
    parts = {
        "workgroups": workgroups,
        "arguments": ", ".join(arguments),
        "body": "\n".join([*prologue, *memory.code.lines]),
    }
    name = f"{_label(kernel)}_{hashlib.sha256(repr(parts).encode()).hexdigest()[:12]}"
    _declare(name, _EXECUTABLE.format(name=name, **parts), root)

    operands = [*inputs.values(), *memory.scalars, *map(build.index_value, sizes)]
    operand_sizes = [
        size
        for value in operands
        if is_tensor(value)
        for size, known in zip(shape_of(value), value.type.shape, strict=True)
        if known == DYNAMIC
    ]
    result_sizes: list[Expr] = [size for shape in shapes for size in shape if not isinstance(size, int)]
    groups = [[], operands, [*map(build.index_value, operand_sizes)], [*map(build.index_value, result_sizes)]]
    op = build.create(
        "flow.dispatch",
        [value for group in groups for value in group],
        [build.tensor_type(shape, buffer.element) for shape, buffer in zip(shapes, outputs, strict=True)],
        entry_points=mlir.ArrayAttr.get([mlir.SymbolRefAttr.get([name, name])]),
        operandSegmentSizes=build.segments(*groups),
    )
    return list(op.results)


def _bind(memory: Memory, bound: Sequence[Buffer]) -> list[str]:
    """The lines that define the workgroup and the buffers, ahead of the body that has already named them."""
    with memory.code.prologue() as lines:
        code = memory.code
        code.do(f"{WORKGROUP.name} = stream.dispatch.workgroup.id[0] : index")
        for buffer, name in memory.buffers.items():
            if buffer not in bound:
                code.do(f"{name} = memref.alloca() alignment = 64 : {memref_type(buffer)}")
                continue
            size = "" if isinstance(buffer.size, int) else f"{{{code.index(buffer.size)}}}"
            binding = f"{name}_binding[{code.index(0)}] : !stream.binding"
            code.do(f"{name} = stream.binding.subspan {binding} -> {memref_type(buffer)}{size}")
    return lines


def _label(kernel: Kernel) -> str:
    """What profiles show: the kind of kernel and the sizes of its loops."""
    stage = max(kernel.stages, key=lambda stage: (any(fold.factors for fold in stage.folds), len(stage.folds)))
    kind = (
        "staged"
        if len(kernel.stages) > 1
        else "contract"
        if any(fold.factors for fold in stage.folds)
        else "reduce"
        if stage.folds
        else "map"
    )
    loops = [*kernel.shared, *stage.loops, *(stage.folds[0].loops if stage.folds else ())]
    return "_".join([kind, "x".join(str(loop.size) if isinstance(loop.size, int) else "D" for loop in loops) or "1"])


def _declare(name: str, text: str, user: Operation) -> None:
    """Kernels are named by their content, so repeated layers share one."""
    module = graph.module_of(user)
    if name in mlir.SymbolTable(module):
        return
    executable = mlir.Operation.parse(text, source_name=name).operation
    for op in [executable, *(op.operation for op in executable.regions[0].blocks[0].operations)]:
        op.location = user.location
    mlir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]).insert(executable)
