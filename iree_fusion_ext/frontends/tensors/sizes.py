"""Arithmetic on sizes beyond sums and products, and the checks that a call makes of them."""

from __future__ import annotations

from collections import Counter
from functools import reduce
from math import gcd
from operator import and_

from iree_fusion_ext.frontends.tensors.errors import Invalid, ensure
from iree_fusion_ext.frontends.tensors.proofs import age_of, is_bounded, is_equal, is_natural, normal, range_after
from iree_fusion_ext.frontends.tensors.scope import current
from iree_fusion_ext.ir import build, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.expr import Dynamic, Expr, Variable, divided, offset, product, stride, terms, total, variables
from iree_fusion_ext.ir.facts import ANY, SIZE, Range
from iree_fusion_ext.ir.scalars import Position, Scalar

MISMATCH = "two sizes differ"


def unknown(value: Value, known: Range = SIZE) -> Expr:
    """An index that only the running module has."""
    scope, size = current(), Dynamic(value)
    owner = scope.owner_of([value])
    for inner in scope.chain()[: scope.chain().index(owner) + 1]:
        inner.facts.ranges.setdefault(size, known)
    return normal(size)


def test(predicate: str, a: Expr, b: Expr) -> Scalar:
    return scalars.compare(predicate, Position(a), Position(b))


def derived(operation: str, a: Expr, b: Expr, node: Scalar) -> Expr:
    """The size that `node` computes from `a` and `b`. `proofs` knows what each operation implies."""
    scope = current()
    size = Dynamic(scope.scalar(node))
    scope.derivations[size] = operation, (a, b)
    for inner in scope.chain()[: scope.chain().index(scope.owner_of([size.value])) + 1]:
        facts = inner.facts
        ranges = (facts.range_of(operand) if facts.is_bounded(operand) else ANY for operand in (a, b))
        facts.ranges.setdefault(size, range_after(operation, *ranges))
    low, high = scope.facts.range_of(size)
    return int(low) if low == high else normal(size)


def is_at_most(a: Expr, b: Expr) -> bool:
    return is_equal(a, b) or (is_bounded(a) and is_bounded(b) and is_natural(b - a))


def minimum(a: Expr, b: Expr) -> Expr:
    a, b = normal(a), normal(b)
    return a if is_at_most(a, b) else b if is_at_most(b, a) else _binary("min", "arith.minsi", a, b)


def maximum(a: Expr, b: Expr) -> Expr:
    a, b = normal(a), normal(b)
    return b if is_at_most(a, b) else a if is_at_most(b, a) else _binary("max", "arith.maxsi", a, b)


def clamp(size: Expr, low: Expr, high: Expr) -> Expr:
    return minimum(maximum(size, low), high)


def _binary(operation: str, name: str, a: Expr, b: Expr) -> Expr:
    return derived(operation, a, b, scalars.apply(name, Position(a), Position(b)))


def select(condition: Scalar, a: Expr, b: Expr) -> Expr:
    if is_equal(a, b):
        return a
    return derived("select", a, b, scalars.apply("arith.select", condition, Position(a), Position(b)))


def floordiv(a: Expr, b: Expr) -> Expr:
    """Quotients have one form, so that the size after two strides of 2 is seen to be that after one of 4."""
    a, b = normal(a), normal(b)
    ensure(b != 0, "it divides a size by zero")
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if not isinstance(b, int):
        if is_bounded(a) and (exact := divided(a, b)) is not None:
            return exact
        # The host must not trap. An empty tensor is what makes a divisor 0.
        divisor = maximum(b, 1) if is_natural(b) else select(test("eq", b, 0), 1, b)
        return _binary("floordiv", "arith.floordivsi", a, divisor)
    if b < 0:
        return floordiv(a * -1, -b)
    if not is_bounded(a):
        return _binary("floordiv", "arith.floordivsi", a, b)
    return _by_a_number(a, b)


