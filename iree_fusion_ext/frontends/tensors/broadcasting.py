"""Broadcasting of sizes that may be 1 at run time.

Such an operand is read through a slice whose stride is 0 or 1, which a kernel turns into index arithmetic. The slice
is left out wherever the sizes are known to be equal, even if only a later op says so.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest

from iree_fusion_ext.frontends.tensors import proofs, sizes
from iree_fusion_ext.frontends.tensors.scope import current
from iree_fusion_ext.ir import build, scalars
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.expr import Dynamic, Expr, Index
from iree_fusion_ext.ir.scalars import Position


def common_shape(shapes: Sequence[Sequence[Expr]]) -> Index:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(map(proofs.normal, reversed([reduce(common_size, column) for column in columns])))


def common_size(a: Expr, b: Expr) -> Expr:
    a, b = proofs.normal(a), proofs.normal(b)
    if a == 1 or b == 1 or proofs.is_equal(a, b):
        return b if a == 1 else a
    if not proofs.may_broadcast(b, a):
        return fitted_to(a, b)
    if not proofs.may_broadcast(a, b):
        return fitted_to(b, a)
    _require_any(a, b, (a, 1), (b, 1))
    either = scalars.apply("arith.select", sizes.test("eq", a, 1), Position(b), Position(a))
    size = sizes.derived("broadcast", a, b, either)
    scope = current()
    if isinstance(size, Dynamic) and scope.defines(size):
        scope.at_end.append(lambda: _settle(size, a, b))
    return size


def fitted_to(size: Expr, wanted: Expr) -> Expr:
    """`wanted`, to which `size` must broadcast."""
    if size != 1 and not proofs.is_equal(size, wanted):
        if not proofs.may_broadcast(size, wanted):
            return sizes.require_equal(wanted, size)
        _require_any(size, wanted, (size, 1))
    return wanted


def _require_any(a: Expr, b: Expr, *others: tuple[Expr, Expr]) -> None:
    tests = (sizes.test("eq", *pair) for pair in [(a, b), *others])
    sizes.require(reduce(lambda held, test: scalars.apply("arith.ori", held, test), tests), sizes.MISMATCH)


def repeated(value: Value, shape: Index, wanted: Sequence[Expr]) -> Value:
    """The tensor with the shape `wanted`, given that each of its sizes is that one or is 1."""
    pairs = list(zip(shape, wanted, strict=True))
    strides = [1 if proofs.is_equal(*pair) else _stride_for(pair[0]) for pair in pairs]
    result = build.extract_slice(value, [0] * len(shape), wanted, strides)

    def drop_if_equal() -> None:
        if all(proofs.is_equal(*pair) for pair in pairs):
            with mlir.InsertionPoint(result.owner), result.owner.location:
                for size, other in pairs:
                    _assert_equal(build.index_value(size), build.index_value(other))
                result.replace_all_uses_with(build.cast(value, result.type))

    if result != value:
        current().at_end.append(drop_if_equal)
    return result


def _stride_for(size: Expr) -> Expr:
    step = scalars.apply("arith.select", sizes.test("eq", size, 1), Position(0), Position(1))
    return sizes.unknown(current().scalar(step), (0, 1))


def _settle(size: Dynamic, a: Expr, b: Expr) -> None:
    """Replaces the common size of `a` and `b` by the one that it turned out to be."""
    known = next((operand for operand in (a, b) if proofs.is_equal(size, operand)), None)
    if known is not None:
        with mlir.InsertionPoint.after(size.value.owner.operation), size.value.owner.location:
            value = build.index_value(known)
            size.value.replace_all_uses_except(value, _assert_equal(size.value, value))


def _assert_equal(a: Value, b: Value) -> Operation:
    """Gives the comparison."""
    holds = build.compare("eq", a, b)
    build.create("cf.assert", [holds], [], msg=mlir.StringAttr.get(sizes.MISMATCH))
    return holds.owner.operation
