"""The CPU back end: which ops may share a kernel there, and how many cycles a kernel is estimated to take."""

from __future__ import annotations

from dataclasses import dataclass, field

from iree_fusion_ext.backends import support
from iree_fusion_ext.backends.backend import schedule_of
from iree_fusion_ext.backends.cpu_printer import CpuPrinter
from iree_fusion_ext.backends.printer import Printer
from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import factors_of
from iree_fusion_ext.ir.expr import is_open, loops_in
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read, Scalar
from iree_fusion_ext.ir.tensors import HALVES, byte_count, shape_of
from iree_fusion_ext.kernel import host_scalars
from iree_fusion_ext.kernel.detach import detached
from iree_fusion_ext.kernel.dots import DotProduct, InBlocks
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Load, Reduce, SumOfProducts, is_weight
from iree_fusion_ext.schedule.choices import Choices
from iree_fusion_ext.schedule.cpu import blocking
from iree_fusion_ext.schedule.cpu.choose import choose
from iree_fusion_ext.schedule.schedule import Schedule, stages_in
from iree_fusion_ext.target.instructions import BF16
from iree_fusion_ext.target.machine import Machine

_MAX_TENSORS = 24
_MAX_PUSH_CONSTANTS = 64
_MAX_EXTREMES = 2
# Estimates are rough, so a copy stays unless it clearly costs more. An image of unknown size may be so small
# that most lanes are idle, or most tiles at its border.
_MARGIN, _FOR_SMALL_IMAGES = 1.1, 1.5
# Of a copy on one core, and how much longer one takes that also transposes.
_DISPATCH_CYCLES, _CACHED_BYTES_PER_CYCLE, _BYTES_PER_CYCLE, _TURNING = 5000, 20, 6, 1.5


@dataclass(frozen=True)
class CpuBackend:
    device: Machine
    choices: Choices = field(default_factory=Choices)
    types = support.TYPES
    stages_operands = False
    matrix_types = frozenset[str]()

    def obstacle(self, nest: Nest) -> str | None:
        if (reason := support.obstacle(nest, support.TYPES)) is not None:
            return reason
        if factors_of(nest) is None or str(nest.values[0].type) in ("f32", *HALVES) or self._takes_integers(nest):
            return None
        return "it is an integer product that no dot product of bytes fits"

    def _takes_integers(self, nest: Nest) -> bool:
        loads = nest.rewritten(lambda node: Load(node.source, node.index) if isinstance(node, Read) else node)
        product = Reduce.carrying(tuple(nest.reduction_loops), (), tuple(loads.values))
        return _is_depthwise(product) or DotProduct.of(product, self.device.dots) is not None

    def can_fuse(self, kernel: Kernel) -> None:
        support.check_size(kernel, _MAX_TENSORS)
        self.can_launch(kernel)
        products = [part for compute in kernel.computes for part in compute.reductions if part.factors]
        narrow = [product for product in products if self._needs_dots(product, kernel)]
        prefer(
            not narrow
            or (len(kernel.computes) == 1 and all(DotProduct.of(product, self.device.dots) for product in narrow)),
            "needs-whole-words",
            "a dot product takes its operands a word at a time, from memory",
        )
        blocking.staging_of(kernel, self.device, self.choices)

    def _needs_dots(self, product: Reduce, kernel: Kernel) -> bool:
        """Whether it would be much slower without them."""
        if str(product.type) == "i32":
            return not _is_depthwise(product)
        if (blocks := InBlocks.of(product)) is not None:
            return blocks.integer.name == "arith.muli"
        weights = [load for load in product.factors if is_weight(load) and str(load.element) == BF16.element]
        is_paired = any(loop.reduction for load in weights for loop in loops_in(*load.index[-1:]))
        is_rounded = all(map(_is_from_bf16, product.multiplied)) if isinstance(product, SumOfProducts) else False
        return is_paired and is_rounded and kernel.scan is None and bool(self.device.dots_for(BF16))

    def prefers_padded_copy(self, apart: Kernel, joined: Kernel, padded: Value) -> bool:
        is_a_copy = not any(compute.reductions or compute.choosing_loops for compute in apart.computes)
        return not is_a_copy and self._saves_less(apart, joined, self.cycles_to_copy(padded))

    def prefers_transposed_copy(self, apart: Kernel, joined: Kernel, transposed: Value, share: float) -> bool:
        return self._saves_less(apart, joined, share * _TURNING * self.cycles_to_copy(transposed))

    def prefers_patches(self, image: Value) -> bool:
        return not any(map(is_open, shape_of(image)[1:])) and byte_count(image) > 4 * self.device.cache_bytes

    def _saves_less(self, apart: Kernel, joined: Kernel, copying: float) -> bool:
        """Whether leaving a copy out saves less than it adds to the kernel."""
        [compute, *others] = apart.computes
        if others or {str(reduction.type) for reduction in compute.reductions} != {"f32"}:
            return True
        return self.cycles(apart) + copying < _MARGIN * self.cycles(joined)

    def cycles(self, kernel: Kernel) -> float:
        schedule = schedule_of(detached(kernel.rewritten(host_scalars.inlined))[0], self)
        sizes = [stage.vector.size for stage in stages_in(schedule.body) if stage.vector]
        sizes += [size for _, size in schedule.kernel.computes[0].guards]
        return schedule.cycles * (_FOR_SMALL_IMAGES if any(map(is_open, sizes)) else 1)

    def cycles_to_copy(self, tensor: Value) -> float:
        size = byte_count(tensor)
        return _DISPATCH_CYCLES + size / (
            _CACHED_BYTES_PER_CYCLE if size <= self.device.cache_bytes else _BYTES_PER_CYCLE
        )

    def can_launch(self, kernel: Kernel) -> None:
        packed = sum(len(part.loads) - 1 for compute in kernel.computes for part in compute.reductions if part.factors)
        support.check_push_constants(kernel, packed + _MAX_EXTREMES, _MAX_PUSH_CONSTANTS)

    def search(self, kernel: Kernel) -> Schedule:
        return choose(kernel, self.device, self.choices)

    def printer(self, schedule: Schedule) -> Printer:
        return CpuPrinter()


def _is_depthwise(product: Reduce) -> bool:
    """Each lane then has factors of its own, and no sum that crosses a word."""
    channels = [load.index[-1] for load in product.factors if load.index]
    shared = [loop for loop in loops_in(*channels) if all(loop in load.loops for load in product.factors)]
    return any(not loop.reduction for loop in shared)


def _is_from_bf16(factor: Scalar) -> bool:
    return any(str(operand.type) == BF16.element for operand in factor.operands)