def _by_a_number(a: Expr, b: int) -> Expr:
    whole = total(product([factor // b, *sizes]) for sizes, factor in terms(a) if not sizes or factor % b == 0)
    if isinstance(rest := a - whole * b, int):
        return whole
    if all(factor < 0 for sizes, factor in terms(rest) if sizes):
        return whole - ceildiv(rest * -1, b)  # Costs take every unknown for a positive size.
    common = gcd(b, *(factor for sizes, factor in terms(rest) if sizes))
    rest, b = total(product([factor // common, *sizes]) for sizes, factor in terms(rest)), b // common
    return whole + _of_one_quotient(rest, b)


def _of_one_quotient(rest: Expr, b: int) -> Expr:
    """A quotient of a quotient is one division."""
    for inner in variables(rest):
        operation, operands = current().derivations.get(inner, ("", ()))
        is_quotient = operation == "floordiv" and isinstance(operands[1], int) and isinstance(rest - inner, int)
        if is_quotient and not any(variable in current().facts.aliases for variable in variables(operands[0])):
            return floordiv(operands[0] + (rest - inner) * operands[1], b * operands[1])
    return _binary("floordiv", "arith.floordivsi", rest, b)


def truncdiv(a: Expr, b: Expr) -> Expr:
    """The quotient by a positive divisor, rounded toward zero."""
    if is_at_most(0, a):
        return floordiv(a, b)
    upward = floordiv(a * -1, b) * -1
    return upward if is_at_most(a, 0) else select(test("slt", a, 0), upward, floordiv(a, b))


def ceildiv(a: Expr, b: Expr) -> Expr:
    """For a positive divisor."""
    return floordiv(a + b - 1, b)


def require(condition: Scalar, message: str) -> None:
    """Fails the call unless the condition holds."""
    scope = current()
    value = scope.scalar(condition)
    if not any(value in outer.answers for outer in scope.chain()):
        scope.answers[value] = True
        build.create("cf.assert", [value], [], msg=mlir.StringAttr.get(message))


def require_natural(size: Expr, message: str = "a size is negative") -> Expr:
    if not is_natural(size := normal(size)):
        ensure(not is_at_most(size, -1), message)
        require(test("sge", size, 0), message)
        _learn_natural(size)
    if not is_bounded(size):
        require(test("sle", size, int(SIZE[1])), "a size is too large")
        current().facts.learn_natural(int(SIZE[1]) - size)
    return size


def _learn_natural(size: Expr) -> None:
    """A quotient's least value also bounds its dividend."""
    scope = current()
    scope.facts.learn_natural(size)
    if isinstance(quotient := size - offset(size), Variable) and quotient in scope.derivations:
        operation, (dividend, divisor) = scope.derivations[quotient]
        if operation == "floordiv" and isinstance(divisor, int):
            _learn_natural(dividend + offset(size) * divisor)


def require_equal(a: Expr, b: Expr, message: str = MISMATCH) -> Expr:
    """From here on the two are one size, wherever the equation can be solved for an unknown."""
    a, b = normal(a), normal(b)
    if is_equal(a, b):
        return a
    if is_at_most(a + 1, b) or is_at_most(b + 1, a):
        raise Invalid(f"{message}: {a} and {b}" if isinstance(a, int) and isinstance(b, int) else message)
    require(test("eq", a, b), message)
    difference = a - b
    difference = divided(difference, gcd(*(factor for _, factor in terms(difference)))) or difference
    solutions = {
        variable: variable - difference * sign
        for variable in variables(difference)
        if (sign := stride(difference, variable)) in (1, -1)
    }

    def preference(variable: Variable) -> tuple[bool, int]:
        return all(factor > 0 for sizes, factor in terms(solutions[variable]) if sizes), age_of(variable)

    facts = current().facts
    if solutions:
        facts.learn_alias(gone := max(solutions, key=preference), solutions[gone])
    else:
        facts.learn_natural(a - b)
        facts.learn_natural(b - a)
    return normal(b if isinstance(b, int) else a)


def cancelled(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Both sizes without the unknowns that divide every term of theirs."""
    factors = [Counter(sizes) for sizes, _ in (*terms(a), *terms(b))]
    common = product(reduce(and_, factors).elements()) if factors and a != 0 and b != 0 else 1
    return divided(a, common) or a, divided(b, common) or b
