"""What a module needs of its device. Without that it would crash or give wrong numbers, so it is refused."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from iree_fusion_ext.runtime import devices, processor, vulkan

REQUIREMENTS = "iree_fusion.requirements"
_VERSION = 1


@dataclass(frozen=True)
class Requirements:
    driver: str = ""
    """`local` for a CPU. It is empty for a module that records nothing, or has several targets."""
    architecture: str = ""
    features: Sequence[str] = ()
    """A CPU's instruction sets, or the types and subgroup operations that Vulkan's shaders use."""
    subgroup_size: int = 0
    """That which the shaders take for granted, if any."""
    workgroup_threads: int = 0
    workgroup_bytes: int = 0
    buffer_bytes: int = 0
    """The most that a Vulkan shader may be given as one buffer."""
    matrix_shape: Sequence[int] = ()
    """Of the cooperative matrices that the shaders use, if any."""
    keeps_state: bool = True
    """Whether a call may leave something for the next one."""

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)})

    @staticmethod
    def from_json(text: str) -> Requirements:
        """Empty if it is of a later version."""
        fields = json.loads(text)
        return Requirements(**fields) if fields.pop("version", None) == _VERSION else Requirements()

    def lacking_on(self, device: str) -> list[str]:
        """The drivers of CUDA and HIP refuse code for another GPU by themselves."""
        driver = devices.driver_in(device)
        if self.driver == "local" and driver.startswith("local"):
            return list(self._lacking_on_this_cpu())
        if self.driver == driver == "vulkan":
            return list(self._lacking_on_vulkan(vulkan.capabilities(devices.find(device).path)))
        return []

    def _lacking_on_this_cpu(self) -> Iterator[str]:
        if processor.architecture_named(self.architecture) != processor.architecture():
            yield f"the architecture {self.architecture}"
        else:
            yield from (feature for feature in self.features if processor.features().get(feature) is False)

    def _lacking_on_vulkan(self, can: vulkan.Capabilities) -> Iterator[str]:
        yield from (feature for feature in self.features if feature not in (*can.compute, *can.storage, *can.subgroup))
        if self.subgroup_size and (can.subgroup_size != self.subgroup_size or can.subgroup_size_varies):
            yield f"subgroups of exactly {self.subgroup_size} threads"
        if self.matrix_shape and tuple(self.matrix_shape) not in can.matrix_shapes:
            yield f"cooperative matrices of {'x'.join(map(str, self.matrix_shape))}"
        if can.workgroup_threads < self.workgroup_threads:
            yield f"workgroups of {self.workgroup_threads} threads"
        if can.workgroup_bytes < self.workgroup_bytes:
            yield f"{self.workgroup_bytes} bytes of shared memory"
        if can.buffer_bytes < self.buffer_bytes:
            yield f"buffers of {self.buffer_bytes} bytes"
