"""Products of integers, taken a few at a time. Each operand is then loaded in words, as an f32 one is in floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr, Loop, divided, linearize, product, stride, substitute
from iree_fusion_ext.ir.scalars import Apply, Scalar
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce, SumOfProducts, Temporary
from iree_fusion_ext.target.instructions import Dot

_MAX_PAIR = 128


@dataclass(frozen=True)
class DotProduct:
    dot: Dot
    data: Load
    weights: Load
    along: Loop

    @staticmethod
    def of(node: Scalar, dots: Sequence[Dot]) -> DotProduct | None:
        """None unless one of the instructions takes the operands, and they lie in whole words along one loop."""
        if not isinstance(node, SumOfProducts) or str(node.multiplied[0].type) != "i32":
            return None
        found = (
            DotProduct(dot, data, weights, along)
            for dot in dots
            for first, second in (node.multiplied, node.multiplied[::-1])
            if (data := _widened(first, dot.data_bits, dot.data_is_signed)) and (weights := _widened(second, 8, True))
            for along in node.loops
            if _is_in_words(data, along, dot.depth) and _is_in_words(weights, along, dot.depth)
            if not dot.saturates or _cannot_saturate(weights)
        )
        return next(found, None)


def _widened(node: Scalar, bits: int, is_signed: bool) -> Load | None:
    is_cast = isinstance(node, Apply) and node.name == ("arith.extsi" if is_signed else "arith.extui")
    return load if is_cast and isinstance(load := node.operands[0], Load) and str(load.element) == f"i{bits}" else None


def _is_in_words(load: Load, along: Loop, count: int) -> bool:
    source = load.source
    if load.guard or load.gathered or isinstance(source, Temporary) or getattr(source, "is_scratch", False):
        return False
    address = load.address if isinstance(source, Buffer) else linearize(load.index, shape_of(source))
    size = source.size if isinstance(source, Buffer) else product(shape_of(source))
    others = (substitute(address, {along: 0}), along.size, size)
    return stride(address, along) == 1 and all(divided(expr, count) is not None for expr in others)


def _cannot_saturate(weights: Load) -> bool:
    source = weights.source
    return source.has_small_pairs if isinstance(source, Buffer) else has_small_pairs(constants.array_of(source))


def has_small_pairs(weights: np.ndarray | None) -> bool:
    """Whether 255 times each of two neighbours, or one of them, stays within 16 bits."""
    if weights is None or weights.size % 2:
        return False
    first, second = weights.reshape(-1, 2).T
    return bool(np.abs(np.add(first, second, dtype=np.int16)).max(initial=0) <= _MAX_PAIR)


def with_dot(node: Scalar, dots: Sequence[Dot]) -> Scalar:
    """For a node on flat buffers."""
    if (found := DotProduct.of(node, dots)) is None:
        return node
    assert isinstance(node, Reduce)

    def fewer(expr: Expr) -> Expr:
        quotient = divided(expr, found.dot.depth)
        assert quotient is not None
        return quotient

    def as_words(load: Load) -> Load:
        element = mlir.IntegerType.get_signless(load.element.width * found.dot.depth)
        buffer = replace(load.buffer, element=element, size=fewer(load.buffer.size))
        return Load(buffer, (fewer(substitute(load.address, {found.along: 0})) + word,))

    word = Loop(fewer(found.along.size), reduction=True)
    term = Apply(found.dot.name, (as_words(found.data), as_words(found.weights)), node.type)
    loops = [*(loop for loop in node.loops if loop is not found.along), word]
    return Reduce.of("arith.addi", loops, node.inits[0], term)
