"""Schedules, lowers and prints a kernel, and builds the `flow.dispatch` that calls it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from iree_fusion_ext.backends.backend import Backend, schedule_of
from iree_fusion_ext.backends.executable import Executable, executable_of
from iree_fusion_ext.backends.gpu import OPAQUE_ONE
from iree_fusion_ext.backends.packed_constants import packed_contents
from iree_fusion_ext.ir import build, build_flow, constants, graph, memo, rounding, scalars
from iree_fusion_ext.ir.bindings import Operation, Type, Value, mlir
from iree_fusion_ext.ir.expr import Index, bounds, substitute, variables
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.ir.withheld import Contents
from iree_fusion_ext.kernel import host_scalars, naming, nibbles, round_trips, verifier
from iree_fusion_ext.kernel.detach import detached
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer, Load, Size
from iree_fusion_ext.kernel.printer import Printer, indented
from iree_fusion_ext.lowering import printer as loop_printer
from iree_fusion_ext.lowering.lower import lower
from iree_fusion_ext.schedule import printer as schedule_printer
from iree_fusion_ext.schedule.schedule import Schedule


@memo.of_context
def _executable_of(schedule: Schedule, backend: Backend) -> Executable:
    results = [target.buffer for target in schedule.kernel.result_targets]
    return executable_of(lower(schedule, backend.device), [*schedule.shared, *results], backend.printer(schedule))


@dataclass(frozen=True)
class Scheduled:
    kernel: Kernel
    backend: Backend
    schedule: Schedule
    operands: Mapping[str, Any]
    """The tensor, scalar or size of the model that each name in the schedule stands for."""

    @staticmethod
    def of(kernel: Kernel, backend: Backend) -> Scheduled:
        kernel = kernel.rewritten(host_scalars.inlined).rewritten(round_trips.shortened)
        verifier.verify(kernel)
        plain, operands = detached(kernel)
        return Scheduled(kernel, backend, schedule_of(plain, backend), operands)

    @property
    def name(self) -> str:
        return naming.name_of(self.schedule.kernel)

    def described(self) -> str:
        names = Printer(self.kernel)
        for name, operand in self.operands.items():
            names.call(operand, name)
        steps = ["kernel:", *indented(names.kernel(self.kernel)), *self._described(self.schedule)]
        return "\n".join([self.name, *indented(steps)])

    def _described(self, schedule: Schedule) -> Iterator[str]:
        for earlier in () if schedule.packings else schedule.earlier.values():
            yield from self._described(earlier)
        names = Printer(schedule.kernel)
        yield from ("schedule:", *indented(schedule_printer.described(schedule, names)))
        yield from ("loops:", *indented(loop_printer.described(lower(schedule, self.backend.device), names)))

    def dispatch(self, root: Operation, into: Value | None = None) -> list[Value]:
        """Builds the call, and any that must come before it. Returns what stands for the results of `root`."""
        results = list(map(_type_of, self.kernel.result_targets))
        if not (shared := self.schedule.shared):
            tied = into or self.kernel.overwrites
            return self._call(self.schedule, results, [] if tied is None else [tied], root)
        zeros = build.fill([shared[0].size], scalars.number(0, shared[0].element))
        results = [*(((buffer.size,), buffer.element) for buffer in shared), *results]
        buffers = [zeros, *(build_flow.alloca(*result) for result in results[1:])]
        return self._call(self.schedule, results, buffers, root)[len(shared) :]

    def _call(
        self, schedule: Schedule, results: Sequence[tuple[Index, Type]], into: Sequence[Value], root: Operation
    ) -> list[Value]:
        executable = _executable_of(schedule, self.backend)
        # Kernels are named by their content, so repeated layers share one.
        name = f"{naming.name_of(schedule.kernel)}_{hashlib.sha256(executable.text.encode()).hexdigest()[:12]}"
        inputs = [self._input(buffer, schedule, root) for buffer in executable.inputs]
        _declare(name, executable.text.replace("@kernel", f"@{name}"), root)
        parameters = [
            rounding.opaque_one(root).value if parameter == OPAQUE_ONE else self.operands[parameter]
            for parameter in executable.parameters
        ]
        return build_flow.dispatch(
            mlir.ArrayAttr.get([mlir.SymbolRefAttr.get([name, name])]),
            [build.index_value(self.operands[size]) for size in executable.workload],
            [*inputs, *parameters, *(build.index_value(self.operands[size]) for size in executable.sizes)],
            results,
            into,
        )

    def _input(self, buffer: Buffer, schedule: Schedule, root: Operation) -> Value:
        for own in schedule.packings:
            is_static = own.packed.buffer == buffer and bounds(own.original.address)
            if is_static and (contents := self._contents(own.original.buffer)):
                return _constant(buffer, constants.mapped(partial(packed_contents, own), contents))
        if buffer not in schedule.earlier:
            # IREE can neither store a constant that ends in half a byte, nor run a kernel on nibbles while it compiles.
            contents = self._contents(buffer) if nibbles.is_nibble(buffer.element) else []
            return _constant(buffer, _in_bytes(contents)) if contents else self.operands[buffer.name]
        sizes = {size: self.operands[size.name] for size in variables(buffer.size) if isinstance(size, Size)}
        [copy] = self._call(schedule.earlier[buffer], [((substitute(buffer.size, sizes),), buffer.element)], [], root)
        return copy

    def _contents(self, buffer: Buffer) -> Contents:
        tensor = self.operands[buffer.name]
        contents = constants.contents_of(tensor, nibbles=True)
        is_in_words = nibbles.is_nibble(tensor.type.element_type) and not nibbles.is_nibble(buffer.element)
        return _in_bytes(contents) if is_in_words else contents


def _type_of(target: Load) -> tuple[Index, Type]:
    return (target.source.size,) if isinstance(target.source, Buffer) else shape_of(target.source), target.element


def _in_bytes(contents: Contents) -> Contents:
    return constants.mapped(lambda array: nibbles.packed(array.ravel()), contents)


def _constant(buffer: Buffer, contents: Contents) -> Value:
    is_nibble = nibbles.is_nibble(buffer.element)
    return build.from_contents(contents, mlir.IntegerType.get_signless(8) if is_nibble else buffer.element)


def _declare(name: str, text: str, user: Operation) -> None:
    module = graph.module_of(user)
    if name in mlir.SymbolTable(module):
        return
    executable = mlir.Operation.parse(text, source_name=name).operation
    for op in [executable, *(op.operation for op in executable.regions[0].blocks[0].operations)]:
        op.location = user.location
    mlir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]).insert(executable)
