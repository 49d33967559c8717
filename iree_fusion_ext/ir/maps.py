"""Conversion between MLIR's affine maps and index expressions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from iree_fusion_ext.ir.bindings import Attribute, mlir
from iree_fusion_ext.ir.expr import Expr, Index, Loop, terms


class NotLinearError(Exception):
    """The map uses a symbol, a division or a remainder."""


def read_map(affine_map: mlir.AffineMap, loops: Sequence[Loop]) -> Index:
    return tuple(_read(result, loops) for result in affine_map.results)


def _read(expr: mlir.AffineExpr, loops: Sequence[Loop]) -> Expr:
    match expr:
        case mlir.AffineDimExpr():
            return loops[expr.position]
        case mlir.AffineConstantExpr():
            return expr.value
        case mlir.AffineAddExpr():
            return _read(expr.lhs, loops) + _read(expr.rhs, loops)
        case mlir.AffineMulExpr():
            return _read(expr.lhs, loops) * _read(expr.rhs, loops)
    raise NotLinearError


def write_map(index: Index, loops: Sequence[Loop]) -> Attribute:
    dims = {loop: mlir.AffineDimExpr.get(position) for position, loop in enumerate(loops)}

    def write(expr: Expr) -> mlir.AffineExpr:
        if isinstance(expr, Loop):
            return dims[expr]
        summands = [
            dims[factors[0]] * coefficient if factors else mlir.AffineConstantExpr.get(coefficient)  # type: ignore[index]
            for factors, coefficient in terms(expr)
        ]
        return reduce(mlir.AffineAddExpr.get, summands, mlir.AffineConstantExpr.get(0))

    return mlir.AffineMapAttr.get(mlir.AffineMap.get(len(loops), 0, [write(expr) for expr in index]))
