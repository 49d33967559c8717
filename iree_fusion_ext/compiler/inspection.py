"""Reads the target device from a module's attributes, and decides whether IREE's data tiling suits the module."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from iree_fusion_ext.compiler import flags
from iree_fusion_ext.ir import constants, graph
from iree_fusion_ext.ir.bindings import Module, Operation
from iree_fusion_ext.ir.contraction import Contraction
from iree_fusion_ext.ir.module import device_globals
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


@dataclass(frozen=True)
class Description:
    """The target of a module that has one, as IREE has resolved it. The attribute has no Python class."""

    backend: str
    fields: Mapping[str, str]

    @staticmethod
    def of(module: Module) -> Description:
        text = " ".join(str(op.attributes["initial_value"]) for op in device_globals(module))
        backends = re.findall(r'#hal\.executable\.target<"([^"]*)"', text)
        fields = re.findall(r'(\w+) = +(\[[^]{]*]|"[^"]*"|[\w|]+)', text)
        return Description(backends[0] if len(backends) == 1 else "", {name: text.strip('"') for name, text in fields})

    def words(self, name: str) -> list[str]:
        return re.findall(r"\w+", self.fields.get(name, ""))

    def numbers(self, name: str) -> list[int]:
        return list(map(int, self.words(name)))


def machine_of(module: Module) -> Machine | Gpu | None:
    target = Description.of(module)
    if target.backend == "llvm-cpu":
        return Machine.of(
            triple=target.fields["target_triple"],
            features=target.fields.get("cpu_features", "").split(","),
            vector_bytes=int(target.fields["native_vector_size"]),
            stack_bytes=int(target.fields["max_stack_allocation_size"]),
        )
    if target.backend not in ("cuda", "rocm", "vulkan-spirv") or "subgroup_size_choices" not in target.fields:
        return None
    return Gpu.of(
        architecture=target.words("arch")[0],
        units=int(target.fields.get("wgp_count", 0)),
        arithmetic=target.words("compute"),
        storage=target.words("storage"),
        matrix_instructions=target.words("mma"),
        cooperative_shape=target.numbers("cooperative_matrix"),
        subgroup=min(target.numbers("subgroup_size_choices")) if "shuffle" in target.words("subgroup") else 1,
        max_threads=min(int(target.fields["max_thread_count_per_workgroup"]), target.numbers("max_workgroup_sizes")[0]),
        max_workgroups=target.numbers("max_workgroup_counts")[0],
        shared_bytes=int(target.fields["max_workgroup_memory_bytes"]),
        backend=target.backend,
    )


def wants_data_tiling(module: Module, user_flags: Sequence[str]) -> bool:
    """Whether a CPU module leaves IREE a contraction that is worth packing."""
    if flags.has(user_flags, *_DATA_TILING_FLAGS):
        return False
    functions = top_level(module, "util.func")
    contractions = (Contraction.match(op) for function in functions for op in graph.nested(function))
    return any(
        contraction is not None
        and contraction.nest.iterations >= _MIN_TILED_MULTIPLICATIONS
        and not constants.is_constant(contraction.result)
        for contraction in contractions
    )
