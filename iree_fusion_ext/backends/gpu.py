"""The GPU back end: which ops may share a kernel there, and how thread ids, barriers and shuffles are printed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from iree_fusion_ext.backends import support
from iree_fusion_ext.backends.printer import Printer
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import estimate, is_open
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Buffer
from iree_fusion_ext.lowering.program import Op, kind_of
from iree_fusion_ext.schedule.choices import Choices
from iree_fusion_ext.schedule.gpu import blocking
from iree_fusion_ext.schedule.gpu.choose import choose
from iree_fusion_ext.schedule.schedule import Schedule, stages_in
from iree_fusion_ext.target.gpu import Gpu

OPAQUE_ONE = "one"
"""A parameter that is 1. A driver that fuses a product into a sum gets a product with this, and no other."""
# Half of the range, since a position may run a tile or a padding past its end.
_MAX_NARROW_SIZE = 2**30
# One less than IREE binds on CUDA and HIP, to leave room for the pieces of a split reduction.
_MAX_TENSORS = 15
# Vulkan promises 128 bytes. The other is the limit of IREE's runtime.
_VULKAN_PUSH_CONSTANTS, _PUSH_CONSTANTS = 32, 64
# The one that keeps products rounded.
_OWN_ARGUMENTS = 1


@dataclass(frozen=True)
class GpuBackend:
    device: Gpu
    choices: Choices = field(default_factory=Choices)
    stages_operands = True

    @property
    def types(self) -> Collection[str]:
        return self.device.types & support.TYPES

    def obstacle(self, nest: Nest) -> str | None:
        lacking = {str(read.type) for read in nest.reads} - self.device.types
        return f"it works on {min(lacking)}" if lacking else support.obstacle(nest, self.types)

    @property
    def matrix_types(self) -> Collection[str]:
        return self.device.matrix_types

    def can_fuse(self, kernel: Kernel) -> None:
        support.check_size(kernel, _MAX_TENSORS - len(kernel.computes[-1].stores))
        self.can_launch(kernel)
        blocking.staging_of(kernel, self.device, self.choices)

    def prefers_padded_copy(self, apart: Kernel, joined: Kernel, padded: Value) -> bool:
        return False

    def prefers_transposed_copy(self, apart: Kernel, joined: Kernel, transposed: Value, share: float) -> bool:
        return True

    def prefers_patches(self, image: Value) -> bool:
        return False

    def can_launch(self, kernel: Kernel) -> None:
        support.check_push_constants(
            kernel, _OWN_ARGUMENTS, _VULKAN_PUSH_CONSTANTS if self.device.is_vulkan else _PUSH_CONSTANTS
        )

    def search(self, kernel: Kernel) -> Schedule:
        return choose(kernel, self.device, self.choices)

    def printer(self, schedule: Schedule) -> Printer:
        return _GpuPrinter(schedule, self.device)


class _GpuPrinter(Printer):
    def __init__(self, schedule: Schedule, gpu: Gpu) -> None:
        super().__init__(_word(schedule))
        self.gpu = gpu
        subgroup = f" subgroup_size = {gpu.subgroup}" * (gpu.subgroup > 1)
        self.translation = f" workgroup_size = [{schedule.threads}, 1, 1]{subgroup}"

    def memref_of(self, buffer: Buffer) -> str:
        """Tensors can share a binding. Without this layout, IREE silently drops their offsets in it on CUDA."""
        bound = "strided<[1], offset: ?>, #hal.descriptor_type<storage_buffer>"
        return f"{super().memref_of(buffer)[:-1]}, {'#gpu.address_space<workgroup>' if buffer.is_scratch else bound}>"

    def allocation(self, buffer: Buffer) -> str:
        return f"memref.alloc() alignment = 16 : {self.memref_of(buffer)}"

    def binding_offset(self) -> str:
        """For Vulkan, IREE takes the buffers' layout only if it cannot see that an offset is zero."""
        if not self.gpu.is_vulkan:
            return super().binding_offset()
        zero = self.let("stream.dispatch.workgroup.id[1] : index")
        return self.let(f"arith.muli {zero}, {self.let('arith.constant 64 : index')} : index")

    def spelled(self, op: Op, type_: str, operands: Sequence[str]) -> str:
        match op.name:
            case "fma":
                return f"math.fma {', '.join(operands)} : {type_}"
            case "fence":
                self.parameters[OPAQUE_ONE], one = "f32", f"%{OPAQUE_ONE}"
                one = one if type_ == "f32" else self.let(f"arith.truncf {one} : f32 to {type_}")
                return f"arith.mulf {operands[0]}, {one} : {type_}"
            case "thread":
                return self.cast(self.let(f"gpu.thread_id x upper_bound {op.attribute}"), "index", type_)
            case "fill_matrix":
                return f"gpu.subgroup_mma_constant_matrix {operands[0]} : {type_}"
            case "multiply_matrices":
                a, b = (kind_of(factor).element for factor in op.operands[:2])
                return f"gpu.subgroup_mma_compute {', '.join(operands)} : {a}, {b} -> {type_}"
            case "call_for_scalars":
                return self._call_for_scalars(op, type_, operands)
            case "barrier":
                return "gpu.barrier"
            case "exchange":
                # A narrower shuffle than the subgroup does not compile for Vulkan, and is wrong on CUDA.
                by, width = (self.let(f"arith.constant {number} : i32") for number in (op.attribute, self.gpu.subgroup))
                self.lines.append(
                    f"{(pair := self.fresh())}:2 = gpu.shuffle xor {operands[0]}, {by}, {width} : {type_}"
                )
                return f"{pair}#0"
        return super().spelled(op, type_, operands)

    def _call_for_scalars(self, op: Op, type_: str, operands: Sequence[str]) -> str:
        kind = kind_of(op.result or 0)
        struct = f"!llvm.struct<({', '.join([kind.element] * kind.lanes)})>"
        whole = self.let(self.spelled(op._replace(name="call"), struct, operands))
        parts = (self.let(f"llvm.extractvalue {whole}[{lane}] : {struct}") for lane in range(kind.lanes))
        return f"vector.from_elements {', '.join(parts)} : {type_}"

    def accessed(self, op: Op, place: str, memref: str, operands: Sequence[str]) -> str:
        if op.name == "load_matrix":
            layout = f"leadDimension {op.operands[1]}{' transpose' * (op.operands[2] == 1)}"
            return f"gpu.subgroup_mma_load_matrix {place} {layout} : {memref} -> {kind_of(op.result or 0).element}"
        if op.name == "store_matrix":
            types = f"{kind_of(op.operands[1]).element}, {memref}"
            return f"gpu.subgroup_mma_store_matrix {operands[1]}, {place} leadDimension {op.operands[2]} : {types}"
        return super().accessed(op, place, memref, operands)


def _word(schedule: Schedule) -> str:
    """A GPU takes several instructions for arithmetic in 64 bits, which only sizes that are unknown or huge need."""
    kernel = schedule.kernel
    sizes = [access.buffer.size for compute in kernel.computes for access in (*compute.loads, *compute.targets)]
    sizes += [level.size for stage in stages_in(schedule.body) for level in stage.levels]
    sizes += [loop.size for loop in (*kernel.shared, kernel.scan) if loop]
    is_static = not any(map(is_open, [*sizes, *(expr for compute in kernel.computes for expr in compute.exprs())]))
    return "i32" if is_static and max(map(estimate, sizes)) <= _MAX_NARROW_SIZE else "index"
