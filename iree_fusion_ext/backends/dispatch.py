"""Takes a kernel through its steps, and builds the `flow.dispatch` that calls the result."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from iree_fusion_ext.backends.backend import Backend
from iree_fusion_ext.ir import build, build_flow, graph
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.expr import Index
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel import host_scalars, nibbles, verifier
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.kernel.printer import Printer, indented
from iree_fusion_ext.schedule import blocking, packing, printer, program
from iree_fusion_ext.schedule.choose import choose
from iree_fusion_ext.schedule.lower import lower
from iree_fusion_ext.schedule.schedule import Packing, Schedule


@dataclass(frozen=True)
class Scheduled:
    kernel: Kernel
    schedule: Schedule
    backend: Backend

    @staticmethod
    def of(kernel: Kernel, backend: Backend) -> Scheduled:
        kernel = kernel.rewritten(host_scalars.inlined)
        verifier.verify(kernel)
        staging = blocking.staging_of(kernel, backend.machine, backend.choices)
        schedule = choose(kernel, staging, backend.machine, backend.choices)
        verifier.verify(schedule.kernel)
        return Scheduled(kernel, schedule, backend)

    def described(self) -> str:
        steps = ["kernel:", *indented(Printer(self.kernel).kernel(self.kernel))]
        steps += printer.described(self.schedule, lower(self.schedule))
        return "\n".join([_label(self.schedule.kernel), *indented(steps)])

    def dispatch(self, root: Operation, into: Value | None = None) -> list[Value]:
        """Builds the call, and any packing before it. Returns what stands for the results of `root`."""
        copies = {each.packed.buffer: self._packed(each, root) for each in self.schedule.packings}
        shapes = [shape_of(result) for result in root.results]
        return self._call(self.schedule, copies, shapes, into or self.kernel.overwrites, root)

    def _packed(self, each: Packing, root: Operation) -> Value:
        buffer = each.packed.buffer
        if (array := packing.as_array(each)) is not None:
            is_nibble = nibbles.is_nibble(buffer.element)
            return build.from_array(array, mlir.IntegerType.get_signless(8) if is_nibble else buffer.element)
        return self._call(packing.as_copy(each, self.backend.machine), {}, [(buffer.size,)], None, root)[0]

    def _call(
        self,
        schedule: Schedule,
        copies: Mapping[Buffer, Value],
        shapes: Sequence[Index],
        into: Value | None,
        root: Operation,
    ) -> list[Value]:
        loops = lower(schedule)
        program.verify(loops)
        executable = self.backend.executable(schedule, loops)
        # Kernels are named by their content, so repeated layers share one.
        name = f"{_label(schedule.kernel)}_{hashlib.sha256(executable.text.encode()).hexdigest()[:12]}"
        _declare(name, executable.text.replace("@kernel", f"@{name}"), root)
        inputs = [copies.get(buffer, buffer.value) for buffer in executable.inputs]
        elements = [target.element for target in schedule.kernel.computes[-1].targets]
        return build_flow.dispatch(
            mlir.ArrayAttr.get([mlir.SymbolRefAttr.get([name, name])]),
            list(map(build.index_value, executable.workload)),
            [*inputs, *executable.scalars, *map(build.index_value, executable.sizes)],
            list(zip(shapes, elements, strict=True)),
            [] if into is None else [into],
        )


def _label(kernel: Kernel) -> str:
    """What profiles show: the kind of kernel and the sizes of its loops."""
    main = max(kernel.computes, key=lambda compute: (compute.is_product, len(compute.reductions)))
    kind = "contract" if main.is_product else "reduce" if main.reductions else "map"
    kind = "attention" if kernel.stream else "staged" if len(kernel.computes) > 1 else kind
    inner = [kernel.stream] if kernel.stream else [*main.loops, *(main.reductions[0].loops if main.reductions else ())]
    sizes = (str(loop.size) if isinstance(loop.size, int) else "D" for loop in [*kernel.shared, *inner])
    return f"{kind}_{'x'.join(sizes) or '1'}"


def _declare(name: str, text: str, user: Operation) -> None:
    module = graph.module_of(user)
    if name in mlir.SymbolTable(module):
        return
    executable = mlir.Operation.parse(text, source_name=name).operation
    for op in [executable, *(op.operation for op in executable.regions[0].blocks[0].operations)]:
        op.location = user.location
    mlir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]).insert(executable)
