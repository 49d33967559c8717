"""Builds a term over the loops and operands of a match."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from iree_fusion_ext.ir import build, build_linalg, scalars
from iree_fusion_ext.ir.bindings import Type, Value
from iree_fusion_ext.ir.expr import Expr, Loop
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Read, Scalar, apply
from iree_fusion_ext.kernel.nodes import Load
from iree_fusion_ext.patterns.axes import in_memory_order
from iree_fusion_ext.patterns.matching import Match
from iree_fusion_ext.patterns.terms import Arithmetic, Normalized, Number, Operand, Product, Term, Total


class Builder:
    def __init__(self, whole: Term, match: Match, outer: Sequence[Loop], element: Type) -> None:
        """`outer` are the loops of the result, in its order."""
        self.match, self.outer, self.element = match, outer, element
        self._uses = Counter(part for term in set(whole.walk()) for part in term.parts)
        self._values: dict[Term, Scalar] = {}

    def value(self, term: Term) -> Scalar:
        """A term that is used twice is computed once."""
        if term not in self._values:
            is_shared = bool(term.parts) and self._uses[term] > 1
            self._values[term] = self._stored(self._value(term)) if is_shared else self._value(term)
        return self._values[term]

    def _value(self, term: Term) -> Scalar:
        match term:
            case Operand(name):
                return self.match.operands[name]
            case Arithmetic(name, operands):
                return apply(name, *map(self.value, operands))
            case Product(left, right):
                return self._product(*(self._stored(self.value(operand)) for operand in (left, right)))
            case Normalized(scores):
                return self._softmax(self._stored(self.value(scores)))
            case Total(summand):
                return self._total(self._stored(self.value(summand)))
        assert isinstance(term, Number)
        return scalars.number(term.value, self.element)

    def _stored(self, value: Scalar) -> Load:
        loops = in_memory_order(value)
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

    def _total(self, summand: Load) -> Load:
        own = {loop: Loop(loop.size, loop in self.match.totals) for loop in summand.loops}
        kept = tuple(loop for loop in summand.loops if loop not in self.match.totals)
        sums = build_linalg.summed(_as_reads(summand, own), [own[loop] for loop in kept], list(own.values()))
        return Load(sums.source, kept)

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
