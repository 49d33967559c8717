"""The checked rewriter. The wheel has no assertions, so an unchecked mistake would corrupt memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from iree_fusion_ext.ir import build, graph
from iree_fusion_ext.ir.bindings import Operation, Value, mlir, rewrite


class InvalidRewriteError(Exception):
    """The rewrite would leave invalid IR. What the IR computes has not been changed."""


_inside_rule = ContextVar("inside_rule", default=False)


def _forbid_inside_rules(owner: type, method: str) -> None:
    original = getattr(owner, method)

    def guarded(*arguments: Any) -> Any:
        if _inside_rule.get():
            raise InvalidRewriteError(f"it calls {method}(); return a Plan that replaces the op instead")
        return original(*arguments)

    setattr(owner, method, guarded)


# The greedy driver keeps raw pointers to ops, so these crash it when they bypass its rewriter.
_forbid_inside_rules(mlir._OperationBase, "erase")
_forbid_inside_rules(mlir._OperationBase, "detach_from_parent")


@contextmanager
def guarded(on: bool = True) -> Iterator[None]:
    """The scope in which a rule's own code runs."""
    token = _inside_rule.set(on)
    try:
        yield
    finally:
        _inside_rule.reset(token)


def discard(scaffold: Operation) -> None:
    """Erases an op that a builder made for its own use, and that the driver has never seen."""
    with guarded(False):
        scaffold.erase()


def replace(
    rewriter: rewrite.PatternRewriter,
    old: Sequence[Operation],
    make: Callable[[], Sequence[Value | None] | Value],
    at: Operation,
) -> list[Operation]:
    """Builds ops before `at` and replaces the results of `old`, in order, with the values that `make` returns.

    None stands for a result that only other ops of `old` use. Definitions that the new ops need are moved up.
    Gives the new ops.
    """
    if (
        len(set(old)) != len(old)
        or any(op.block != old[0].block for op in old)
        or graph.ancestor_in(at.block, old[0]) is None
    ):
        raise InvalidRewriteError(
            "the ops to replace must be distinct, in one block, and in reach of the place to build at"
        )
    # New ops go into a holder first, so that they can be checked, and dropped, as a whole.
    with mlir.InsertionPoint(at), mlir.Location.fused([op.location for op in old]):
        holder = build.create("scf.execute_region", [], [], 1)
    try:
        block = holder.regions[0].blocks.append()
        with mlir.InsertionPoint(block), holder.location:
            with guarded():
                made = _listed(make())
            values = _matching(old, made)
        built = [op.operation for op in block.operations]
        # First, since the verifier wants what a body captures to be defined before it.
        for op in _late_definitions(old, values, holder):
            op.move_before(holder)
        _verify(built)
        for op in built:
            op.move_before(holder)
    finally:
        holder.erase()

    for op in reversed(graph.in_order(old)):
        # A result without a replacement has lost its users by now, so it can stand in for itself.
        rewriter.replace_op(op, [values.get(result, result) for result in op.results])
    return built


def _listed(made: object) -> list[Value | None]:
    """One value, or an op, may stand for the list."""
    if isinstance(made, mlir.Operation | mlir.OpView):
        return list(made.results)
    return list(made) if isinstance(made, Iterable | mlir.OpResultList) else [made]


def _matching(old: Sequence[Operation], made: Sequence[Value | None]) -> dict[Value, Value]:
    results = [result for op in old for result in op.results]
    if len(made) != len(results):
        raise InvalidRewriteError(f"it gives {len(made)} values for {len(results)} results")
    values = {}
    for result, value in zip(results, made, strict=True):
        if value is None:
            if any(graph.ancestor_in(old[0].block, use.owner.operation) not in old for use in result.uses):
                raise InvalidRewriteError("it gives no value for a result that is still used")
        elif not isinstance(value, mlir.Value):
            raise InvalidRewriteError(f"it gives a {type(value).__name__} in place of a value")
        elif value.type != result.type and not _same_but_for_dynamic_sizes(value.type, result.type):
            raise InvalidRewriteError(f"it gives a {value.type} for a {result.type}")
        else:
            values[result] = build.cast(value, result.type)
    return values


def _same_but_for_dynamic_sizes(a: mlir.Type, b: mlir.Type) -> bool:
    if not (isinstance(a, mlir.RankedTensorType) and isinstance(b, mlir.RankedTensorType)):
        return False
    if (a.element_type, a.rank, a.encoding) != (b.element_type, b.rank, b.encoding):
        return False
    return all(x == y or min(x, y) < 0 for x, y in zip(a.shape, b.shape, strict=True))


def _verify(ops: Sequence[Operation]) -> None:
    for op in ops:
        try:
            op.verify()
        except mlir.MLIRError as error:
            raise InvalidRewriteError(f"it builds an invalid op: {error.error_diagnostics[0].message}") from None


def _late_definitions(old: Sequence[Operation], values: dict[Value, Value], holder: Operation) -> list[Operation]:
    """Those that must move above the new ops. Refuses a replacement that cannot stand where it was built."""
    needed = [*graph.needs(holder), *(v for v in values.values() if not graph.defined_inside(v, holder))]
    late = graph.defined_after(needed, holder)
    if any(graph.is_made_by(value, *old) for value in needed) or any(op in old for op in late):
        raise InvalidRewriteError("the replacement depends on an op that it replaces")
    if not all(map(graph.is_pure, late)):
        raise InvalidRewriteError("the replacement needs a value that is defined later and cannot move up")
    if not all(graph.is_made_by(value, *late) or graph.available_before(value, holder) for value in needed):
        raise InvalidRewriteError("the replacement uses a value that is out of scope")
    for result in values:
        for use in result.uses:
            user = graph.ancestor_in(holder.block, use.owner.operation)
            if user is not None and user not in old and user.is_before_in_block(holder):
                raise InvalidRewriteError("a result is used before the place where its replacement is built")
    return late
