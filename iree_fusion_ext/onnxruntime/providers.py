"""ONNX Runtime's execution providers, as names for our devices."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.onnxruntime.options import refuse
from iree_fusion_ext.runtime import devices

Settings: TypeAlias = Mapping[str, Any]
Requested: TypeAlias = Sequence[str | tuple[str, Settings]]
Chosen: TypeAlias = dict[str, dict[str, str]]

CPU = "CPUExecutionProvider"
_DRIVERS = {"CUDAExecutionProvider": "cuda", "ROCMExecutionProvider": "hip", CPU: "local-task"}
# The starts of the settings that are `device_id` or a hint.
_ACCEPTED = (
    "device_id",
    "arena_",
    "cudnn_",
    "miopen_",
    "do_copy_",
    "enable_",
    "gpu_mem_",
    "prefer_",
    "tunable_",
    "use_",
)


def get_all_providers() -> list[str]:
    return list(_DRIVERS)


def get_available_providers() -> list[str]:
    return list(filter(_is_available, _DRIVERS))


def get_device() -> str:
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def _is_available(provider: str) -> bool:
    return provider in _DRIVERS and bool(devices.devices_of(_DRIVERS[provider]))


def choose(providers: Requested | None, settings: Sequence[Settings] | None) -> Chosen:
    """The first that is available, which runs the whole model, and the CPU, which ONNX Runtime always lists."""
    named = [(provider, {}) if isinstance(provider, str) else provider for provider in providers or ()]
    if settings:
        if len(settings) != len(named):
            raise UsageError("`providers` and `provider_options` must have the same length")
        named = [(name, given) for (name, _), given in zip(named, settings, strict=True)]
    for name, given in named:
        if not _is_available(name):
            warnings.warn(f"the provider {name} is not available, so the next is used", stacklevel=4)
            continue
        if unknown := [key for key in given if name != CPU and not key.startswith(_ACCEPTED)]:
            refuse(f"the option {unknown[0]} of {name}")
        return {name: {key: str(value) for key, value in given.items() if name != CPU}} | {CPU: {}}
    return {CPU: {}}


def device_of(chosen: Chosen) -> str | None:
    """None for the CPU."""
    name, settings = next(iter(chosen.items()))
    return None if name == CPU else f"{_DRIVERS[name]}://{settings.get('device_id', 0)}"
