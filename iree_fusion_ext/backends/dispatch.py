"""Takes a kernel through its steps, and builds the `flow.dispatch` that calls the result."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iree_fusion_ext.backends.backend import Backend, Launch
from iree_fusion_ext.ir import build, build_flow, constants, graph
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.expr import Index
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel import host_scalars, naming, nibbles, round_trips, verifier
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.kernel.printer import Printer, indented


@dataclass(frozen=True)
class Scheduled:
    kernel: Kernel
    launch: Launch

    @staticmethod
    def of(kernel: Kernel, backend: Backend) -> Scheduled:
        kernel = kernel.rewritten(host_scalars.inlined).rewritten(round_trips.shortened)
        verifier.verify(kernel)
        launch = backend.scheduled(kernel)
        verifier.verify(launch.kernel)
        return Scheduled(kernel, launch)

    def described(self) -> str:
        steps = ["kernel:", *indented(Printer(self.kernel).kernel(self.kernel)), *self.launch.described()]
        return "\n".join([naming.name_of(self.launch.kernel), *indented(steps)])

    def dispatch(self, root: Operation, into: Value | None = None) -> list[Value]:
        """Builds the call, and any that must come before it. Returns what stands for the results of `root`."""
        shapes = [shape_of(target.source) for target in self.kernel.result_targets]
        shapes += [(each.parts.size,) for each in self.kernel.extremes]
        return _call(self.launch, shapes, into or self.kernel.overwrites, root)


def _prepared(buffer: Buffer, contents: np.ndarray | Launch, root: Operation) -> Value:
    if not isinstance(contents, np.ndarray):
        return _call(contents, [(buffer.size,)], None, root)[0]
    is_nibble = nibbles.is_nibble(buffer.element)
    return build.from_array(contents, mlir.IntegerType.get_signless(8) if is_nibble else buffer.element)


def _tensor_of(buffer: Buffer, root: Operation) -> Value:
    """IREE can neither store a constant that ends in half a byte, nor run a kernel on nibbles while it compiles."""
    array = constants.array_of(buffer.value, nibbles=True) if nibbles.is_nibble(buffer.element) else None
    return buffer.value if array is None else _prepared(buffer, nibbles.packed(array.ravel()), root)


def _call(launch: Launch, shapes: Sequence[Index], into: Value | None, root: Operation) -> list[Value]:
    prepared = {buffer: _prepared(buffer, contents, root) for buffer, contents in launch.prepared().items()}
    executable = launch.executable(root)
    # Kernels are named by their content, so repeated layers share one.
    name = f"{naming.name_of(launch.kernel)}_{hashlib.sha256(executable.text.encode()).hexdigest()[:12]}"
    _declare(name, executable.text.replace("@kernel", f"@{name}"), root)
    inputs = [prepared[buffer] if buffer in prepared else _tensor_of(buffer, root) for buffer in executable.inputs]
    elements = [each.element if each.value is None else each.value.type.element_type for each in launch.kernel.results]
    return build_flow.dispatch(
        mlir.ArrayAttr.get([mlir.SymbolRefAttr.get([name, name])]),
        list(map(build.index_value, executable.workload)),
        [*inputs, *executable.scalars, *map(build.index_value, executable.sizes)],
        list(zip(shapes, elements, strict=True)),
        [] if into is None else [into],
    )


def _declare(name: str, text: str, user: Operation) -> None:
    module = graph.module_of(user)
    if name in mlir.SymbolTable(module):
        return
    executable = mlir.Operation.parse(text, source_name=name).operation
    for op in [executable, *(op.operation for op in executable.regions[0].blocks[0].operations)]:
        op.location = user.location
    mlir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]).insert(executable)
