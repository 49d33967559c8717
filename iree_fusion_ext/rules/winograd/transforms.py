"""The matrices of the transforms, and their sparse sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyvander

from iree_fusion_ext.ir import rounding, scalars
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.ir.scalars import Scalar, apply, number

Matrix = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Transforms:
    image: Matrix
    filter: Matrix
    result: Matrix


def _interpolating(*points: float) -> Transforms:
    """Toom and Cook's product of polynomials, from their values at `points` and at infinity."""
    others = [np.delete(points, left_out) for left_out in range(len(points))]
    scales = np.prod(np.array(points)[:, None] - others, axis=1, keepdims=True)

    def powers(count: int, divisor: np.ndarray | int = 1) -> np.ndarray:
        return np.vstack([polyvander(points, count - 1) / divisor, np.eye(count)[-1]])

    return Transforms(
        image=[*([*polyfromroots(roots).tolist(), 0] for roots in others), polyfromroots(points).tolist()],
        filter=powers(3, scales).tolist(),
        result=powers(len(points) - 1).T.tolist(),
    )


# Opposite points keep the matrices sparse. The usual 1 and 2 for the larger tile give four times the worst error.
TRANSFORMS = {2: _interpolating(0, 1, -1), 4: _interpolating(0, 0.75, -0.75, 1.5, -1.5)}


def _combination(coefficients: Sequence[float], values: Sequence[Scalar]) -> Scalar:
    def add(held: Scalar, term: tuple[float, Scalar]) -> Scalar:
        coefficient, value = term
        return (
            apply("arith.subf", held, value)
            if coefficient == -1
            else apply("arith.addf", held, scaled(coefficient, value))
        )

    def scaled(coefficient: float, value: Scalar) -> Scalar:
        return value if coefficient == 1 else rounding.fusible_product(number(coefficient, value.type), value)

    first, *rest = sorted(
        ((c, v) for c, v in zip(coefficients, values, strict=True) if c), key=lambda term: term[0] != 1
    )
    return reduce(add, rest, scaled(*first))


def transformed(matrix: Matrix, element: Callable[[int, int], Scalar], row: Loop, column: Loop) -> Scalar:
    """`(matrix @ tile @ matrix.T)[row, column]`. A kernel unrolls the choice among sparse sums."""
    span = range(len(matrix[0]))
    rows = [
        scalars.chosen_by(row, [_combination(line, [element(r, s) for r in span]) for line in matrix]) for s in span
    ]
    return scalars.chosen_by(column, [_combination(line, rows) for line in matrix])
