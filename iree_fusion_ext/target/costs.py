"""What the graph rewrites cost and save on each kind of device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from iree_fusion_ext.engine.rule import Gain
from iree_fusion_ext.target.gpu import Gpu
from iree_fusion_ext.target.machine import Machine


@dataclass(frozen=True)
class Costs:
    dispatch_nanoseconds: float
    bytes_per_nanosecond: float
    operations_per_nanosecond: float
    max_fused_inputs: int
    """Each input takes a binding, of which a dispatch has few."""
    min_fused_rows: int
    """A dispatch that finishes row after row has no more parallelism than it has rows."""
    direct_convolution_slowdown: float
    """IREE's own convolution against its matmul, for the same number of products."""
    implicit_gemm_slowdown: float
    has_kernels: bool = False
    """Whether `form-kernels` follows the graph rules."""
    has_winograd: bool = False
    prefers_size: bool = False
    may_round_to_bf16: bool = False
    is_gpu: bool = False
    tiles_several_results: bool = False
    """Whether IREE's own code for a contraction with several results is as good as for one with one."""
    strided_read_penalty: float = 0.25
    min_rows_to_hide_weights: int = 22
    """A product with fewer rows takes as long as one with this many, waiting for its weights."""
    max_fused_operations: int = 512
    max_repeated_operations: int = 2
    """The most work for each element that is worth doing again to save a read."""
    machine: Machine | Gpu | None = None
    """The device that kernels are scheduled for. None where IREE schedules everything."""

    def on(self, machine: Machine | Gpu | None) -> Costs:
        """The rates are for vectors of up to eight lanes. Not every CPU with sixteen multiplies twice as fast."""
        speed = 1.75 if isinstance(machine, Machine) and machine.lanes > 8 else 1
        return replace(self, machine=machine, operations_per_nanosecond=speed * self.operations_per_nanosecond)

    def nanoseconds(self, gain: Gain) -> float:
        return (
            gain.dispatches * self.dispatch_nanoseconds
            + gain.bytes / self.bytes_per_nanosecond
            + gain.operations / self.operations_per_nanosecond
        )


CPU = Costs(
    dispatch_nanoseconds=3000,
    bytes_per_nanosecond=40,
    operations_per_nanosecond=80,
    max_fused_inputs=16,
    min_fused_rows=1,
    direct_convolution_slowdown=4,
    implicit_gemm_slowdown=30,
)
# With vectors of four lanes, a Neoverse core multiplies at about half the rate, from memory that is as fast.
AARCH64 = replace(CPU, operations_per_nanosecond=40, min_rows_to_hide_weights=11)
GPU = Costs(
    dispatch_nanoseconds=4000,
    bytes_per_nanosecond=1000,
    operations_per_nanosecond=10000,
    max_fused_inputs=12,
    min_fused_rows=16,
    direct_convolution_slowdown=1,
    implicit_gemm_slowdown=2,
    is_gpu=True,
)
ROCM = replace(GPU, tiles_several_results=True)
