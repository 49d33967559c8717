"""Follows one element back through the ops that make it, so that names, layouts and reshapes no longer matter."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from iree_fusion_ext.ir import constants, scalars
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.contraction import Contraction, Convolution
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.ir.scalars import Apply, Scalar, apply
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Reshape, Softmax
from iree_fusion_ext.kernel import access
from iree_fusion_ext.kernel.nodes import Load, Reduce, loops_behind

COMMUTATIVE = ("arith.addf", "arith.mulf", "arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf")
# Two copies of a softmax's exponential differ, if at all, this near the top.
_MAX_COMPARED_DEPTH = 4


@dataclass(frozen=True)
class SoftmaxOf:
    """A softmax, however it is written."""

    scores: Scalar
    """One element of its input."""
    along: Loop


@dataclass
class Follower:
    splits: list[access.Split] = field(default_factory=list)
    """Ways to get past the reshapes that stopped it."""
    products: dict[Reduce, Operation] = field(default_factory=dict)

    def moved(self, node: Scalar) -> Scalar:
        """The same element, before any reshapes, transposes and broadcasts."""
        while isinstance(node, Load) and not node.gathered:
            if (splat := constants.splat_of(node.source)) is not None:
                return splat
            if (reshape := Reshape.of(node.source)) is not None:
                found = access.through_reshape(reshape, node)
                if not isinstance(found, Load):
                    self.splits += [found] if found and found.is_exact else []
                    break
                node = found
            elif (view := Structured.of(node.source)) is not None and view.nest.only_moves_data:
                node = access.computed(view.nest, node.source, node.index)
            else:
                break
        return node

    def opened(self, node: Scalar) -> Scalar:
        """The arithmetic that makes the element. A sum starts from zero, and its true start is added to it."""
        node = self.moved(node)
        if not isinstance(node, Load) or node.gathered or (view := Structured.of(node.source)) is None:
            return node
        made = access.computed(view.nest, node.source, node.index, sums_in_f32=False)
        if not isinstance(made, Reduce) or made.combiner != "arith.addf":
            return made
        from_zero = replace(made, inits=(scalars.number(0, made.type),))
        if Contraction.accepts(view.nest) or _is_pointwise(view):
            self.products[from_zero] = view.op
        start = made.inits[0]
        return from_zero if scalars.is_zero(self.moved(start)) else apply("arith.addf", from_zero, start)

    def same(self, a: Scalar, b: Scalar, depth: int = _MAX_COMPARED_DEPTH) -> bool:
        if self.moved(a) == self.moved(b):
            return True
        a, b = self.opened(a), self.opened(b)
        if not (depth and isinstance(a, Apply) and isinstance(b, Apply)):
            return False
        return (a.name, a.type, a.attributes) == (b.name, b.type, b.attributes) and all(
            self.same(one, other, depth - 1) for one, other in zip(a.arguments, b.arguments, strict=True)
        )

    def softmax(self, node: Scalar) -> SoftmaxOf | None:
        node = self.opened(node)
        if isinstance(node, Load) and (op := Softmax.of(node.source)) is not None:
            along = node.index[op.axis]
            return SoftmaxOf(replace(node, source=op.source), along) if isinstance(along, Loop) else None
        if not isinstance(node, Apply) or node.name != "arith.divf":
            return None
        power, total = map(self.opened, node.arguments)
        is_sum = isinstance(total, Reduce) and total.combiner == "arith.addf" and len(total.loops) == 1
        if not (is_sum and isinstance(power, Apply) and power.name == "math.exp"):
            return None
        assert isinstance(total, Reduce) and total.term is not None
        for along in loops_behind([power]):
            term = scalars.evaluated_at(total.term, {total.loops[0]: along})
            is_whole = along.size == total.loops[0].size and along not in loops_behind([total])
            if is_whole and self.same(term, node.arguments[0]):
                return SoftmaxOf(self._unshifted(power.arguments[0], along), along)
        return None

    def _unshifted(self, exponent: Scalar, along: Loop) -> Scalar:
        """Whatever is taken from a whole row cancels."""
        match self.opened(exponent):
            case Apply("arith.subf", (scores, shift)) if along not in loops_behind([self.moved(shift)]):
                return scores
        return exponent


def _is_pointwise(view: Structured) -> bool:
    """A convolution with a window of one pixel multiplies matrices."""
    conv = Convolution(view.op, view.nest) if Convolution.accepts(view.nest) else None
    return conv is not None and conv.is_sum_of_products and all(tap.size == 1 for tap in conv.taps)
