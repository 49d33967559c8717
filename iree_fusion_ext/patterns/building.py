"""Builds a term over the loops and operands of a match."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.ir import build, build_linalg, scalars
from iree_fusion_ext.ir.bindings import Type, Value
from iree_fusion_ext.ir.expr import Expr, Loop, estimate, linearize, stride
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Read, Scalar, apply
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel.nodes import Load, loops_behind
from iree_fusion_ext.patterns.matching import Match
from iree_fusion_ext.patterns.terms import Arithmetic, Normalized, Number, Operand, Product, Term


def checked_loops(term: Term, match: Match) -> set[Loop]:
    """The axes of the term's value. Raises Refusal if the operands of this match do not fit it."""
    match term:
        case Operand(name):
            return set(loops_behind([match.operands[name]]))
        case Arithmetic(_, operands):
            parts = [checked_loops(operand, match) for operand in operands]
            whole = set().union(*parts)
            require(whole in parts, "would-broadcast", "a value would have more axes than any of its operands")
            return whole
        case Product(left, right):
            a, b = checked_loops(left, match), checked_loops(right, match)
            require(a & b & {*match.summed}, "other-axes", "two factors would have no axis to sum along")
            return (a | b) - (a & b & {*match.summed})
        case Normalized(scores):
            loops = checked_loops(scores, match)
            require(len(loops & {*match.normalized}) == 1, "other-axes", "a softmax would not have its one axis")
            return loops
    return set()


class Builder:
    def __init__(self, match: Match, outer: Sequence[Loop], element: Type) -> None:
        """`outer` are the loops of the result, in its order."""
        self.match, self.outer, self.element = match, outer, element

    def value(self, term: Term) -> Scalar:
        match term:
            case Operand(name):
                return self.match.operands[name]
            case Arithmetic(name, operands):
                return apply(name, *map(self.value, operands))
            case Product(left, right):
                return self._product(*(self._stored(self.value(operand)) for operand in (left, right)))
            case Normalized(scores):
                return self._softmax(self._stored(self.value(scores)))
        assert isinstance(term, Number)
        return scalars.number(term.value, self.element)

    def _stored(self, value: Scalar) -> Load:
        """In the layout of its largest operand."""
        largest = max(scalars.find(Load, [value]), key=lambda load: len(load.loops), default=None)
        address = linearize(largest.index, shape_of(largest.source)) if largest else 0
        loops = sorted(loops_behind([value]), key=lambda loop: -estimate(stride(address, loop)))
        return Load(tensor_of(value, loops), tuple(loops))

    def _product(self, a: Load, b: Load) -> Load:
        summed = [loop for loop in a.loops if loop in b.loops and loop in self.match.summed]
        batch = [loop for loop in a.loops if loop in b.loops]
        kept = [loop for loop in dict.fromkeys([*batch, *a.loops, *b.loops]) if loop not in summed]
        kept = list(self.outer) if {*kept} == {*self.outer} else kept
        own = {loop: Loop(loop.size, loop in summed) for loop in (*kept, *summed)}
        factors = [
            _as_reads(factor, own) for factor in sorted((a, b), key=lambda operand: kept[-1:] == operand.loops[-1:])
        ]
        step = apply("arith.addf", Accumulator(0, a.type), apply("arith.mulf", *factors))
        zeros = build.fill([loop.size for loop in kept], scalars.number(0, a.type))
        nest = Nest(tuple(own.values()), (Output(step, tuple(own[loop] for loop in kept), zeros),))
        is_matmul = len(summed) == 1 and len(kept) >= 2
        return Load(build_linalg.contraction(nest) if is_matmul else build_linalg.generic(nest)[0], tuple(kept))

    def _softmax(self, scores: Load) -> Load:
        [axis] = [axis for axis, loop in enumerate(scores.loops) if loop in self.match.normalized]
        init = build.empty([loop.size for loop in scores.loops], scores.type)
        operands = [build.cast(scores.source, init.type), init]
        return Load(
            build.create("linalg.softmax", operands, [init.type], dimension=build.integer(axis)).result, scores.index
        )


def tensor_of(value: Scalar, loops: Sequence[Loop]) -> Value:
    """With one axis for each loop."""
    if isinstance(value, Load):
        return build_linalg.over(Read(value.source, value.index), loops)
    own = {loop: Loop(loop.size) for loop in loops}
    return build_linalg.generic(Nest(tuple(own.values()), (Output(_as_reads(value, own), tuple(own.values())),)))[0]


def _as_reads(value: Scalar, loops: dict[Loop, Loop]) -> Scalar:
    at: dict[Loop, Expr] = {**loops}
    return scalars.rewrite(
        [value], lambda node: (Read(node.source, node.index) if isinstance(node, Load) else node).at(at)
    )[0]
