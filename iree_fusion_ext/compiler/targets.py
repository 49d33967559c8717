"""What `--target` means: IREE's flags, a default script and costs."""

from __future__ import annotations

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from iree_fusion_ext.compiler import flags
from iree_fusion_ext.compiler.versions import TRANSFORMS
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.runtime import architectures, devices, vulkan
from iree_fusion_ext.target.costs import AARCH64, CPU, GPU, ROCM, Costs

_FAMILY_OF_BACKEND = {
    "vulkan": "vulkan",
    "vulkan-spirv": "vulkan",
    "hip": "rocm",
    "rocm": "rocm",
    "amdgpu": "rocm",
    "cuda": "cuda",
    "metal": "gpu",
    "metal-spirv": "gpu",
}
_DEVICE_FLAGS = ("iree-hal-target-device", "iree-hal-target-backends")
_CPU_FLAGS = ("iree-llvmcpu-target-cpu", "iree-llvmcpu-target-cpu-features", "iree-llvmcpu-target-triple")
_ARM_TRIPLES = ("aarch64", "arm64")
_ARM_PROCESSOR = re.compile(r"neoverse-|cortex-|ampere1|grace|a64fx")


@dataclass(frozen=True)
class Target:
    name: str
    family: str
    flags: tuple[str, ...]
    is_aarch64: bool = False
    buffer_bytes: int | None = None
    """The longest buffer that a shader takes, if a Vulkan device was asked."""

    @property
    def script(self) -> Path:
        return TRANSFORMS / ("cpu.mlir" if self.family == "cpu" else "gpu.mlir")

    @property
    def costs(self) -> Costs:
        return {"cpu": AARCH64 if self.is_aarch64 else CPU, "rocm": ROCM}.get(self.family, GPU)

    @property
    def device(self) -> str:
        """The runtime's driver for modules of this target."""
        return architectures.driver_of(self.family)


def is_target_flag(flag: str) -> bool:
    return flags.name_of(flag).startswith(
        (*_DEVICE_FLAGS, "iree-hal-local", "iree-llvmcpu", "iree-vulkan", "iree-rocm", "iree-hip", "iree-cuda")
    )


def resolve(name: str | None, user_flags: Sequence[str] = (), device: str | None = None) -> Target:
    """The target called `name`, or else the one that the user's IREE flags select.

    `device` is the one to ask for its architecture, and implies the target if there is no `name`.
    """
    name = name or (device and devices.target_for(device))
    backends = [
        word
        for flag in _DEVICE_FLAGS
        for value in flags.values_of(flag, user_flags)
        for word in re.findall(r"[\w-]+", value)
    ]
    if backends:
        family = next((_FAMILY_OF_BACKEND[backend] for backend in backends if backend in _FAMILY_OF_BACKEND), "cpu")
        if family != "cpu":
            return Target(family, family, ())
    family, _, architecture = (name or "cpu").partition(":")
    family = _FAMILY_OF_BACKEND.get(family, family)
    if family == "cpu" or backends:
        return _cpu(architecture if family == "cpu" else "", user_flags)
    if family not in architectures.KNOWN:
        raise UsageError(
            f"there is no target '{name}'; the targets are cpu, cpu:NAME, vulkan, vulkan:ARCH, rocm:ARCH and cuda:ARCH"
        )
    driver = f"--iree-hal-target-device={architectures.driver_of(family)}"
    if flags.has(user_flags, f"iree-{family}-target"):
        return Target(family, family, (driver,))
    if family == "vulkan" and not architecture:
        can = vulkan.capabilities(architectures.require_device(family, device).path)
        return Target(family, family, (f"--iree-hal-target-device=gpu={_described(can)}",), False, can.buffer_bytes)
    architecture = architectures.nearest(family, architecture or architectures.of_device(family, device))
    return Target(f"{family}:{architecture}", family, (driver, f"--iree-{family}-target={architecture}"))


def _described(can: vulkan.Capabilities) -> str:
    # IREE's reductions shuffle across a subgroup of the declared size, but do not require that size of the driver.
    # Without subgroup operations, the size only guides tiling.
    subgroup = [] if can.subgroup_size_varies else can.subgroup
    processor = (
        f"compute = {'|'.join(can.compute)}, storage = {'|'.join(can.storage)}, "
        f"subgroup = {'|'.join(subgroup) or 'none'}, "
        f"subgroup_size_choices = [{can.subgroup_size}], max_workgroup_sizes = {can.workgroup_sizes}, "
        f"max_thread_count_per_workgroup = {can.workgroup_threads}, "
        f"max_workgroup_memory_bytes = {can.workgroup_bytes}, "
        f"max_workgroup_counts = {can.workgroup_counts}"
    )
    features, ours = f"spirv:v{can.spirv_version},cap:Shader", ""
    # IREE can only name the shapes of certain GPUs, so its own kernels do without.
    if shape := max((shape for shape in can.matrix_shapes if set(shape) <= {8, 16}), default=None):
        features += ",cap:CooperativeMatrixKHR,ext:SPV_KHR_cooperative_matrix"
        ours = f", iree_fusion.cooperative_matrix = {list(shape)}"
    gpu = f'#iree_gpu.target<arch = "queried", features = "{features}", wgp = <{processor}>>'
    executable = (
        f'#hal.executable.target<"vulkan-spirv", "vulkan-spirv-fb", {{iree_codegen.target_info = {gpu}{ours}}}>'
    )
    return f'#hal.device.target<"vulkan", [{executable}]> : !hal.device'


def _cpu(processor: str, user_flags: Sequence[str]) -> Target:
    ours = []
    if not flags.has(user_flags, "iree-hal-target-backends"):
        ours += ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    triple = [platform.machine(), *flags.values_of("iree-llvmcpu-target-triple", user_flags)][-1]
    if _ARM_PROCESSOR.match(processor) and not triple.startswith(_ARM_TRIPLES):
        triple = "aarch64-linux-gnu"
        ours.append(f"--iree-llvmcpu-target-triple={triple}")
    if processor or not flags.has(user_flags, *_CPU_FLAGS):
        ours.append(f"--iree-llvmcpu-target-cpu={processor or 'host'}")
    return Target(f"cpu:{processor}" if processor else "cpu", "cpu", tuple(ours), triple.startswith(_ARM_TRIPLES))
