"""Decides which of the ops behind a root share its kernel.

A producer is inlined where that computes nothing twice. One whose elements are needed several times becomes an
earlier stage, if the kernel can then work through the data a few rows at a time, in scratch space.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.ir import constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.contraction import Contraction, Convolution
from iree_fusion_ext.ir.expr import Expr, Loop, iterations, loops_in, stride
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Concat, Pad, Reshape, Slice, bit_width, element_count, shape_of
from iree_fusion_ext.kernels import access, blocking, support
from iree_fusion_ext.kernels.kernel import Kernel, Load, Stage, Store, loops_at
from iree_fusion_ext.kernels.machine import Machine

_MAX_CONCAT_PARTS = 3
_MAX_STAGES = 12
_MAX_NODES = 600
_MAX_TENSORS = 24
# These trap on the zeros that a guarded load gives.
_TRAPPING = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui", "arith.ceildiv", "arith.floordiv")


@dataclass(frozen=True)
class Group:
    kernel: Kernel
    members: list[Operation]
    """The ops that nothing needs once the kernel runs."""


def group_behind(root: Operation, machine: Machine) -> Group:
    grower = _Grower(root, machine)
    grower.grow()
    return Group(blocking.blocked(grower.kernel, machine) or grower.kernel, grower.members)


def _root_stage(root: Operation) -> Stage:
    view = Structured.match(root)
    if view is None:
        loops = tuple(Loop(size) if size != 1 else 0 for size in shape_of(root.result))
        whole = Load(root.result, loops)
        pad, concat = Pad.match(root), Concat.match(root)
        value = access.behind_pad(pad, whole) if pad else access.behind_concat(concat, whole)  # type: ignore[arg-type]
        return Stage(tuple(loops_in(*loops)), (Store(whole, value),))
    units = {loop: 0 for loop in view.nest.loops if loop.size == 1}
    targets = [Load(result, output.index).at(units) for result, output in zip(root.results, view.nest.outputs, strict=True)]
    stores = tuple(Store(target, access.computed(view.nest, target.source, target.index)) for target in targets)
    return Stage(tuple(targets[0].loops), stores)


class _Grower:
    def __init__(self, root: Operation, machine: Machine) -> None:
        self.machine = machine
        self.members = [root]
        stage = _root_stage(root)
        self.kernel = Kernel((stage,), stage.loops)
        self._settled: set[Operation] = set()

    def grow(self) -> None:
        """Takes producers last to first, so that all users of one have been decided before it is."""
        block = self.members[0].block
        while True:
            sources = {load.source for stage in self.kernel.stages for load in stage.loads}
            producers = {graph.producer(source) for source in sources} - self._settled - {None}
            outside = [op for op in producers if op.block != block]  # type: ignore[union-attr]
            if not producers:
                return
            op = outside[0] if outside else graph.in_order(producers)[-1]
            if not self._take(op):
                self._settled.add(op)

    def _take(self, op: Operation) -> bool:
        uses = [(stage, load) for stage in self.kernel.stages for load in stage.loads if graph.producer(load.source) == op]
        local = op.block == self.members[0].block
        owned = local and all(user in self.members for user in graph.users(*op.results))
        if (splat := constants.splat_of(op.results[0])) is not None:
            taken = self._replace({load: access.zero_outside(load.guard, splat) for _, load in uses})
        elif (reshape := Reshape.match(op)) is not None:
            behind = {load: access.behind_reshape(reshape, load) for _, load in uses}
            if split := next((each for each in behind.values() if isinstance(each, access.Split)), None):
                self._split(split)
                return True
            taken = None not in behind.values() and self._replace(behind)  # type: ignore[arg-type]
        elif (part := Slice.match(op)) is not None:
            taken = self._replace({load: access.behind_slice(part, load) for _, load in uses})
        elif (pad := Pad.match(op)) is not None:
            taken = self._can_guard(uses) and self._replace({load: access.behind_pad(pad, load) for _, load in uses})
        elif (concat := Concat.match(op)) is not None:
            small = len(op.operands) <= _MAX_CONCAT_PARTS and not any(stage.fold_around(load) for stage, load in uses)
            taken = small and self._can_guard(uses) and self._replace({load: access.behind_concat(concat, load) for _, load in uses})
        else:
            view = Structured.match(op)
            taken = view is not None and not support.obstacle(view.nest) and self._take_structured(view, uses, owned)
        if taken and owned:
            self.members.append(op)
        return taken

    def _can_guard(self, uses: Sequence[tuple[Stage, Load]]) -> bool:
        """A test on every load costs more than a padded copy once a reduction reuses the elements."""
        return not any(load.guard or (stage.fold_around(load) and stage.reuse(load) > 1) for stage, load in uses)

    def _take_structured(self, view: Structured, uses: Sequence[tuple[Stage, Load]], owned: bool) -> bool:
        nest = view.nest
        loads = list(dict.fromkeys(load for _, load in uses))
        guarded = any(load.guard for load in loads)
        in_fold = any(stage.fold_around(load) for stage, load in uses)

        def inline() -> bool:
            return self._replace({load: access.computed(nest, load.source, load.index, load.guard) for load in loads})

        if nest.only_moves_data:
            return not (_moves_last_axis(nest) and any(map(_slides, loads))) and inline()
        if guarded and (not nest.is_elementwise or any(node.name.startswith(_TRAPPING) for node in scalars.find(Apply, nest.values))):
            return False
        if in_fold and _widens_weights(view):
            return inline()
        if not owned or constants.is_constant(view.result):
            return False
        once = sum(stage.evaluations(load) for stage, load in uses) <= (2 if guarded else 1) * sum(map(element_count, view.op.results))
        if once and (nest.is_elementwise or not in_fold):
            return inline()
        if not guarded and self._add_stage(view, loads):
            return True
        # A row too long for the stack is computed again by each stage that needs it.
        whole_rows = len(self.kernel.stages) > 1 and all(stage.reuse(load) == 1 for stage, load in uses)
        return whole_rows and nest.is_elementwise and not _follows_contraction(nest) and inline()

    def _add_stage(self, view: Structured, loads: Sequence[Load]) -> bool:
        if len(self.kernel.stages) == _MAX_STAGES or len({load.source for load in loads}) > 1 or Convolution.accepts(view.nest):
            return False
        shared = _shareable(self.kernel.shared, loads)
        result = self.kernel.stages[-1].stores[0].target
        innermost = next((loops_in(expr)[-1:] for expr in reversed(result.index) if loops_in(expr)), [])
        # Cutting across rows spoils locality, which only saving a pass over the data makes up for.
        if set(innermost) & set(shared) and not _is_statistic(view):
            return False
        tied = zip(loads[0].index, shape_of(loads[0].source), strict=True)
        index = tuple(expr if set(loops_in(expr)) & set(shared) else Loop(size) if size != 1 else 0 for expr, size in tied)
        stage = Stage(tuple(loops_in(*index)), (Store(Load(loads[0].source, index), access.computed(view.nest, loads[0].source, index)),))
        if not self._adopt(Kernel((stage, *self.kernel.stages), shared)):
            return False
        self._settled.add(view.op)
        return True

    def _replace(self, replacements: dict[Load, Scalar]) -> bool:
        return self._adopt(replace(self.kernel, stages=tuple(stage.with_loads(replacements) for stage in self.kernel.stages)))

    def _split(self, split: access.Split) -> None:
        outer, inner = Loop(split.outer, split.loop.reduction), Loop(split.inner, split.loop.reduction)
        values: dict[Loop, Expr] = {split.loop: outer * split.inner + inner}
        self.kernel = Kernel(tuple(stage.at(values) for stage in self.kernel.stages), loops_at(self.kernel.shared, values))

    def _adopt(self, kernel: Kernel) -> bool:
        tensors = {load.source for stage in kernel.stages for load in stage.loads}
        if len(tensors) > _MAX_TENSORS or sum(len(stage.nodes) for stage in kernel.stages) > _MAX_NODES:
            return False
        if len(kernel.stages) > 1 and blocking.blocked(kernel, self.machine) is None:
            return False
        self.kernel = kernel
        return True


def _shareable(shared: Sequence[Loop], loads: Sequence[Load]) -> tuple[Loop, ...]:
    """The loops whose iterations each need a part of the tensor that no other needs."""
    kept = [loop for loop in shared if all(loop in load.loops for load in loads)]
    while True:
        spoiled = {
            loop
            for coordinates in zip(*(load.index for load in loads), strict=True)
            for expr in coordinates
            if len(set(coordinates)) > 1 or not set(loops_in(expr)) <= set(kept) or not _is_dense(expr)
            for loop in loops_in(expr)
        }
        if not spoiled & set(kept):
            return tuple(kept)
        kept = [loop for loop in kept if loop not in spoiled]


def _is_dense(expr: Expr) -> bool:
    """Whether the loops count through the positions from 0, each once."""
    step: Expr = 1
    for _ in loops_in(expr):
        loop = next((loop for loop in loops_in(expr) if stride(expr, loop) == step), None)
        if loop is None:
            return False
        expr, step = expr - loop * step, step * loop.size
    return expr == 0


def _slides(load: Load) -> bool:
    return any(len({loop.reduction for loop in loops_in(expr)}) == 2 for expr in load.index)


def _moves_last_axis(nest: Nest) -> bool:
    return any(read.index[-1:] != nest.outputs[0].index[-1:] for read in nest.reads)


def _widens_weights(view: Structured) -> bool:
    """A dequantization, which is cheaper to repeat than its result is to store."""
    nest = view.nest
    whole = [read for read in nest.reads if element_count(read.source) == nest.iterations]
    narrower = all(bit_width(read.type) < bit_width(nest.values[0].type) for read in whole)
    return nest.is_elementwise and bool(whole) and narrower and scalars.operation_count(nest.values) <= 8


def _feeders(nest: Nest) -> list[Structured]:
    def behind_reshapes(value: Value) -> Value:
        while (reshape := Reshape.of(value)) is not None:
            value = reshape.source
        return value

    return [view for read in nest.reads if (view := Structured.of(behind_reshapes(read.source))) is not None]


def _follows_contraction(nest: Nest) -> bool:
    return any(Contraction.accepts(view.nest) or Convolution.accepts(view.nest) for view in _feeders(nest))


def _is_statistic(view: Structured) -> bool:
    """A plain reduction, or arithmetic on the result of one."""
    nests = [view.nest] if view.nest.reduction_loops else [each.nest for each in _feeders(view.nest)]
    return any(iterations(nest.reduction_loops) > 1 and not Contraction.accepts(nest) and not Convolution.accepts(nest) for nest in nests)
