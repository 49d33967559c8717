"""Records in a module what it needs of its device."""

from __future__ import annotations

from dataclasses import replace

from iree_fusion_ext.compiler.inspection import Description, machine_of
from iree_fusion_ext.compiler.signatures import declare
from iree_fusion_ext.compiler.targets import Target
from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Module, Type
from iree_fusion_ext.ir.module import all_ops, functions_of
from iree_fusion_ext.ir.tensors import byte_count, is_tensor
from iree_fusion_ext.runtime.requirements import REQUIREMENTS, Requirements
from iree_fusion_ext.target.gpu import Gpu

_VULKAN_FEATURES = {
    "f64": ["fp64"],
    "f16": ["fp16", "b16"],
    "bf16": ["int16", "b16"],
    "i64": ["int64"],
    "i16": ["int16", "b16"],
    "i8": ["int8", "b8"],
    "i1": ["int8", "b8"],
}
# IREE describes NVIDIA's GPUs with CUDA's shared memory, of which Vulkan offers this much.
_MAX_WORKGROUP_BYTES = 48 << 10
# Vulkan promises the first. The drivers of desktop GPUs have at least the second.
_LEAST_BUFFER_BYTES, _DESKTOP_BUFFER_BYTES = 1 << 27, (1 << 31) - 1
_DESKTOP = ("rdna", "cdna", "gfx", "pascal", "volta", "turing", "ampere", "ada", "sm_")


def declare_requirements(module: Module, target: Target) -> None:
    ops = (op for function in functions_of(module) for op in graph.nested(function))
    keeps_state = any(op.name.startswith("util.global.store") for op in ops)
    declare(module, REQUIREMENTS, replace(_of_device(module, target), keeps_state=keeps_state).to_json())


def tensor_types(module: Module) -> list[Type]:
    """That of each tensor that an op makes."""
    return [result.type for op in all_ops(module) for result in op.results if is_tensor(result)]


def buffer_limit(module: Module, target: Target) -> int:
    """Vulkan's `maxStorageBufferRange`, as the device gave it or as its kind has it."""
    is_desktop = Description.of(module).fields.get("arch", "").startswith(_DESKTOP)
    return target.buffer_bytes or (_DESKTOP_BUFFER_BYTES if is_desktop else _LEAST_BUFFER_BYTES)


def most_bytes(module: Module) -> int | None:
    """Of all its tensors together, which no buffer exceeds by much. None if a size is dynamic."""
    tensors = [result for op in all_ops(module) for result in op.results if is_tensor(result)]
    return sum(map(byte_count, tensors)) if all(tensor.type.has_static_shape for tensor in tensors) else None


def _of_device(module: Module, target: Target) -> Requirements:
    device = Description.of(module)
    if device.backend == "llvm-cpu":
        features = [
            feature[1:] for feature in device.fields.get("cpu_features", "").split(",") if feature.startswith("+")
        ]
        return Requirements("local", device.fields["target_triple"].partition("-")[0], features)
    if device.backend != "vulkan-spirv" or "subgroup_size_choices" not in device.fields:
        return Requirements(target.device if device.backend else "", device.fields.get("arch", ""))
    elements = {str(kind.element_type) for kind in tensor_types(module)}
    wanted = {feature for element in elements for feature in _VULKAN_FEATURES.get(element, ())}
    subgroup = [word for word in device.words("subgroup") if word != "none"]
    limit = buffer_limit(module, target)
    gpu = machine_of(module)
    shapes = [matrix.shape for matrix in gpu.matrices] if isinstance(gpu, Gpu) and "f16" in elements else []
    return Requirements(
        "vulkan",
        device.fields["arch"] * (target.buffer_bytes is None),
        [*sorted(wanted & {*device.words("compute"), *device.words("storage")}), *subgroup],
        subgroup_size=device.numbers("subgroup_size_choices")[0] if subgroup else 0,
        workgroup_threads=int(device.fields["max_thread_count_per_workgroup"]),
        workgroup_bytes=min(int(device.fields["max_workgroup_memory_bytes"]), _MAX_WORKGROUP_BYTES),
        buffer_bytes=min(max(2 * (most_bytes(module) or limit), _LEAST_BUFFER_BYTES), limit),
        matrix_shape=next(iter(shapes), ()),
    )
