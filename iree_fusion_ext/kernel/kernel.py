"""A kernel as data: a sequence of computes, each a nest of parallel loops around scalar graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr, Loop, iterations, linearize
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.ir.tensors import behind_reshapes, shape_of
from iree_fusion_ext.kernel.nodes import Buffer, Guard, InBounds, Load, Reduce, Temporary, loops_at, positions_in

_MAX_UNROLLED_POINTS = 36


@dataclass(frozen=True)
class Store:
    target: Load
    """Nothing is stored where its guard fails."""
    value: Scalar


@dataclass(frozen=True)
class Compute:
    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]
    is_streamed: bool = False
    """It runs once for each chunk of the kernel's stream, and sees only that part of the loop. Or once a step."""
    stores_results: bool = False
    """The last compute always does. The targets of the others are otherwise scratch space."""
    is_conditional: bool = False
    """It stores a `select`, and may skip the points at which the test of that fails."""

    @property
    def condition(self) -> Scalar | None:
        """The test, if it can be made before any reduction."""
        test = self.stores[0].value.operands[0] if self.is_conditional else None
        return None if test is None or scalars.find(Reduce, [test]) else test

    @cached_property
    def nodes(self) -> list[Scalar]:
        return scalars.walk(store.value for store in self.stores)

    @cached_property
    def reductions(self) -> list[Reduce]:
        return [node for node in self.nodes if isinstance(node, Reduce)]

    @cached_property
    def loads(self) -> list[Load]:
        return [node for node in self.nodes if isinstance(node, Load)]

    @property
    def targets(self) -> list[Load]:
        return [store.target for store in self.stores]

    @property
    def guards(self) -> Guard:
        guarded = (node for node in (*self.nodes, *self.targets) if isinstance(node, Load | InBounds))
        return tuple(dict.fromkeys(bound for node in guarded for bound in node.guard))

    @property
    def is_product(self) -> bool:
        return any(reduction.factors for reduction in self.reductions)

    @cached_property
    def block_constants(self) -> list[Load]:
        """What a product's innermost loop keeps in registers, such as the scales of a block of weights."""
        products = (each for each in self.reductions if each.factors)
        return [load for each in products for load in each.loads if each.loops[-1] not in load.loops]

    @property
    def reads_its_result(self) -> bool:
        """Then no point may be computed twice."""
        stored = {target.source for target in self.targets}
        return any(load.source in stored for load in self.loads)

    @cached_property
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
        return replace(self, stores=tuple(map(Store, self.targets, values)))

    def with_loads(self, replacements: Mapping[Load, Scalar]) -> Compute:
        return self.rewritten(lambda node: replacements.get(node, node) if isinstance(node, Load) else node)

    def at(self, values: Mapping[Loop, Expr]) -> Compute:
        stores = self.rewritten(lambda node: node.at(values)).stores
        moved = tuple(Store(store.target.at(values), store.value) for store in stores)
        return replace(self, loops=loops_at(self.loops, values), stores=moved)


@dataclass(frozen=True)
class Extreme:
    """A further result: in each element, the least or the greatest of one part of the first result."""

    combiner: str
    parts: Buffer


@dataclass(frozen=True)
class Kernel:
    """For each iteration of the `shared` loops, runs the computes in order. The last one stores the results."""

    computes: tuple[Compute, ...]
    shared: tuple[Loop, ...] = ()
    stream: Loop | None = None
    """A reduction that is taken in chunks of any length. The streamed computes combine each into a carried tuple."""
    overwrites: Value | None = None
    """The tensor whose memory the result has, and whose elements stay where nothing is stored.

    No other input shares memory with a result.
    """
    extremes: tuple[Extreme, ...] = ()
    steps: Loop | None = None
    """A loop whose iterations run in order, each through the streamed computes."""

    @property
    def result_targets(self) -> list[Load]:
        storing = [*(each for each in self.computes[:-1] if each.stores_results), self.computes[-1]]
        return [target for compute in storing for target in compute.targets]

    @property
    def scratch_targets(self) -> list[Load]:
        return [target for each in self.computes[:-1] if not each.stores_results for target in each.targets]

    @property
    def results(self) -> list[Buffer]:
        """Of a kernel on flat buffers."""
        return [*(target.buffer for target in self.result_targets), *(each.parts for each in self.extremes)]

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

    def mapped(self, change: Callable[[Compute], Compute]) -> Kernel:
        return replace(self, computes=tuple(map(change, self.computes)))

    def rewritten(self, change: Callable[[Scalar], Scalar]) -> Kernel:
        return self.mapped(lambda compute: compute.rewritten(change))

    def at(self, values: Mapping[Loop, Expr]) -> Kernel:
        return replace(self.mapped(lambda compute: compute.at(values)), shared=loops_at(self.shared, values))
