"""The axes that a term has in a match, and what computing it costs."""

from __future__ import annotations

from collections.abc import Collection

from iree_fusion_ext.engine.rule import Gain, require
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.expr import Loop, estimate, iterations, linearize, stride
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel.nodes import Load, loops_behind
from iree_fusion_ext.patterns.matching import Match, is_constant
from iree_fusion_ext.patterns.terms import Arithmetic, Normalized, Operand, Product, Term, Total

# In additions, as `scalars.operation_count` has them.
_FUNCTION, _SOFTMAX = 16, 24


def in_memory_order(value: Scalar) -> list[Loop]:
    """Its axes, as its largest operand has them."""
    largest = max(scalars.find(Load, [value]), key=lambda load: len(load.loops), default=None)
    address = linearize(largest.index, shape_of(largest.source)) if largest else 0
    return sorted(loops_behind([value]), key=lambda loop: -estimate(stride(address, loop)))


def axes_of(term: Term, match: Match) -> list[Loop]:
    """Raises Refusal if the operands of this match do not fit the term."""
    parts = [axes_of(part, match) for part in term.parts]
    whole = list(dict.fromkeys(loop for part in parts for loop in part))
    match term:
        case Operand(name):
            return in_memory_order(match.operands[name])
        case Arithmetic():
            widest = max(parts, key=len)
            require(
                len(widest) == len(whole), "would-broadcast", "a value would have more axes than any of its operands"
            )
            return widest
        case Product():
            summed = {*parts[0]} & {*parts[1]} & {*match.summed}
            require(summed, "other-axes", "two factors would have no axis to sum along")
            return [loop for loop in whole if loop not in summed]
        case Normalized():
            require(len({*whole} & {*match.normalized}) == 1, "other-axes", "a softmax would not have its one axis")
        case Total():
            require(len({*whole} & {*match.totals}) == 1, "other-axes", "a sum would not have its one axis")
            return [loop for loop in whole if loop not in match.totals]
    return whole


def cost_of(whole: Term, match: Match, element_bytes: int) -> Gain:
    """Of each call. What is made of weights alone is computed ahead of time, and arithmetic joins a neighbour."""
    operations = moved = dispatches = 0
    for term in {term for term in whole.walk() if term.parts and not _is_constant(term, match)}:
        operands = [axes_of(part, match) for part in term.parts]
        steps: Collection[Loop] = {loop for axes in operands for loop in axes}
        if isinstance(term, Arithmetic):
            operations += iterations(steps) * (_FUNCTION if term.name.startswith("math.") else 1)
        else:
            operations += iterations(steps) * (_SOFTMAX if isinstance(term, Normalized) else 1)
            moved += sum(map(iterations, [*operands, axes_of(term, match)]))
            dispatches += 1
    return Gain(dispatches, moved * element_bytes, operations)


def _is_constant(term: Term, match: Match) -> bool:
    return all(is_constant(match.operands[part.name]) for part in term.walk() if isinstance(part, Operand))
