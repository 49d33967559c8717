"""What `--target` means: IREE's flags, a default script and costs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from iree_fusion_ext.compiler import flags
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.rules import cost

_PACKAGE = Path(__file__).parent.parent
# Inside the package in a wheel, beside it in a checkout.
TRANSFORMS = _PACKAGE / "transforms" if (_PACKAGE / "transforms").is_dir() else _PACKAGE.parent / "transforms"

_FAMILY_OF_BACKEND = {"vulkan": "vulkan", "vulkan-spirv": "vulkan", "hip": "rocm", "rocm": "rocm", "amdgpu": "rocm", "cuda": "cuda", "metal": "gpu", "metal-spirv": "gpu"}
_DEVICE_FLAGS = ("iree-hal-target-device", "iree-hal-target-backends")
_CPU_FLAGS = ("iree-llvmcpu-target-cpu", "iree-llvmcpu-target-cpu-features", "iree-llvmcpu-target-triple")


@dataclass(frozen=True)
class Target:
    name: str
    family: str
    flags: tuple[str, ...]

    @property
    def script(self) -> Path:
        return TRANSFORMS / ("cpu.mlir" if self.family == "cpu" else "gpu.mlir")

    @property
    def costs(self) -> cost.Costs:
        return cost.CPU if self.family == "cpu" else cost.GPU

    @property
    def device(self) -> str:
        """The runtime's driver for modules of this target."""
        return {"cpu": "local-task", "rocm": "hip"}.get(self.family, self.family)


def resolve(name: str | None, user_flags: Sequence[str] = ()) -> Target:
    """The target called `name`, or else the one that the user's IREE flags select."""
    backends = [value.rpartition("=")[2].partition("[")[0] for flag in _DEVICE_FLAGS for value in flags.values_of(flag, user_flags)]
    if backends:
        family = next((_FAMILY_OF_BACKEND[each] for each in backends if each in _FAMILY_OF_BACKEND), "cpu")
        if family != "cpu":
            return Target(family, family, ())
    family, _, architecture = (name or "cpu").partition(":")
    if family == "cpu" or backends:
        return _cpu(architecture if family == "cpu" else "", user_flags)
    raise UsageError(f"there is no target '{name}'; the targets are cpu and cpu:NAME")


def _cpu(processor: str, user_flags: Sequence[str]) -> Target:
    ours = []
    if not flags.has(user_flags, "iree-hal-target-backends"):
        ours += ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    if processor or not flags.has(user_flags, *_CPU_FLAGS):
        ours.append(f"--iree-llvmcpu-target-cpu={processor or 'host'}")
    return Target(f"cpu:{processor}" if processor else "cpu", "cpu", tuple(ours))
