"""Finds attention by its structure: a sum of products whose one factor is an exponential, normalized along the sum."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from math import inf

from iree_fusion_ext.fusion import edits, views
from iree_fusion_ext.fusion.partition import Fusion, Producer, partition
from iree_fusion_ext.ir import constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.contraction import Contraction, is_fusible
from iree_fusion_ext.ir.expr import iterations
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Constant, Read, Scalar, apply
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Recast, Reshape, Slice
from iree_fusion_ext.kernel import online_softmax
from iree_fusion_ext.kernel.kernel import Kernel
from iree_fusion_ext.kernel.nodes import Load, Reduce, loops_behind

# The exponential is at most this many ops before the product.
_MAX_DISTANCE = 8
_MAX_NODES = 400
_MAX_LATE_SCALE = 32

Obstacle = Callable[[Nest], str | None]


def weighs_by_softmax(nest: Nest) -> bool:
    return Contraction.accepts(nest) and any(_follows_exponential(read.source) for read in nest.reads)


def _follows_exponential(value: Value, distance: int = _MAX_DISTANCE) -> bool:
    """Of something from which a reduction of itself may have been taken. An activation is left at that."""
    if (part := Reshape.of(value) or Recast.of(value)) is not None:
        return _follows_exponential(part.source, distance)
    view = Structured.of(value)
    if view is None or not view.nest.is_elementwise or not distance:
        return False
    if any(node.name == "math.exp" for node in scalars.find(Apply, view.nest.values)):
        return any(map(_is_summed, [value, *(read.source for read in view.nest.reads)]))
    whole = [read for read in view.nest.reads if view.nest.repeats(read) == 1]
    return any(_follows_exponential(read.source, distance - 1) for read in whole)


def _is_summed(value: Value) -> bool:
    def reduces(user: Operation) -> bool:
        if user.name in Reshape.ROOTS:
            return _is_summed(user.result)
        view = Structured.match(user)
        return view is not None and not view.nest.is_elementwise and is_fusible(view.nest)

    return any(map(reduces, graph.users(value)))


def streamed(
    kernel: Kernel, producer: Producer, obstacle: Obstacle, matrix_types: Collection[str]
) -> tuple[Kernel, list[Operation]] | None:
    """The kernel with the whole softmax that ends in `producer`, and the ops of that softmax."""
    found = producer.is_owned and inlined_softmax(kernel, producer.op.results, producer.so_far.members, obstacle)
    return (online_softmax.streamed(found[0].kernel, found[0].side, matrix_types), found[1]) if found else None


def inlined_softmax(
    kernel: Kernel, candidates: Iterable[Value], members: Iterable[Operation], obstacle: Obstacle
) -> tuple[WeightedSum, list[Operation]] | None:
    """For a kernel of one product, of whose factors one reads a softmax among the `candidates`."""
    [compute, *others] = kernel.computes
    if others or len(compute.reductions) != 1:
        return None
    [product] = compute.reductions
    if not product.factors or len(product.loops) != 1 or product.combiner != "arith.addf" or str(product.type) != "f32":
        return None
    assert product.term is not None
    offered = set(candidates)
    sides = [
        side
        for side, factor in enumerate(product.term.operands)
        if any(map(_follows_exponential, offered.intersection(_tensors_in(factor))))
    ]
    if len(sides) != 1:
        return None
    softmax = WeightedSum(kernel, sides[0], obstacle)
    taken = partition(softmax, members, _tensors_in(softmax.weights))
    if not scalars.find(Reduce, [softmax.weights]) or len(softmax.product.loops) != 1:
        return None
    return softmax, list(taken.members)


def _tensors_in(value: Scalar) -> list[Value]:
    return [load.source for load in scalars.find(Load, [value])]


class WeightedSum:
    """A group that inlines all the work on a row of scores into the factor, however often that repeats it."""

    max_inputs: float = inf
    max_operations: float = inf
    sees_through_views = True

    def __init__(self, kernel: Kernel, side: int, obstacle: Obstacle) -> None:
        self.kernel, self.side, self.obstacle = kernel, side, obstacle

    @property
    def product(self) -> Reduce:
        return self.kernel.computes[0].reductions[-1]

    @property
    def weights(self) -> Scalar:
        assert self.product.term is not None
        return self.product.term.operands[self.side]

    @property
    def values(self) -> Scalar:
        assert self.product.term is not None
        return self.product.term.operands[1 - self.side]

    def can_fuse(self, producer: Producer) -> Fusion | None:
        op = producer.op
        loads = [load for _, load in edits.uses_of(self.kernel, op)]
        if not loads or not set(loads) <= set(scalars.find(Load, [self.weights])):
            return None
        view = Structured.match(op)
        if op.name in (*Reshape.ROOTS, *Recast.ROOTS, *Slice.ROOTS) or constants.splat_of(op.results[0]) is not None:
            kernel = views.inlined(self.kernel, op)
        elif view is not None and self.obstacle(view.nest) is None and self._belongs(view, producer, loads):
            kernel = edits.inlined(self.kernel, view)
        else:
            return None
        if kernel is None or len(kernel.computes[0].nodes) > _MAX_NODES:
            return None

        def commit() -> list[Value]:
            self.kernel = kernel
            return _tensors_in(self.weights)

        return Fusion(commit)

    def _belongs(self, view: Structured, producer: Producer, loads: list[Load]) -> bool:
        """Not the product that makes the scores, nor a mask that several rows share."""
        nest = view.nest
        if nest.only_moves_data:
            return True
        if not producer.is_owned or not is_fusible(nest) or any(load.guard for load in loads):
            return False
        keys = self.product.loops
        if not nest.is_elementwise:
            along = {loop for reduction in scalars.find(Reduce, [self.weights]) for loop in reduction.loops} | {*keys}
            is_per_row = not any(along & set(load.loops) for load in loads)
            return is_per_row and iterations(nest.reduction_loops) == iterations(keys)
        rows = set(loops_behind([self.weights])) - set(keys)
        return all(rows <= set(load.loops) for load in loads)


def with_scale_after_the_sum(kernel: Kernel, view: Structured) -> Kernel | None:
    """`q @ (k * c)` as `(q @ k) * c`. Exporters scale the keys, which every block of queries would do again."""
    value, uses = view.nest.values[0], edits.uses_of(kernel, view.op)
    if len(uses) != 1 or not isinstance(value, Apply) or value.name not in ("arith.mulf", "arith.divf"):
        return None
    [(compute, load)], (element, scale) = uses, value.arguments
    if value.name == "arith.mulf" and _is_mild_scale(element):
        element, scale = scale, element
    product = compute.reduction_around(load)
    if not (isinstance(element, Read) and _is_mild_scale(scale) and product and product.factors and product.term):
        return None
    if load not in map(_before_widening, product.term.operands) or product.combiner != "arith.addf":
        return None
    moved = element.at(view.nest.loops_for(0, load.index))
    term = scalars.replaced(product.term, {load: Load(moved.source, moved.index)})
    summed = Reduce.of("arith.addf", product.loops, scalars.number(0, product.type), term)
    factor = scalars.widened(Load(scale.source, scale.index) if isinstance(scale, Read) else scale)
    scaled = apply("arith.addf", product.inits[0], apply(value.name, summed, factor))
    return kernel.rewritten(lambda node: scaled if node is product else node)


def _before_widening(node: Scalar) -> Scalar:
    return node.arguments[0] if isinstance(node, Apply) and node.name == "arith.extf" else node


def _is_mild_scale(node: Scalar) -> bool:
    """A constant so near 1 that a sum overflows without it only where it nearly would with it."""
    constant = constants.splat_of(node.source) if isinstance(node, Read) else node
    return isinstance(constant, Constant) and 1 / _MAX_LATE_SCALE <= abs(constant.attribute.value) <= _MAX_LATE_SCALE
