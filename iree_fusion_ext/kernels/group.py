"""Decides which of the ops behind a root share its kernel.

A producer is inlined where that computes nothing twice. One whose elements are needed several times becomes an
earlier stage, if the kernel can then work through the data a few rows at a time, in scratch space.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.ir import constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.contraction import Convolution, is_dequantization, is_fusible
from iree_fusion_ext.ir.expr import Dynamic, Expr, Loop, iterations, loops_in, stride, variables
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Concat, Pad, Reshape, Slice, behind_reshapes, element_count, shape_of
from iree_fusion_ext.kernels import access, blocking, host_scalars, nibbles, support
from iree_fusion_ext.kernels.kernel import Boundary, Kernel, Load, Stage, Store, expect, loops_at
from iree_fusion_ext.kernels.machine import Machine

_MAX_CONCAT_PARTS = 3
_MAX_STAGES = 12
_MAX_NODES = 600
_MAX_TENSORS = 24
# Past this a module compiles, and cannot be loaded.
_MAX_PUSH_CONSTANTS = 64


@dataclass(frozen=True)
class Group:
    kernel: Kernel
    members: list[Operation]
    """The ops that nothing needs once the kernel runs."""
    left_out: list[tuple[Operation, Boundary]]


def group_behind(root: Operation, machine: Machine) -> Group:
    grower = _Grower(root, machine)
    grower.grow()
    return Group(blocking.blocked(grower.kernel, machine), grower.members, grower.left_out)


def _root_stage(root: Operation) -> Stage:
    view = Structured.match(root)
    if view is None:
        loops = tuple(Loop(size) if size != 1 else 0 for size in shape_of(root.result))
        whole = Load(root.result, loops)
        pad = Pad.match(root)
        value = access.behind_pad(pad, whole) if pad else access.behind_slice(Slice(root), whole)
        return Stage(tuple(loops_in(*loops)), (Store(whole, value),))
    units = {loop: 0 for loop in view.nest.loops if loop.size == 1}
    targets = [
        Load(result, output.index).at(units) for result, output in zip(root.results, view.nest.outputs, strict=True)
    ]
    stores = tuple(Store(target, access.computed(view.nest, target.source, target.index)) for target in targets)
    return Stage(tuple(targets[0].loops), stores)


Uses = Sequence[tuple[Stage, Load]]


class _Grower:
    def __init__(self, root: Operation, machine: Machine) -> None:
        self.machine = machine
        self.members = [root]
        self.left_out: list[tuple[Operation, Boundary]] = []
        stage = _root_stage(root)
        self.kernel = Kernel((stage,), stage.loops)
        expect(_push_constants(self.kernel) <= _MAX_PUSH_CONSTANTS, "too-large", "the op has too many inputs and sizes")
        self._settled: set[Operation] = set()

    def grow(self) -> None:
        """Takes producers last to first, so that all users of one have been decided before it is."""
        block = self.members[0].block
        # The slices of one tensor each compute their own part of it.
        peers = graph.users(part.source) if (part := Slice.match(self.members[0])) else []
        while True:
            sources = (graph.producer(load.source) for stage in self.kernel.stages for load in stage.loads)
            producers = [op for op in dict.fromkeys(sources) if op is not None and op not in self._settled]
            if not producers:
                return
            op = next((op for op in producers if op.block != block), None) or graph.in_order(producers)[-1]
            try:
                self._take(
                    op,
                    owned=op.block == block
                    and all(user in self.members or user in peers for user in graph.users(*op.results)),
                )
            except Boundary as boundary:
                self._settled.add(op)
                self.left_out.append((op, boundary.with_traceback(None)))

    def _take(self, op: Operation, owned: bool) -> None:
        uses = [
            (stage, load) for stage in self.kernel.stages for load in stage.loads if graph.is_made_by(load.source, op)
        ]
        loads = list(dict.fromkeys(load for _, load in uses))
        if nibbles.is_nibble(loads[0].element) and not (Reshape.match(op) or Slice.match(op)):
            return self._settled.add(op)
        if (splat := constants.splat_of(loads[0].source)) is not None:
            self._replace({load: access.zero_outside(load.guard, splat) for load in loads})
        elif (reshape := Reshape.match(op)) is not None:
            behind = [access.behind_reshape(reshape, load) for load in loads]
            if split := next((each for each in behind if isinstance(each, access.Split)), None):
                return self._split(split)
            followed = {load: each for load, each in zip(loads, behind, strict=True) if isinstance(each, Load)}
            expect(
                len(followed) == len(loads),
                "reshape-mixes-axes",
                "the elements behind the reshape are not at linear positions",
            )
            self._replace(followed)
        elif (part := Slice.match(op)) is not None:
            self._replace({load: access.behind_slice(part, load) for load in loads})
        elif (pad := Pad.match(op)) is not None:
            _expect_guards_pay(uses)
            self._replace({load: access.behind_pad(pad, load) for load in loads})
        elif (concat := Concat.match(op)) is not None:
            expect(
                len(op.operands) <= _MAX_CONCAT_PARTS and not _in_fold(uses),
                "copy-is-cheaper",
                "every load would have to try each part",
            )
            _expect_guards_pay(uses)
            self._replace({load: access.behind_concat(concat, load) for load in loads})
        elif (view := Structured.match(op)) is not None and (
            view.nest.only_moves_data or not constants.is_constant(view.result) or is_dequantization(view.nest)
        ):
            self._take_structured(view, uses, loads, owned)
        else:
            return self._settled.add(op)
        if owned:
            self.members.append(op)

    def _take_structured(self, view: Structured, uses: Uses, loads: Sequence[Load], owned: bool) -> None:
        nest = view.nest
        obstacle = support.obstacle(nest)
        expect(obstacle is None, "left-to-iree", f"IREE schedules this op: {obstacle}")
        guarded = any(load.guard for load in loads)

        def inline() -> None:
            self._replace({load: access.computed(nest, load.source, load.index, load.guard) for load in loads})

        if nest.only_moves_data:
            expect(
                not (_moves_last_axis(nest) and any(map(_slides, loads))),
                "copy-is-cheaper",
                "a window would gather every element several times",
            )
            # The product behind it can store its result transposed, at no cost, and keep its consumer's loops long.
            stores_it = owned and _in_fold(uses) and _follows_contraction(nest) and not _moves_last_axis(nest)
            expect(
                not (stores_it and _is_sole_user(view)),
                "stored-by-producer",
                "the product before it stores its result in this order",
            )
            return inline()
        traps = any(scalars.can_trap(node) or nibbles.is_nibble(node.type) for node in scalars.walk(nest.values))
        expect(
            not guarded or (nest.is_elementwise and not traps), "behind-padding", "the op would also run on the padding"
        )
        if _in_fold(uses) and is_dequantization(view.nest):
            return inline()
        expect(not constants.is_constant(view.result), "constant-result", "the op is computed ahead of time")
        expect(owned, "other-users", "another dispatch needs this result too")
        once = sum(stage.evaluations(load) for stage, load in uses) <= (2 if guarded else 1) * sum(
            map(element_count, view.op.results)
        )
        chooses = any(map(scalars.choice_in, scalars.walk(nest.values))) or any(
            stage.unrolled for stage in self.kernel.stages
        )
        plain = once and nest.is_elementwise and len(self.kernel.stages) == 1 and not self.kernel.stages[0].folds
        expect(
            plain or not chooses,
            "needs-unrolling",
            "a tile transform is fast only in a kernel of one stage without reductions",
        )
        if once and (nest.is_elementwise or not _in_fold(uses)):
            return inline()
        try:
            self._add_stage(view, loads)
        except Boundary as boundary:
            # A row too long for the stack is computed again by each stage that needs it.
            whole_rows = len(self.kernel.stages) > 1 and all(stage.reuse(load) == 1 for stage, load in uses)
            if not whole_rows or not nest.is_elementwise or _follows_contraction(nest):
                raise
            inline()
            self.left_out.append((view.op, Boundary(boundary.code, f"{boundary.reason}, so it is computed again")))

    def _add_stage(self, view: Structured, loads: Sequence[Load]) -> None:
        source = loads[0].source
        shared = _shareable(self.kernel.shared, loads)
        expect(
            not Convolution.accepts(view.nest) and all(load.source == source and not load.guard for load in loads),
            "recomputed",
            "its elements are needed several times",
        )
        # Cutting across rows spoils locality, which only saving a pass over the data makes up for.
        across_rows = blocking.innermost(self.kernel.stages[-1].stores[0].target) in shared
        expect(not across_rows or _is_statistic(view), "recomputed", "its elements are needed by every row")
        tied = zip(loads[0].index, shape_of(source), strict=True)
        index = tuple(
            expr if set(loops_in(expr)) & set(shared) else Loop(size) if size != 1 else 0 for expr, size in tied
        )
        stage = Stage(tuple(loops_in(*index)), (Store(Load(source, index), access.computed(view.nest, source, index)),))
        self._adopt(Kernel((stage, *self.kernel.stages), shared))
        self._settled.add(view.op)

    def _replace(self, replacements: Mapping[Load, Scalar]) -> None:
        self._adopt(replace(self.kernel, stages=tuple(stage.with_loads(replacements) for stage in self.kernel.stages)))

    def _split(self, split: access.Split) -> None:
        outer, inner = Loop(split.outer, split.loop.reduction), Loop(split.inner, split.loop.reduction)
        values: dict[Loop, Expr] = {split.loop: outer * split.inner + inner}
        self._adopt(
            Kernel(tuple(stage.at(values) for stage in self.kernel.stages), loops_at(self.kernel.shared, values))
        )

    def _adopt(self, kernel: Kernel) -> None:
        tensors = {load.source for stage in kernel.stages for load in stage.loads}
        small = (
            len(kernel.stages) <= _MAX_STAGES
            and len(tensors) <= _MAX_TENSORS
            and sum(len(stage.nodes) for stage in kernel.stages) <= _MAX_NODES
            and _push_constants(kernel) <= _MAX_PUSH_CONSTANTS
        )
        expect(small, "too-large", "the kernel would have more stages, inputs or code than compiles well")
        blocking.blocked(kernel, self.machine)
        self.kernel = kernel


def _push_constants(kernel: Kernel) -> int:
    """At most: two for each scalar, each run-time size and the offset of each buffer, packed copies included."""
    stages = kernel.rewritten(host_scalars.inlined).stages
    tensors = {access.source for stage in stages for access in stage.accesses}
    sizes = [
        *(size for tensor in tensors for size in shape_of(tensor)),
        *(expr for stage in stages for expr in stage.expressions()),
        *(size for stage in stages for _, size in stage.guards),
        *(loop.size for stage in stages for loop in stage.loops),
        *(loop.size for stage in stages for fold in stage.folds for loop in fold.loops),
    ]
    outer = {node for stage in stages for node in stage.nodes if isinstance(node, scalars.Outer)}
    packed = sum(len(fold.loads) for stage in stages for fold in stage.folds if fold.factors)
    return 2 * (len(tensors) + len(outer) + packed + sum(isinstance(each, Dynamic) for each in variables(*sizes)))


def _in_fold(uses: Uses) -> bool:
    return any(stage.fold_around(load) for stage, load in uses)


def _expect_guards_pay(uses: Uses) -> None:
    reused = any(load.guard or (stage.fold_around(load) and stage.reuse(load) > 1) for stage, load in uses)
    expect(not reused, "copy-is-cheaper", "a test on every load would cost more than a padded copy")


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


def _feeders(nest: Nest) -> list[Structured]:
    return [view for read in nest.reads if (view := Structured.of(behind_reshapes(read.source))) is not None]


def _is_sole_user(view: Structured) -> bool:
    return all(view.nest.repeats(read) == 1 for read in view.nest.reads) and all(
        len(graph.users(each.result)) == 1 for each in _feeders(view.nest)
    )


def _follows_contraction(nest: Nest) -> bool:
    return not all(is_fusible(view.nest) for view in _feeders(nest))


def _is_statistic(view: Structured) -> bool:
    """A plain reduction, or arithmetic on the result of one."""
    nests = [view.nest] if view.nest.reduction_loops else [each.nest for each in _feeders(view.nest)]
    return any(iterations(nest.reduction_loops) > 1 and is_fusible(nest) for nest in nests)
