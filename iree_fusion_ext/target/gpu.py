"""What a schedule needs to know about a GPU."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from iree_fusion_ext.target.instructions import Instruction
from iree_fusion_ext.target.matrices import MATRICES, Matrix, cooperative

# The multiprocessors of each architecture's larger products. A target that names a product has its own number.
_UNITS = {"sm_60": 56, "sm_70": 80, "sm_75": 68, "sm_80": 108, "sm_86": 82, "sm_87": 16, "sm_89": 128, "sm_120": 170}
_UNITS |= {"gfx908": 120, "gfx90a": 104, "gfx942": 304, "gfx950": 256, "gfx1100": 48, "gfx1101": 30, "gfx1103": 6}
_UNITS |= {"gfx1150": 8, "gfx1151": 20, "gfx1200": 16, "gfx1201": 32, "sm_121": 48, "valhall4": 16, "adreno": 4}
_USUAL_UNITS = 64
# With more for each workgroup, too few of them would fit a multiprocessor to hide its waits.
_MAX_SHARED_BYTES = 48 * 1024
_NEEDS = {"f32": ("fp32", "b32"), "f16": ("fp16", "b16"), "i1": ("int8", "b8"), "i4": ("int8", "b8")}
_NEEDS |= {"bf16": ("int16", "b16")}  # A kernel moves its bits, and computes in f32.
_NEEDS |= {f"i{bits}": (f"int{bits}", f"b{bits}") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Gpu:
    units: int
    """Multiprocessors, each of which runs whole workgroups."""
    types: frozenset[str]
    """Those that it both stores and computes in."""
    matrices: tuple[Matrix, ...]
    subgroup: int
    """How many neighbouring threads can shuffle values."""
    max_threads: int
    max_workgroups: int
    shared_bytes: int
    backend: str
    """As IREE names it."""
    instructions: tuple[Instruction, ...] = ()

    @property
    def is_vulkan(self) -> bool:
        return self.backend == "vulkan-spirv"

    @property
    def matrix_types(self) -> set[str]:
        return {matrix.element for matrix in self.matrices}

    @staticmethod
    def of(
        architecture: str,
        units: int,
        arithmetic: Collection[str],
        storage: Collection[str],
        matrix_instructions: Collection[str],
        cooperative_shape: Sequence[int],
        subgroup: int,
        max_threads: int,
        max_workgroups: int,
        shared_bytes: int,
        backend: str,
    ) -> Gpu:
        """From the words of IREE's `#iree_gpu.target`. An instruction is named like `MFMA_F32_16x16x16_F16`."""
        return Gpu(
            units or _UNITS.get(architecture, _USUAL_UNITS),
            frozenset(
                name for name, (computed, stored) in _NEEDS.items() if computed in arithmetic and stored in storage
            ),
            _matrices(matrix_instructions, cooperative_shape, subgroup, backend),
            subgroup,
            max_threads,
            max_workgroups,
            min(shared_bytes, _MAX_SHARED_BYTES),
            backend,
        )


def _matrices(names: Collection[str], shape: Sequence[int], subgroup: int, backend: str) -> tuple[Matrix, ...]:
    if backend != "vulkan-spirv":
        return tuple(matrix for matrix in MATRICES if matrix.feature in names and matrix.threads == subgroup)
    shape = shape or [16, 16, 16] * any(name.endswith("F32_16x16x16_F16") for name in names)
    return (cooperative((shape[0], shape[1], shape[2]), subgroup),) if shape and subgroup > 1 else ()
