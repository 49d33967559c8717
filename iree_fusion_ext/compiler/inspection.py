"""What the IR says about the machine it is meant for, and about the flags that suit it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from iree_fusion_ext.compiler import flags
from iree_fusion_ext.ir import constants, graph
from iree_fusion_ext.ir.bindings import Module, Operation
from iree_fusion_ext.ir.contraction import Contraction
from iree_fusion_ext.target.gpu import Gpu
from iree_fusion_ext.target.machine import Machine

_DATA_TILING_FLAGS = (
    "iree-opt-data-tiling",
    "iree-opt-experimental-early-data-tiling",
    "iree-global-opt-data-tiling",
    "iree-dispatch-creation-data-tiling",
)
# Below this many multiplications, packing the operands costs more than it saves.
_MIN_TILED_MULTIPLICATIONS = 32**3


def top_level(module: Module, name: str) -> list[Operation]:
    return [op.operation for op in module.body.operations if op.operation.name == name]


def machine_of(module: Module) -> Machine | Gpu | None:
    """The device of a module that has one target, as IREE has resolved it. The attribute has no Python class."""
    values = (
        op.attributes["initial_value"]
        for op in top_level(module, "util.global")
        if str(op.attributes["type"]) == "!hal.device" and "initial_value" in op.attributes
    )
    devices = " ".join(map(str, values))
    backends = re.findall(r'#hal\.executable\.target<"([^"]*)"', devices)
    if backends in (["cuda"], ["rocm"], ["vulkan-spirv"]):
        return _gpu(devices, backends[0])
    if backends != ["llvm-cpu"]:
        return None
    fields = dict(re.findall(r'(\w+) = "?([^" ]*)', devices))
    return Machine.of(
        triple=fields["target_triple"],
        features=fields.get("cpu_features", "").split(","),
        vector_bytes=int(fields["native_vector_size"]),
        stack_bytes=int(fields["max_stack_allocation_size"]),
    )


def _gpu(target: str, backend: str) -> Gpu | None:
    fields = {name: re.findall(r"\w+", text) for name, text in re.findall(r"(\w+) = (\[[^]]*]|\"?[\w|]+)", target)}
    if "subgroup_size_choices" not in fields:
        return None
    return Gpu.of(
        architecture=fields["arch"][0],
        units=int(fields.get("wgp_count", ["0"])[0]),
        arithmetic=fields["compute"],
        storage=fields["storage"],
        matrix_instructions=fields.get("mma", []),
        subgroup=min(map(int, fields["subgroup_size_choices"])) if "shuffle" in fields["subgroup"] else 1,
        max_threads=min(int(fields["max_thread_count_per_workgroup"][0]), int(fields["max_workgroup_sizes"][0])),
        max_workgroups=int(fields["max_workgroup_counts"][0]),
        shared_bytes=int(fields["max_workgroup_memory_bytes"][0]),
        backend=backend,
    )


def wants_data_tiling(module: Module, user_flags: Sequence[str]) -> bool:
    """Whether a CPU module leaves IREE a contraction that is worth packing."""
    if flags.has(user_flags, *_DATA_TILING_FLAGS):
        return False
    functions = top_level(module, "util.func")
    contractions = (Contraction.match(op) for function in functions for op in graph.nested(function))
    return any(
        each is not None
        and each.nest.iterations >= _MIN_TILED_MULTIPLICATIONS
        and not constants.is_constant(each.result)
        for each in contractions
    )
