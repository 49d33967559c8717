"""A lower bound on the time of a launch, from the emulator's counts and peak rates. It is no measurement."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

from tests.emulator import Command


@dataclass(frozen=True)
class Device:
    units: int
    gigahertz: float
    instructions: int
    """Of whole warps. This and the following are for one multiprocessor in one cycle."""
    cache_bytes: int
    """From the cache that all share. Every sector is taken to hit there."""
    matrix_multiply_adds: dict[str, int]

    def microseconds(self, launch: Command, element: str) -> float:
        cycles = max(
            (launch.instructions + launch.bank_conflicts) / self.instructions,
            32 * launch.sectors / self.cache_bytes,
            launch.matrix_multiply_adds / self.matrix_multiply_adds.get(element, self.matrix_multiply_adds["f16"]),
        )
        return cycles / (self.units * self.share_in_use(launch)) / self.gigahertz / 1000

    def share_in_use(self, launch: Command) -> float:
        """Of the multiprocessors, on average. The last round of workgroups may leave most of them idle."""
        return launch.workgroups / (ceil(launch.workgroups / self.units) * self.units)


# An A100, an MI300X and a Radeon RX 7900 XTX.
DEVICES = {
    "cuda:sm_80": Device(108, 1.41, 4, 48, {"f16": 1024, "i8": 2048}),
    "rocm:gfx942": Device(304, 2.1, 2, 54, {"f32": 128, "f16": 1024, "i8": 2048}),
    "rocm:gfx1100": Device(48, 2.5, 4, 64, {"f16": 512}),
}
