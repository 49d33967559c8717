"""Finds the ways in which an element is an instance of a term."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from iree_fusion_ext.ir import constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.expr import Dynamic, Loop, variables
from iree_fusion_ext.ir.scalars import Apply, Constant, Outer, Scalar
from iree_fusion_ext.kernel.nodes import Load, Reduce, loops_behind
from iree_fusion_ext.patterns.elements import COMMUTATIVE, Follower
from iree_fusion_ext.patterns.terms import Arithmetic, Normalized, Number, Operand, Product, Term, Total, Weights


@dataclass(frozen=True)
class Match:
    operands: Mapping[str, Scalar] = field(default_factory=dict)
    summed: tuple[Loop, ...] = ()
    """The loops that its products sum along."""
    normalized: tuple[Loop, ...] = ()
    """Those of its softmaxes."""
    totals: tuple[Loop, ...] = ()
    """Those of its other sums."""
    products: tuple[Operation, ...] = ()
    matched: int = 0
    """How many of the pattern's operations it has."""


@dataclass(frozen=True)
class Miss:
    """A place where matching failed."""

    matched: int
    """The operations of the pattern that had matched by then."""
    term: Term
    problem: str


@dataclass
class Matcher:
    follower: Follower
    nearest_miss: Miss | None = None

    def matches(self, term: Term, node: Scalar, so_far: Match) -> Iterator[Match]:
        is_found = False
        for found in self._matches(term, node, so_far):
            is_found = True
            yield found
        # A term's own parts have failed before it, and further on.
        if not is_found and so_far.matched > (self.nearest_miss.matched if self.nearest_miss else 0):
            self.nearest_miss = Miss(so_far.matched, term, self._problem(term, node, so_far))

    def _matches(self, term: Term, node: Scalar, so_far: Match) -> Iterator[Match]:
        follower, inside = self.follower, replace(so_far, matched=so_far.matched + 1)
        match term:
            case Operand(name) if name in so_far.operands:
                if follower.same(so_far.operands[name], node):
                    yield so_far
            case Operand(name):
                # Behind its broadcasts, an operand has only the axes that it varies along.
                element = scalars.rewrite([node], follower.moved)[0]
                if _can_be_read(element) and (not isinstance(term, Weights) or is_constant(element)):
                    yield replace(so_far, operands={**so_far.operands, name: element})
            case Number(value):
                if isinstance(found := follower.moved(node), Constant) and found == scalars.number(value, found.type):
                    yield so_far
            case Arithmetic(name, operands):
                if isinstance(found := follower.opened(node), Apply) and found.name == name and not _compares(found):
                    yield from self._in_either_order(operands, found, inside)
            case Product(left, right):
                match follower.opened(node):
                    case Reduce(loops, term=Apply("arith.mulf") as factors) as sums if sums in follower.products:
                        products = (*so_far.products, follower.products[sums])
                        inside = replace(inside, summed=(*so_far.summed, *loops), products=products)
                        yield from self._in_either_order((left, right), factors, inside)
            case Normalized(scores):
                if (softmax := follower.softmax(node)) is not None:
                    inside = replace(inside, normalized=(*so_far.normalized, softmax.along))
                    yield from self.matches(scores, softmax.scores, inside)
            case Total(summand):
                match follower.opened(node):
                    case Reduce((own,), combiner="arith.addf", term=Scalar() as element):
                        # It may run along an axis that the operands have already been seen to have.
                        known = loops_behind(list(so_far.operands.values()))
                        free = (loop for loop in known if loop.size == own.size and loop not in loops_behind([element]))
                        for along in (own, *free):
                            summand_there = scalars.evaluated_at(element, {own: along})
                            yield from self.matches(
                                summand, summand_there, replace(inside, totals=(*so_far.totals, along))
                            )

    def _in_either_order(self, terms: Sequence[Term], node: Apply, so_far: Match) -> Iterator[Match]:
        if len(terms) == len(node.arguments):
            for order in [node.arguments, *([node.arguments[::-1]] if node.name in COMMUTATIVE else [])]:
                yield from self._in_turn(list(zip(terms, order, strict=True)), so_far)

    def _in_turn(self, pairs: Sequence[tuple[Term, Scalar]], so_far: Match) -> Iterator[Match]:
        if not pairs:
            yield so_far
            return
        for found in self.matches(*pairs[0], so_far):
            yield from self._in_turn(pairs[1:], found)

    def _problem(self, term: Term, node: Scalar, so_far: Match) -> str:
        if isinstance(term, Operand) and term.name in so_far.operands:
            return "is another value than at its first use"
        if isinstance(term, Operand):
            can_be_read = _can_be_read(scalars.rewrite([node], self.follower.moved)[0])
            return "is not made of constants and parameters" if can_be_read else "is read at a run-time position"
        match self.follower.opened(node):
            case Apply(name):
                return f"is the result of {name}"
            case Reduce() as sums:
                return "is a product" if sums in self.follower.products else "is a reduction or a wider convolution"
            case Constant(attribute):
                return f"is the number {attribute.value:g}"
            case Load(source) if (op := graph.producer(source)) is not None and op.name != "hal.tensor.import":
                return f"is the result of {op.name}"
        return "is an input"


def _compares(node: Apply) -> bool:
    """A term cannot say which comparison it means."""
    return "predicate" in dict(node.attributes)


def _can_be_read(element: Scalar) -> bool:
    """By a linalg op, whose indexing is affine."""
    nodes = scalars.walk([element])
    loads = [node for node in nodes if isinstance(node, Load)]
    return not any(isinstance(node, Reduce) for node in nodes) and not any(
        load.gathered or any(isinstance(variable, Dynamic) for variable in variables(*load.index)) for load in loads
    )


def is_constant(element: Scalar) -> bool:
    sources = [load.source for load in scalars.find(Load, [element])]
    return all(map(constants.is_constant, [*sources, *(outer.value for outer in scalars.find(Outer, [element]))]))
