"""What can be proved about run-time sizes. Every answer is safe: an unproved claim becomes a check at run time."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from iree_fusion_ext.frontends.tensors.scope import current
from iree_fusion_ext.ir.expr import Expr, Variable, stride, variables
from iree_fusion_ext.ir.facts import ANY, Facts, Range

_MAX_DEPTH = 5
_MAX_BOXES = 300


def normal(size: Expr) -> Expr:
    return size if isinstance(size, int) else current().facts.normal(size)


def is_equal(a: Expr, b: Expr) -> bool:
    return a == b or current().facts.range_of(a - b) == (0, 0)


def is_bounded(size: Expr) -> bool:
    """False for an integer from a tensor's contents, which may have wrapped around."""
    return current().facts.is_bounded(size)


def is_natural(size: Expr, depth: int = _MAX_DEPTH) -> bool:
    """Whether `size >= 0` is certain. A derived size is replaced by its bounds in terms of its operands."""
    scope, size = current(), normal(size)
    if isinstance(size, int) or scope.facts.is_natural(size):
        return not isinstance(size, int) or size >= 0
    derived = [variable for variable in variables(size) if variable in scope.derivations]
    if not derived or not depth or not is_bounded(size):
        return False
    latest = next(variable for variable in reversed(scope.derivations) if variable in derived)
    (operation, operands), factor = scope.derivations[latest], stride(size, latest)
    if not isinstance(factor, int):
        return False
    rest = size - latest * factor
    if operation == "floordiv":
        dividend, divisor = operands
        if not isinstance(divisor, int):
            return False
        bound = dividend - (divisor - 1) if factor > 0 else dividend
        return is_natural(rest * divisor + bound * factor + (divisor - 1), depth - 1)
    is_enough = any if operation == ("max" if factor > 0 else "min") else all
    return is_enough(is_natural(rest + operand * factor, depth - 1) for operand in operands)


def age_of(variable: Variable) -> int:
    """Larger for a size that was computed later."""
    return next((age for age, known in enumerate(current().facts.ranges) if known == variable), -1)


def range_after(operation: str, a: Range, b: Range) -> Range:
    match operation:
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "floordiv" if inf in map(abs, (*a, *b)) or b[0] < 0:
            return ANY
        case "floordiv":
            corners = [dividend // max(1, divisor) for dividend in a for divisor in b]
            return min(corners), max(corners)
        case "broadcast" if a == (1, 1) or not a[0] <= 1 <= a[1]:
            return b if a == (1, 1) else a
    return min(a[0], b[0]), max(a[1], b[1])


def may_broadcast(size: Expr, to: Expr) -> bool:
    """Whether `size` can be 1 while `to` is not. The ranges of the inputs' sizes are halved until that is settled."""
    scope = current()
    if (key := ("broadcasts", size, to)) not in scope.answers:
        scope.answers[key] = _search(size, to)
    return bool(scope.answers[key])


def _search(size: Expr, to: Expr) -> bool:
    facts = current().facts
    boxes = [{leaf: facts.range_of(leaf) for leaf in _leaves([size, to])}]
    for _ in range(_MAX_BOXES):
        if not boxes:
            return False
        box = boxes.pop()
        known = dict(box)
        (low, high), other = _range_in(known, size), _range_in(known, to)
        if not low <= 1 <= high or other == (1, 1) or any(least > most for least, most in known.values()):
            continue
        wide = [leaf for leaf, (least, most) in box.items() if least < most]
        if not wide or any(box[leaf][0] < 0 for leaf in wide):
            return True
        leaf = min(wide, key=box.__getitem__)
        least, most = box[leaf]
        middle = min(2 * least + 1, (least + min(most, 2**62)) // 2)
        boxes += [box | {leaf: (middle + 1, most)}, box | {leaf: (least, middle)}]
    return True


def _leaves(sizes: Sequence[Expr]) -> list[Variable]:
    derivations, seen, pending = current().derivations, dict[Variable, None](), variables(*sizes)
    while pending:
        if (variable := pending.pop()) not in seen:
            seen[variable] = None
            pending += variables(*derivations[variable][1]) if variable in derivations else ()
    return [variable for variable in seen if variable not in derivations]


def _range_in(known: dict[Variable, Range], size: Expr) -> Range:
    """Adds to `known` the ranges of derived sizes. One that is empty shows that no call gets this far."""
    scope = current()
    for variable in variables(size):
        if variable not in known:
            operation, operands = scope.derivations[variable]
            low, high = range_after(operation, *(_range_in(known, operand) for operand in operands))
            least, most = scope.facts.range_of(variable)
            known[variable] = max(low, least), min(high, most)
    return Facts(known).range_of(size)
