"""Writes the tiles of a program as the code of one thread."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import product as combinations

from iree_fusion_ext.backends.code import Code
from iree_fusion_ext.backends.executable import Writer
from iree_fusion_ext.backends.gpu import reductions
from iree_fusion_ext.backends.gpu.memory import Memory
from iree_fusion_ext.backends.gpu.products import StagedProduct
from iree_fusion_ext.backends.gpu.threads import Thread
from iree_fusion_ext.backends.gpu.values import Known, Place, Values
from iree_fusion_ext.ir.expr import Dynamic, Expr, estimate, product, variables
from iree_fusion_ext.ir.scalars import Outer
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Buffer, Reduce
from iree_fusion_ext.schedule.gpu import operands
from iree_fusion_ext.schedule.gpu.mappings import workspace_size
from iree_fusion_ext.schedule.gpu.schedule import GpuSchedule
from iree_fusion_ext.schedule.program import SharedTile, Statement
from iree_fusion_ext.target.gpu import Gpu

# Half of the range, since a position may run a tile or a padding past its end.
_MAX_NARROW_SIZE = 2**30


class GpuWriter(Writer):
    def __init__(self, schedule: GpuSchedule, gpu: Gpu, opaque_one: Callable[[], Outer]) -> None:
        workspace = max(map(workspace_size, schedule.mappings))
        self.memory, self.gpu = Memory(Code(_word(schedule.kernel)), workspace), gpu
        self.values = Values(self.memory, opaque_one)
        super().__init__(self.memory)

    def allocation(self, buffer: Buffer) -> str:
        return f"memref.alloc() alignment = 16 : {self.memory.type_of(buffer)}"

    def binding_offset(self) -> str:
        """For Vulkan, IREE takes the buffers' layout only if it cannot see that an offset is zero."""
        if not self.gpu.is_vulkan:
            return super().binding_offset()
        zero, alignment = (
            self.code.let("stream.dispatch.workgroup.id[1] : index"),
            self.code.let("arith.constant 64 : index"),
        )
        return self.code.let(f"arith.muli {zero}, {alignment} : index")

    def leaf(self, statement: Statement) -> None:
        if not isinstance(statement, SharedTile):
            return self.memory.barrier()
        code, axes = self.code, statement.mapping.axes
        thread = Thread(self.memory, statement.mapping, self.gpu.subgroup)
        along = zip(axes, statement.starts, thread.along, strict=True)
        points = list(
            combinations(*([start + own + n * axis.threads for n in range(axis.each)] for axis, start, own in along))
        )
        shared = [each for each in statement.compute.reductions if each.combiner]
        totals = {each: self._reduced(each, statement, thread, points) for each in shared}

        # One member of each team finishes the points that exist.
        groups = defaultdict[tuple[tuple[Expr, Expr], ...], list[int]](list)
        for number, point in enumerate(points):
            tests = [(at, axis.size) for at, axis in zip(point, axes, strict=True) if not axis.is_even]
            groups[*tests, *([(thread.member, 1)] if statement.mapping.team > 1 else [])].append(number)
        for guard, numbers in groups.items():
            with code.region(f"scf.if {self.values.holds(guard, {})}") if guard else nullcontext():
                places = [self._place(statement, points[number]) for number in numbers]
                own = [{each: total[number] for each, total in totals.items()} for number in numbers]
                self._finish(statement.compute, places, own)

    def _place(self, tile: SharedTile, point: Sequence[Expr]) -> Place:
        places = (self.values.place(axis.loops, at) for axis, at in zip(tile.mapping.axes, point, strict=False))
        return {**tile.corner, **{loop: at for place in places for loop, at in place.items()}}

    def _reduced(
        self, reduction: Reduce, tile: SharedTile, thread: Thread, points: Sequence[Sequence[Expr]]
    ) -> list[str]:
        """For each point, but without the initial value."""
        assert reduction.combiner is not None
        axes = tile.mapping.axes
        if tile.mapping.depth and (factors := operands.factors_by_axis(reduction, axes[-2].loops, axes[-1].loops)):
            staged = StagedProduct(self.values, thread, reduction, factors)
            parts = staged.partial_sums(self._place(tile, tile.starts[:-2]), tile.starts[-2:])
        else:
            places = [self._place(tile, list(map(thread.clamped, point, axes))) for point in points]
            parts = reductions.shared_out(self.values, thread, reduction, places)
        return thread.combined(parts, reduction.combiner, reduction.type)

    def _finish(self, compute: Compute, places: Sequence[Place], totals: Sequence[dict[Reduce, str]]) -> None:
        """All loads come before the first store, so that they are under way together and see the old contents."""
        code, values = self.code, self.values
        stores = []
        for at, own in zip(places, totals, strict=True):
            known: Known = {}
            for each in compute.reductions:
                inits = [values.value(init, at, known) for init in each.inits]
                known[each] = (
                    code.let(f"{each.combiner} {inits[0]}, {own[each]} : {each.type}")
                    if each in own
                    else reductions.in_order(values, each, at, inits)
                )
            stores += [(each.target, at, values.value(each.value, at, known), known) for each in compute.stores]
        for target, at, value, known in stores:
            with code.region(f"scf.if {values.holds(target.guard, at)}") if target.guard else nullcontext():
                self.memory.store(value, target.buffer, values.address(target, at, known))


def _word(kernel: Kernel) -> str:
    """A GPU takes several instructions for arithmetic in 64 bits, which only sizes that are unknown or huge need."""
    loops = [*kernel.shared, *([kernel.stream] if kernel.stream else [])]
    sizes = [each.buffer.size for compute in kernel.computes for each in (*compute.loads, *compute.targets)]
    exprs = [*sizes, *(loop.size for loop in loops), *(each for compute in kernel.computes for each in compute.exprs())]
    sizes += [product(loop.size for loop in each.loops) for compute in kernel.computes for each in compute.reductions]
    is_narrow = not any(isinstance(each, Dynamic) for each in variables(*exprs))
    return "i32" if is_narrow and max(map(estimate, sizes)) <= _MAX_NARROW_SIZE else "index"
