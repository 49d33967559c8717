"""What the IR says about the machine it is meant for, and about the flags that suit it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from iree_fusion_ext.compiler import flags
from iree_fusion_ext.ir import constants, graph
from iree_fusion_ext.ir.bindings import Module, Operation
from iree_fusion_ext.ir.contraction import Contraction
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


def machine_of(module: Module) -> Machine | None:
    """The CPU of a module whose only target is one, as IREE has resolved it. The attribute has no Python class."""
    values = (
        op.attributes["initial_value"]
        for op in top_level(module, "util.global")
        if str(op.attributes["type"]) == "!hal.device" and "initial_value" in op.attributes
    )
    devices = " ".join(map(str, values))
    if re.findall(r'#hal\.executable\.target<"([^"]*)"', devices) != ["llvm-cpu"]:
        return None
    fields = dict(re.findall(r'(\w+) = "?([^" ]*)', devices))
    return Machine.of(
        triple=fields["target_triple"],
        features=fields.get("cpu_features", "").split(","),
        vector_bytes=int(fields["native_vector_size"]),
        stack_bytes=int(fields["max_stack_allocation_size"]),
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
