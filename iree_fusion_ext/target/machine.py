"""What a schedule needs to know about a CPU."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

# Half of a worker thread's stack, which does not grow with the limit that IREE is given.
_MAX_STACK_BYTES = 64 * 1024


@dataclass(frozen=True)
class Machine:
    lanes: int
    """32-bit elements in a vector register."""
    registers: int
    stack_bytes: int
    """IREE's limit for one dispatch."""
    cache_bytes: int = 512 * 1024
    """A core's own cache. IREE's target does not tell, so this is the least that current cores have."""
    workgroup_cycles: int = 24_000
    """Enough work to hide the cost of handing a workgroup out, and little enough for threads to finish together."""

    @staticmethod
    def of(triple: str, features: Collection[str], vector_bytes: int, stack_bytes: int) -> Machine | None:
        """None for an architecture that these schedules are not meant for."""
        stack_bytes = min(stack_bytes, _MAX_STACK_BYTES)
        if triple.startswith("x86_64"):
            return Machine(vector_bytes // 4, 32 if "+avx512f" in features else 16, stack_bytes)
        if triple.startswith(("aarch64", "arm64")):
            return Machine(4, 32, stack_bytes)
        return None
