"""What a schedule needs to know about a CPU."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from iree_fusion_ext.target import amx
from iree_fusion_ext.target.instructions import Dot, Instruction, Narrow, available

# Half of a worker thread's stack, which does not grow with the limit that IREE is given.
_MAX_STACK_BYTES = 64 * 1024
CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class Core:
    loads: int
    operations: int
    """How many of each it starts in a cycle, on vectors."""
    latency: int
    """The cycles until a sum can be added to again."""
    cache_way_bytes: int
    """Rows this far apart compete for one set of the first-level cache."""
    spare_registers: int
    """With fewer than this beside a tile's sums and weights, LLVM moves them about in its loop."""


X86 = Core(loads=2, operations=2, latency=4, cache_way_bytes=4096, spare_registers=1)
# A tile that keeps the four ports of a Neoverse V busy does so for the two of a Neoverse N.
NEOVERSE = Core(loads=3, operations=4, latency=4, cache_way_bytes=16384, spare_registers=3)


@dataclass(frozen=True)
class Machine:
    lanes: int
    """32-bit elements in a vector register."""
    registers: int
    stack_bytes: int
    """IREE's limit for one dispatch."""
    instructions: tuple[Instruction, ...] = ()
    core: Core = X86
    cache_bytes: int = 512 * 1024
    """A core's own cache. IREE's target does not tell, so this is the least that current cores have."""
    workgroup_cycles: int = 24_000
    """Enough work to hide the cost of handing a workgroup out, and little enough for threads to finish together."""

    @property
    def dots(self) -> tuple[Dot, ...]:
        return tuple(row for row in self.instructions if isinstance(row, Dot))

    def dots_for(self, weights: Narrow) -> list[Dot]:
        return [dot for dot in self.dots if dot.weights == weights]

    @staticmethod
    def of(triple: str, features: Collection[str], vector_bytes: int, stack_bytes: int) -> Machine | None:
        """None for an architecture that these schedules are not meant for."""
        stack_bytes = min(stack_bytes, _MAX_STACK_BYTES)
        if triple.startswith("x86_64"):
            if "+amx-tile" in features and not amx.may_be_used():
                features = [feature for feature in features if "amx" not in feature]
            registers = 32 if "+avx512f" in features else 16
            return Machine(vector_bytes // 4, registers, stack_bytes, available(features, vector_bytes // 4))
        if triple.startswith(("aarch64", "arm64")):
            return Machine(4, 32, stack_bytes, available(features, 4), NEOVERSE)
        return None
