"""`@pattern`: turns a before and an after into a rule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

from iree_fusion_ext.engine.driver import considering, prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.ir import build, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.expr import Index, Loop, loops_in, substitute
from iree_fusion_ext.ir.scalars import Apply, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Softmax, View, shape_of
from iree_fusion_ext.kernel.nodes import Load, Reduce, loops_behind
from iree_fusion_ext.patterns.building import Builder, checked_loops, tensor_of
from iree_fusion_ext.patterns.elements import Follower
from iree_fusion_ext.patterns.matching import Match, matches
from iree_fusion_ext.patterns.terms import Operand, Term, Weights

F = TypeVar("F", bound=Callable[..., tuple[Term, Term]])
_MAX_SPLITS = 3
_MAX_DISTANCE = 32


class _Arithmetic(View):
    """An op with one result of floats, which it does more than move."""

    ROOTS = (*Structured.ROOTS, *Softmax.ROOTS)

    @classmethod
    def match(cls, op: Operation) -> _Arithmetic | None:
        view = Structured.match(op)
        computes = not view.nest.only_moves_data if view else Softmax.match(op) is not None
        is_float = computes and len(op.results) == 1 and isinstance(op.result.type.element_type, mlir.FloatType)
        return cls(op) if is_float else None


def pattern(name: str, *, by_default: bool = False) -> Callable[[F], F]:
    """Adds a pattern to the rule `name`. The function takes its operands, and returns a term before and one after."""

    def register(function: F) -> F:
        before, after = _sides_of(function)

        def plan(root: _Arithmetic) -> Plan | None:
            for place in _places(before, root):
                with considering(root.op):
                    return _replaced(root, *place, after)
            return None

        plan.__name__, plan.__doc__ = function.__name__, function.__doc__
        rule(name, on=_Arithmetic, by_default=by_default)(plan)
        return function

    return register


def _sides_of(function: Callable[..., tuple[Term, Term]]) -> tuple[Term, Term]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    operands = [(Weights if parameter.annotation is Weights else Operand)(parameter.name) for parameter in parameters]
    sides = function(*operands)
    if not (isinstance(sides, tuple) and len(sides) == 2 and all(isinstance(side, Term) for side in sides)):
        raise UsageError(f"the pattern {function.__name__} must return two terms: before, after")
    if isinstance(sides[0], Operand) or not all(sides[0].mentions(operand) for operand in operands):
        raise UsageError(f"the first term of {function.__name__} must compute something of all its parameters")
    return sides


def _places(before: Term, root: _Arithmetic) -> Iterator[tuple[list[Loop], Scalar, Scalar, Match]]:
    """Loops that count through the root, its value, a part of that value that matches, and the match."""
    index: Index = tuple(Loop(size) if size != 1 else 0 for size in shape_of(root.result))
    loops = loops_in(*index)
    for _ in range(_MAX_SPLITS + 1):
        follower = Follower()
        whole = follower.opened(Load(root.result, index))
        # Earlier fusion may have put more around the pattern.
        parts: list[Scalar] = [
            node for node in scalars.walk([whole], opaque=Reduce) if isinstance(node, Apply | Reduce)
        ]
        for part in reversed(parts or [whole]):
            yield from ((loops, whole, part, found) for found in matches(before, part, Match(), follower))
        if (split := next((split for split in follower.splits if split.loop in loops), None)) is None:
            return
        outer, inner = Loop(split.outer), Loop(split.inner)
        index = tuple(substitute(expr, {split.loop: outer * split.inner + inner}) for expr in index)
        loops = [finer for loop in loops for finer in ([outer, inner] if loop is split.loop else [loop])]


def _replaced(root: _Arithmetic, loops: list[Loop], whole: Scalar, part: Scalar, found: Match, after: Term) -> Plan:
    is_read = {*found.summed} <= {*loops_behind(list(found.operands.values()))}
    require(is_read, "other-axes", "a product sums along an axis that none of its operands has")
    require(checked_loops(after, found) <= {*loops}, "other-axes", "an axis would be left that the result lacks")

    def with_part(new: Scalar) -> Scalar:
        return scalars.replaced(whole, {part: new})

    rest = with_part(scalars.number(0, part.type))
    require(not scalars.find(Reduce, [rest]), "inside-a-sum", "the match is only a part of a reduction's op")
    types = {operand.type for operand in found.operands.values()}
    require(types == {part.type}, "mixed-types", "the operands do not all have the type of the result")
    prefer(
        all(_only_feeds(product.op, root.op) for product in found.products),
        "other-users",
        "a product would still be needed as it is",
    )

    def built() -> list[Value]:
        result = tensor_of(with_part(Builder(found, loops, part.type).value(after)), loops)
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
