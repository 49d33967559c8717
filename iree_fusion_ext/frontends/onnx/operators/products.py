"""Matrix products, Einstein sums and determinants."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from iree_fusion_ext.frontends.onnx.operands import added
from iree_fusion_ext.frontends.onnx.operators.activations import activated
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, computes
from iree_fusion_ext.frontends.tensors import broadcasting, reductions, routines, sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT64, is_float
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.routines import Blank, Buffer, counting, fold
from iree_fusion_ext.frontends.tensors.tensor import Place, Tensor, stretched
from iree_fusion_ext.ir.expr import Expr


@computes("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return reductions.matmul(a, b)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if is_float(x.dtype) or factor == int(factor):
        return x if factor == 1 else x * factor
    return x.cast(FLOAT64) * factor


@computes("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, right = (views.move_axis(x, -1, -2) if swaps and x.rank > 1 else x for x, swaps in ((a, transA), (b, transB)))
    terms = [_scaled(product := matmul(left, right), alpha)]
    if c is not None and beta:
        terms.append(views.broadcast_to(_scaled(c, beta), product.shape))
    dtype = terms[0].dtype if terms[0].dtype == terms[-1].dtype else FLOAT64
    return added(*(term.cast(dtype) for term in terms)).cast(a.dtype)


@computes("FusedGemm", domain=MICROSOFT)
def fused_gemm(a: Tensor, b: Tensor, c: Tensor | None = None, *, activation: str, **attributes: Any) -> Tensor:
    given = (attributes.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma"))
    parameters = [parameter for parameter in given if parameter is not None]
    return activated(gemm(a, b, c, **attributes), activation, parameters)


@computes("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, swaps: int, rows_come_first: int) -> Tensor:
        order = list(range(x.rank))
        order = [*order[1:-1], 0, order[-1]] if rows_come_first else order
        return views.transpose(x, [*order[:-2], *reversed(order[-2:])] if swaps else order)

    return _scaled(matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha)


@computes("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    """The operands are multiplied in pairs from the left, and an index is summed as soon as no later one needs it."""
    terms, arrow, wanted = equation.replace(" ", "").partition("->")
    labels = [_labels(term, x.rank) for term, x in zip(terms.split(","), operands, strict=True)]
    extents: dict[str, Expr] = {}
    for own, x in zip(labels, operands, strict=True):
        for label, size in zip(own, x.shape, strict=True):
            extents[label] = broadcasting.common_size(extents.get(label, 1), size)
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in extents if label.isalpha() and terms.count(label) == 1))
    broadcast = sum(not label.isalpha() for label in extents) if "..." in wanted else 0
    result = _labels(wanted, len(wanted.replace("...", "")) + broadcast)
    ensure(set(result) <= extents.keys(), "its result has an index that no operand has")
    factors = [
        (stretched(x, [extents[label] for label in own]).stored(), own) for own, x in zip(labels, operands, strict=True)
    ]
    while len(factors) > 2:
        needed = {*result, *(label for _, own in factors[2:] for label in own)}
        kept = [label for label in dict.fromkeys(factors[0][1] + factors[1][1]) if label in needed]
        factors[:2] = [(_contracted(factors[:2], kept, extents), kept)]
    return _contracted(factors, result, extents)


def _labels(term: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from the right, so that they broadcast."""
    ensure(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term), f"its equation has the term {term!r}")
    before, ellipsis, after = term.partition("...")
    labels = [*before, *(map(str, range(rank - len(before + after), 0, -1)) if ellipsis else ()), *after]
    ensure(len(labels) == rank, f"its term {term!r} does not fit a tensor of rank {rank}")
    return labels


def _contracted(
    factors: Sequence[tuple[Tensor, list[str]]], kept: Sequence[str], extents: Mapping[str, Expr]
) -> Tensor:
    summed = [label for label in dict.fromkeys(label for _, own in factors for label in own) if label not in kept]

    def term(place: Place, step: Place) -> Element:
        at = dict(zip([*kept, *summed], [*place, *step], strict=True))
        elements = (
            x[[0 if size == 1 != extents[label] else at[label] for label, size in zip(own, x.shape, strict=True)]]
            for x, own in factors
        )
        return reduce(Element.__mul__, elements)

    return reductions.accumulate("add", [extents[label] for label in kept], [extents[label] for label in summed], term)


@computes("Det")
def determinant(x: Tensor) -> Tensor:
    sizes.require_equal(x.shape[-1], x.shape[-2], "its matrix is not square")
    return routines.run(_eliminate, x.shape[:-2], [x], [Blank(x.shape, x.dtype), Blank(x.shape[:-2], x.dtype)])[1]


def _eliminate(batch: Place, given: Buffer, matrix: Buffer, result: Buffer) -> None:
    """Gaussian elimination, with the largest element of each column as its pivot."""
    order = matrix.shape[-1]
    with counting(0, order) as row, counting(0, order) as column:
        matrix[*batch, row, column] = given[*batch, row, column]

    def clear(column: Element, product: Element) -> list[Element]:
        def larger(number: Element, best: Element) -> list[Element]:
            is_larger = abs(matrix[*batch, column + number, column]) > abs(matrix[*batch, best, column])
            return [is_larger.where(column + number, best)]

        [best] = fold(order - column, larger, column)
        with counting(column, order) as other:
            first, second = (*batch, column, other), (*batch, best, other)
            matrix[first], matrix[second] = matrix[second], matrix[first]
        pivot = matrix[*batch, column, column]
        with counting(column + 1, order) as row:
            factor = pivot.equals(0).where(0, matrix[*batch, row, column] / pivot)
            with counting(column + 1, order) as other:
                matrix[*batch, row, other] -= factor * matrix[*batch, column, other]
        return [best.equals(column).where(product, -product) * pivot]

    [result[batch]] = fold(order, clear, Element.of(1, matrix.dtype))
