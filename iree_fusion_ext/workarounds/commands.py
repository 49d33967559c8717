"""IREE gives a GPU's driver commands that it does not take. Most are mended in the HAL dialect."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from iree_fusion_ext.engine.legalization import Changes, Legalization, legalization, needs_flag
from iree_fusion_ext.ir import build, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import describe, device_globals, functions_of, ops_named
from iree_fusion_ext.ir.tensors import size_from

BY_ADDRESS = "--iree-vulkan-dispatch-abi=bda"
"""Vulkan's shaders then get pointers, which have no limit of range."""
_DISPATCH = "hal.command_buffer.dispatch"
_OUT_OF_RANGE = 11
_WITH_POINTERS = "cap:Shader,cap:Int64,cap:PhysicalStorageBufferAddresses,ext:SPV_KHR_physical_storage_buffer"


@needs_flag("--iree-hal-indirect-command-buffers=false")
def record_commands_on_each_call(module: Module) -> Changes:
    """IREE's Vulkan driver replays a command buffer that only fills and copies with the buffers of its first call.

    Which submissions those are is not known yet. It records the others again in any case.
    """
    for function in functions_of(module):
        if "iree.abi.stub" in function.attributes:
            yield function, "no command buffer is kept from call to call"


@legalization
def address_buffers(module: Module) -> Changes:
    """What `BY_ADDRESS` does, which IREE reads only while it resolves a target by its name."""
    for op in device_globals(module):
        description = str(op.attributes["initial_value"])
        if "vulkan-spirv-fb" in description:
            yield op, "its shaders take pointers, and no descriptors"
            description = description.replace("vulkan-spirv-fb", "vulkan-spirv-bda-v1")
            op.attributes["initial_value"] = mlir.Attribute.parse(description.replace("cap:Shader", _WITH_POINTERS))


@legalization
def skip_empty_launches(module: Module) -> Changes:
    """CUDA and HIP refuse a launch of no workgroups."""
    for op in ops_named(module, _DISPATCH):
        counts = [op.opview.workgroup_x, op.opview.workgroup_y, op.opview.workgroup_z]
        if doubtful := list(filter(_may_be_zero, counts)):
            yield op, "it is skipped if it has no workgroups"
            with op.location, mlir.InsertionPoint(op):
                _only_if(_joined("arith.andi", list(map(_is_positive, doubtful))), op)


@legalization
def bind_no_empty_buffers(module: Module) -> Changes:
    """Vulkan has no descriptor of no bytes. The shader never reads that buffer, so any other will do in its place."""
    for op in ops_named(module, _DISPATCH):
        count, lengths = len(op.opview.binding_lengths), list(op.opview.binding_lengths)
        if not any(map(_may_be_zero, lengths)):
            continue
        yield op, "another buffer stands in for an empty one"
        first = len(op.operands) - 3 * count  # The buffers, the offsets and the lengths come last.
        bindings: list[Sequence[Value]] = [list(op.operands)[first + number :: count] for number in range(count)]
        with op.location, mlir.InsertionPoint(op):
            spare = reduce(_unless_empty, bindings)
            for number, binding in enumerate(bindings):
                for part, value in enumerate(_unless_empty(binding, spare)):
                    op.operands[first + part * count + number] = value
            _only_if(_is_positive(spare[-1]), op)


def check_buffer_ranges(limit: int) -> Legalization:
    def check_buffer_ranges(module: Module) -> Changes:
        """IREE never asks for Vulkan's `maxStorageBufferRange`, past which a shader's accesses are undefined."""
        for op in ops_named(module, _DISPATCH):
            if lengths := [length for length in op.opview.binding_lengths if not isinstance(size_from(length), int)]:
                yield op, "the lengths of its buffers are checked"
                problem = f"a buffer at {describe(op.location)} is over this device's {limit} bytes"
                with op.location, mlir.InsertionPoint(op):
                    too_long = build.compare("ugt", _joined("arith.maxui", lengths), build.index_value(limit))
                    _fail_if(too_long, f"{problem}; compile with {BY_ADDRESS}")

    return legalization(check_buffer_ranges)


def fits_descriptors(module: Module, limit: int) -> bool:
    """As far as that is known before a call."""
    lengths = (size_from(length) for op in ops_named(module, _DISPATCH) for length in op.opview.binding_lengths)
    return all(length <= limit for length in lengths if isinstance(length, int))


def _may_be_zero(value: Value) -> bool:
    return graph.producer(value, "arith.constant") is None or size_from(value) == 0


def _is_positive(value: Value) -> Value:
    return build.compare("sgt", value, build.index_value(0))


def _joined(name: str, values: Sequence[Value]) -> Value:
    return reduce(lambda a, b: build.create(name, [a, b], [a.type]).result, values)


def _selected(condition: Value, then: Value, otherwise: Value) -> Value:
    return build.create("arith.select", [condition, then, otherwise], [then.type]).result


def _unless_empty(binding: Sequence[Value], otherwise: Sequence[Value]) -> Sequence[Value]:
    if not _may_be_zero(binding[-1]):
        return binding
    has_bytes = _is_positive(binding[-1])
    return [_selected(has_bytes, *pair) for pair in zip(binding, otherwise, strict=True)]


def _only_if(condition: Value, op: Operation) -> None:
    with mlir.InsertionPoint(build.create("scf.if", [condition], [], 2).regions[0].blocks.append()):
        op.move_before(build.create("scf.yield", [], []))


def _fail_if(condition: Value, message: str) -> None:
    codes = (build.scalar(scalars.number(code, mlir.IntegerType.get_signless(32))) for code in (_OUT_OF_RANGE, 0))
    build.create("util.status.check_ok", [_selected(condition, *codes)], [], message=mlir.StringAttr.get(message))
