"""A kernel as data: a sequence of computes. A compute is a nest of parallel loops around graphs of scalar ops."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr, Loop, iterations, linearize, loops_in
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.ir.tensors import behind_reshapes, shape_of
from iree_fusion_ext.kernel.nodes import Buffer, Guard, InBounds, Load, Reduce, Temporary, loops_at, positions_in

_MAX_UNROLLED_POINTS = 36


@dataclass(frozen=True)
class Store:
    target: Load
    """Nothing is stored where its guard fails."""
    value: Scalar
    combiner: str | None = None
    """Each workgroup combines all its values with this, into an element of the target's buffer of its own."""


@dataclass(frozen=True)
class Compute:
    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]
    is_scanned: bool = False
    """It runs once for each step of the kernel's scan."""
    stores_results: bool = False
    """The last compute always does. The targets of the others are otherwise scratch space."""
    is_conditional: bool = False
    """It stores a `select`, and may skip the points at which the test of that fails."""

    @property
    def condition(self) -> Scalar | None:
        """The test, if it can be made before any reduction."""
        test = self.stores[0].value.operands[0] if self.is_conditional else None
        return None if test is None or scalars.find(Reduce, [test]) else test

    @lazy
    def nodes(self) -> list[Scalar]:
        return scalars.walk(store.value for store in self.stores)

    @lazy
    def reductions(self) -> list[Reduce]:
        return [node for node in self.nodes if isinstance(node, Reduce)]

    @lazy
    def loads(self) -> list[Load]:
        return [node for node in self.nodes if isinstance(node, Load)]

    @property
    def targets(self) -> list[Load]:
        return [store.target for store in self.stores]

    @property
    def guards(self) -> Guard:
        guarded = (node for node in (*self.nodes, *self.targets) if isinstance(node, Load | InBounds))
        return tuple(dict.fromkeys(bound for node in guarded for bound in node.guard))

    @lazy
    def factors(self) -> list[Load]:
        return [load for reduction in self.reductions for load in reduction.factors]

    @property
    def is_product(self) -> bool:
        return bool(self.factors)

    @lazy
    def block_constants(self) -> list[Load]:
        """What a product's innermost loop keeps in registers, such as the scales of a block of weights."""
        products = (reduction for reduction in self.reductions if reduction.factors)
        return [load for product in products for load in product.loads if product.loops[-1] not in load.loops]

    @property
    def reads_its_result(self) -> bool:
        """Then no point may be computed twice."""
        stored = {target.source for target in self.targets}
        return any(load.source in stored for load in self.loads)

    @lazy
    def choosing_loops(self) -> list[Loop]:
        """Short loops that choose between formulas, as in a tile transform. Unrolled, they choose while compiling."""
        choices = (choice[0] for choice in map(scalars.choice_in, self.nodes) if choice is not None)
        loops = [
            loop
            for loop in dict.fromkeys(choices)
            if isinstance(loop, Loop) and loop in self.loops and isinstance(loop.size, int)
        ]
        return loops if iterations(loops) <= _MAX_UNROLLED_POINTS and not self.reductions else []

    def positions(self) -> Iterator[Expr]:
        return (expr for node in (*self.nodes, *self.targets) for expr in positions_in(node))

    def exprs(self) -> list[Expr]:
        """Every position and size in it."""
        loops = [*self.loops, *(loop for reduction in self.reductions for loop in reduction.loops)]
        return [*self.positions(), *(size for _, size in self.guards), *(loop.size for loop in loops)]

    def reduction_around(self, load: Load) -> Reduce | None:
        return next((reduction for reduction in self.reductions if load in reduction.loads), None)

    def evaluations(self, load: Load) -> int:
        reduction = self.reduction_around(load)
        return iterations([*self.loops, *(reduction.loops if reduction else ())])

    def reuse(self, load: Load) -> int:
        """How many points need the same element."""
        return iterations(loop for loop in self.loops if loop not in load.loops)

    def rewritten(self, change: Callable[[Scalar], Scalar]) -> Compute:
        values = scalars.rewrite([store.value for store in self.stores], change)
        stores = (replace(store, value=value) for store, value in zip(self.stores, values, strict=True))
        return replace(self, stores=tuple(stores))

    def with_targets(self, change: Callable[[Load], Load]) -> Compute:
        return replace(self, stores=tuple(replace(store, target=change(store.target)) for store in self.stores))

    def with_loads(self, replacements: Mapping[Load, Scalar]) -> Compute:
        return self.rewritten(lambda node: replacements.get(node, node) if isinstance(node, Load) else node)

    def with_reduction(self, reduction: Reduce) -> Compute:
        """In place of its only one."""
        return self.rewritten(lambda node: reduction if isinstance(node, Reduce) else node)

    def guarded(self, guard: Guard, but: Collection[Load] = ()) -> Compute:
        """Each access gets those of the bounds whose loops it moves with."""

        def bounded(access: Load) -> Load:
            own = (bound for bound in guard if set(loops_in(bound[0])) & set(access.loops))
            return access if access in but else replace(access, guard=(*access.guard, *own))

        return self.rewritten(lambda node: bounded(node) if isinstance(node, Load) else node).with_targets(bounded)

    def at(self, values: Mapping[Loop, Expr]) -> Compute:
        moved = self.rewritten(lambda node: node.at(values)).with_targets(lambda target: target.at(values))
        return replace(moved, loops=loops_at(self.loops, values))


