"""Finds the ways in which an element is an instance of a term."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from iree_fusion_ext.ir import constants, scalars
from iree_fusion_ext.ir.contraction import Contraction
from iree_fusion_ext.ir.expr import Dynamic, Loop, variables
from iree_fusion_ext.ir.scalars import Apply, Constant, Outer, Scalar
from iree_fusion_ext.kernel.nodes import Load, Reduce
from iree_fusion_ext.patterns.elements import COMMUTATIVE, Follower
from iree_fusion_ext.patterns.terms import Arithmetic, Normalized, Number, Operand, Product, Term, Weights


@dataclass(frozen=True)
class Match:
    operands: Mapping[str, Scalar] = field(default_factory=dict)
    summed: tuple[Loop, ...] = ()
    """The loops that its products sum along."""
    normalized: tuple[Loop, ...] = ()
    """Those of its softmaxes."""
    products: tuple[Contraction, ...] = ()


def matches(term: Term, node: Scalar, so_far: Match, follower: Follower) -> Iterator[Match]:
    match term:
        case Operand(name) if name in so_far.operands:
            if follower.same(so_far.operands[name], node):
                yield so_far
        case Operand(name):
            # Behind its broadcasts, an operand has only the axes that it varies along.
            element = scalars.rewrite([node], follower.moved)[0]
            if _can_be_read(element) and (not isinstance(term, Weights) or _is_constant(element)):
                yield replace(so_far, operands={**so_far.operands, name: element})
        case Number(value):
            if isinstance(found := follower.moved(node), Constant) and found == scalars.number(value, found.type):
                yield so_far
        case Arithmetic(name, operands):
            if isinstance(found := follower.opened(node), Apply) and found.name == name and not _has_predicate(found):
                yield from _in_either_order(operands, found, so_far, follower)
        case Product(left, right):
            match follower.opened(node):
                case Reduce(loops, term=Apply("arith.mulf") as factors) as total if total in follower.products:
                    products = (*so_far.products, follower.products[total])
                    inside = replace(so_far, summed=(*so_far.summed, *loops), products=products)
                    yield from _in_either_order((left, right), factors, inside, follower)
        case Normalized(scores):
            if (softmax := follower.softmax(node)) is not None:
                inside = replace(so_far, normalized=(*so_far.normalized, softmax.along))
                yield from matches(scores, softmax.scores, inside, follower)


def _in_either_order(terms: Sequence[Term], node: Apply, so_far: Match, follower: Follower) -> Iterator[Match]:
    if len(terms) == len(node.arguments):
        for order in [node.arguments, *([node.arguments[::-1]] if node.name in COMMUTATIVE else [])]:
            yield from _in_turn(list(zip(terms, order, strict=True)), so_far, follower)


def _in_turn(pairs: Sequence[tuple[Term, Scalar]], so_far: Match, follower: Follower) -> Iterator[Match]:
    if not pairs:
        yield so_far
        return
    for found in matches(*pairs[0], so_far, follower):
        yield from _in_turn(pairs[1:], found, follower)


def _has_predicate(node: Apply) -> bool:
    """A term cannot say which comparison it means."""
    return "predicate" in dict(node.attributes)


def _can_be_read(element: Scalar) -> bool:
    """By a linalg op, whose indexing is affine."""
    nodes = scalars.walk([element])
    loads = [node for node in nodes if isinstance(node, Load)]
    return not any(isinstance(node, Reduce) for node in nodes) and not any(
        load.gathered or any(isinstance(variable, Dynamic) for variable in variables(*load.index)) for load in loads
    )


def _is_constant(element: Scalar) -> bool:
    sources = [load.source for load in scalars.find(Load, [element])]
    return all(map(constants.is_constant, [*sources, *(outer.value for outer in scalars.find(Outer, [element]))]))
