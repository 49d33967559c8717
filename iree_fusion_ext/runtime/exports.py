"""What a module says about its functions. The runtime's bindings fail on any of it that is not UTF-8."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime.devices import RUNTIME_ERRORS, status_of

if TYPE_CHECKING:
    import iree.runtime as rt

EXPLANATION = "iree_fusion.explanation"
EXPLANATION_VERSION = 1
ROUNDS = "iree_fusion.rounds"
"""The entry of a function whose products may round their operands."""
KEEP_WORKSPACES = "__keep_workspaces"
"""A function of some modules. After a call of it they keep large buffers, and their calls must take turns."""
_ALIGNMENT = 4096


def load(contents: bytes, name: str, instance: rt.VmInstance | None = None) -> rt.VmModule:
    import iree.runtime as rt

    try:
        return rt.VmModule.wrap_buffer(instance or rt.VmInstance(), _in_large_pages(contents))
    except RUNTIME_ERRORS as error:
        raise FusionError(
            f"{name} is damaged, or was compiled by another version of IREE: {status_of(error)}"
        ) from None


def _in_large_pages(contents: bytes) -> np.ndarray:
    """NumPy asks Linux for those. The weights are used where they lie, and small pages slow their streaming."""
    room = np.empty(len(contents) + _ALIGNMENT, np.uint8)
    aligned = room[-room.ctypes.data % _ALIGNMENT :][: len(contents)]
    aligned[:] = np.frombuffer(contents, np.uint8)
    return aligned


def explanation(module: rt.VmModule) -> dict[str, Any] | None:
    """What `compile` recorded for `explain`. None if it is absent, or of a later version."""
    fields = json.loads(entry(module, EXPLANATION))
    return fields if fields.get("version") == EXPLANATION_VERSION else None


def kernel_locations(module: rt.VmModule) -> dict[str, str]:
    """Where each of our kernels first comes from in the model."""
    nodes = (explanation(module) or {}).get("nodes", [])
    return {node["kernel"]: node["location"] for node in reversed(nodes) if node["kernel"]}


def entry(module: rt.VmModule, key: str) -> str:
    """The JSON that one of its functions holds about the whole module."""
    texts = (reflection(module.lookup_function(name)).get(key) for name in function_names(module))
    return next(filter(None, texts), "{}")


def function_names(module: rt.VmModule) -> list[str]:
    try:
        return [name for name in module.function_names if not name.startswith("__") and not name.endswith("$async")]
    except RuntimeError:
        raise FusionError(
            "a public function's name is not UTF-8, so IREE's Python runtime cannot call this module; "
            "rename the function, or make it private"
        ) from None


def reflection(function: rt.VmFunction) -> dict[str, str]:
    """Empty if unreadable: a function can be called without it."""
    try:
        return function.reflection
    except RuntimeError:
        return {}