@dataclass(frozen=True)
class Kernel:
    """For each iteration of the `shared` loops, runs the computes in order. The last one stores the results."""

    computes: tuple[Compute, ...]
    shared: tuple[Loop, ...] = ()
    scan: Loop | None = None
    """A loop that runs in order, while scratch space carries a state from step to step.

    If it is a reduction, a step is a chunk of any length, and the scanned computes see only that part of the loop.
    """
    overwrites: Value | Buffer | None = None
    """The tensor whose memory the result has, and whose elements stay where nothing is stored.

    No other input shares memory with a result.
    """

    @property
    def keys(self) -> Loop | None:
        """The scan, if it is taken in chunks, as the keys of attention are."""
        return self.scan if self.scan and self.scan.reduction else None

    @property
    def has_patches(self) -> bool:
        """Whether an iteration of the shared loops already is a whole block, with scratch space that ignores them."""
        indices = (loops_in(*target.index) for target in self.scratch_targets)
        return bool(self.shared) and not self.scan and any(set(self.shared).isdisjoint(loops) for loops in indices)

    @property
    def result_targets(self) -> list[Load]:
        storing = [*(compute for compute in self.computes[:-1] if compute.stores_results), self.computes[-1]]
        return [target for compute in storing for target in compute.targets]

    @property
    def scratch_targets(self) -> list[Load]:
        return [target for compute in self.computes[:-1] if not compute.stores_results for target in compute.targets]

    @property
    def loads(self) -> list[Load]:
        return list(dict.fromkeys(load for compute in self.computes for load in compute.loads))

    @property
    def inputs(self) -> list[Value]:
        stored = {target.source for compute in self.computes for target in compute.targets}
        return list(dict.fromkeys(load.source for load in self.loads if load.source not in stored))

    def shares_memory(self, source: Value | Temporary | Buffer) -> bool:
        """Whether the result lands in the memory of `source`."""
        if self.overwrites is None or isinstance(source, Temporary | Buffer):
            return False
        return behind_reshapes(source) == behind_reshapes(self.overwrites)

    @property
    def reads_what_it_overwrote(self) -> bool:
        """A point may read the old element in its own place, and no other."""
        last = self.computes[-1]
        target = last.targets[0]
        return any(
            compute is not last
            or load.guard
            or linearize(load.index, shape_of(load.source)) != linearize(target.index, shape_of(target.source))
            for compute in self.computes
            for load in compute.loads
            if self.shares_memory(load.source)
        )

    def with_extremes(self, combiners: Sequence[str], parts: int) -> Kernel:
        """With further results, in whose elements the workgroups leave the least or greatest of the first."""
        *earlier, last = self.computes
        first = last.stores[0]
        buffers = (Buffer(f"extreme{number}", first.value.type, parts) for number in range(len(combiners)))
        targets = (Load(buffer, (0,), first.target.guard) for buffer in buffers)
        stores = (Store(target, first.value, combiner) for target, combiner in zip(targets, combiners, strict=True))
        return replace(self, computes=(*earlier, replace(last, stores=(*last.stores, *stores))))

    def mapped(self, change: Callable[[Compute], Compute]) -> Kernel:
        return replace(self, computes=tuple(map(change, self.computes)))

    def rewritten(self, change: Callable[[Scalar], Scalar]) -> Kernel:
        return self.mapped(lambda compute: compute.rewritten(change))

    def at(self, values: Mapping[Loop, Expr]) -> Kernel:
        return replace(self.mapped(lambda compute: compute.at(values)), shared=loops_at(self.shared, values))
