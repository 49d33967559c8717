"""`@pattern`: turns a before and an after into a rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from operator import truediv
from typing import TypeVar

from iree_fusion_ext.engine.driver import considering, prefer, pricing
from iree_fusion_ext.engine.rule import NearMiss, Plan, is_built_in, require, rule
from iree_fusion_ext.ir import build, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.expr import Index, Loop, loops_in, substitute
from iree_fusion_ext.ir.scalars import Apply, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Softmax, View, bit_width, shape_of
from iree_fusion_ext.kernel.nodes import Load, Reduce, loops_behind
from iree_fusion_ext.patterns.axes import axes_of, cost_of
from iree_fusion_ext.patterns.building import Builder, tensor_of
from iree_fusion_ext.patterns.elements import Follower
from iree_fusion_ext.patterns.matching import Match, Matcher
from iree_fusion_ext.patterns.sides import Sides
from iree_fusion_ext.patterns.terms import Arithmetic, Term

F = TypeVar("F", bound=Callable[..., tuple[Term, Term] | Iterator[Term]])
_MAX_SPLITS = 3
_MAX_DISTANCE = 32
# The estimate is rough, and an author may know of a gain that it misses.
_MAX_SLOWDOWN = 1.25


class _Arithmetic(View):
    """An op with one result of floats, which it does more than move."""

    ROOTS = (*Structured.ROOTS, *Softmax.ROOTS)

    @classmethod
    def match(cls, op: Operation) -> _Arithmetic | None:
        view = Structured.match(op)
        computes = not view.nest.only_moves_data if view else Softmax.match(op) is not None
        is_float = computes and len(op.results) == 1 and isinstance(op.result.type.element_type, mlir.FloatType)
        return cls(op) if is_float else None


def pattern(name: str, *, by_default: bool = False, priced: bool = True) -> Callable[[F], F]:
    """Adds a pattern to the rule `name`. The function takes its operands, and gives a term before and one after.

    It returns the two, or yields them in turn. Between its yields it runs for each match, and can ask for sizes.
    Unless `priced` is off, a match is declined if the second term is estimated to be clearly slower.
    """

    def register(function: F) -> F:
        sides = Sides(function)

        def plan(root: _Arithmetic) -> Plan | None:
            if not _may_hold(root, sides.before):
                return None
            matcher, has_matched = Matcher(Follower()), False
            for loops, whole, part, found in _places(sides.before, root, matcher):
                has_matched = True
                with considering(root.op):
                    if (after := sides.after(partial(axes_of, match=found))) is not None:
                        plan = _replaced(root, loops, whole, part, found, after)
                        if priced:
                            _prefer_no_slower(sides.before, after, found, root)
                        return plan
            if not has_matched and (miss := matcher.nearest_miss) is not None and not is_built_in(name):
                raise NearMiss(f"`{sides.before}` fails at `{miss.term}`, which here {miss.problem}", miss.matched)
            return None

        plan.__name__, plan.__doc__, plan.__module__ = function.__name__, function.__doc__, function.__module__
        rule(name, on=_Arithmetic, by_default=by_default)(plan)
        return function

    return register


def _may_hold(root: _Arithmetic, before: Term) -> bool:
    """A quick test that turns most ops away. A sum may also be that of a reduction and what it starts from."""
    if not isinstance(before, Arithmetic) or before.name == "arith.addf":
        return True
    return any(inner.name == before.name for inner in graph.nested(root.op))


def _prefer_no_slower(before: Term, after: Term, found: Match, root: _Arithmetic) -> None:
    width = bit_width(root.result.type.element_type) // 8
    ratio = truediv(*(pricing().nanoseconds(cost_of(term, found, width)) + 1 for term in (after, before)))
    prefer(ratio <= _MAX_SLOWDOWN, "more-work", f"`{after}` would take about {ratio:.2g} times as long")


def _places(before: Term, root: _Arithmetic, matcher: Matcher) -> Iterator[tuple[list[Loop], Scalar, Scalar, Match]]:
    """Loops that count through the root, its value, a part of that value that matches, and the match."""
    index: Index = tuple(Loop(size) if size != 1 else 0 for size in shape_of(root.result))
    loops = loops_in(*index)
    for _ in range(_MAX_SPLITS + 1):
        follower = matcher.follower = Follower()
        whole = follower.opened(Load(root.result, index))
        # Earlier fusion may have put more around the pattern.
        parts: list[Scalar] = [
            node for node in scalars.walk([whole], opaque=Reduce) if isinstance(node, Apply | Reduce)
        ]
        for part in reversed(parts or [whole]):
            yield from ((loops, whole, part, found) for found in matcher.matches(before, part, Match()))
        if (split := next((split for split in follower.splits if split.loop in loops), None)) is None:
            return
        outer, inner = Loop(split.outer), Loop(split.inner)
        index = tuple(substitute(expr, {split.loop: outer * split.inner + inner}) for expr in index)
        loops = [finer for loop in loops for finer in ([outer, inner] if loop is split.loop else [loop])]


def _replaced(root: _Arithmetic, loops: list[Loop], whole: Scalar, part: Scalar, found: Match, after: Term) -> Plan:
    is_read = {*found.summed, *found.totals} <= {*loops_behind(list(found.operands.values()))}
    require(is_read, "other-axes", "a product sums along an axis that none of its operands has")
    require({*axes_of(after, found)} <= {*loops}, "other-axes", "an axis would be left that the result lacks")

    def with_part(new: Scalar) -> Scalar:
        return scalars.replaced(whole, {part: new})

    rest = with_part(scalars.number(0, part.type))
    require(not scalars.find(Reduce, [rest]), "inside-a-sum", "the match is only a part of a reduction's op")
    types = {operand.type for operand in found.operands.values()}
    require(types == {part.type}, "mixed-types", "the operands do not all have the type of the result")
    prefer(
        all(_only_feeds(product, root.op) for product in found.products),
        "other-users",
        "a product would still be needed as it is",
    )

    def built() -> list[Value]:
        result = tensor_of(with_part(Builder(after, found, loops, part.type).value(after)), loops)
        return [build.cast(build.reshape(result, shape_of(root.result)), root.result.type)]

    return Plan([root.op], built)


def _only_feeds(op: Operation, root: Operation) -> bool:
    @cache
    def feeds(user: Operation, distance: int) -> bool:
        if user == root or user.name == "tensor.dim":
            return True
        return bool(distance and graph.is_pure(user) and user.results) and all(
            feeds(later, distance - 1) for later in graph.users(*user.results)
        )

    return feeds(op, _MAX_DISTANCE)
