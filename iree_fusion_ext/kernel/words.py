"""Products of integers, taken a few at a time. Each operand is then loaded in words, as an f32 one is in floats."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr, Loop, divided, linearize, product, stride, substitute
from iree_fusion_ext.ir.scalars import Apply, Scalar
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel.nodes import DOT, Buffer, Load, Reduce, Temporary
from iree_fusion_ext.target.machine import DotKind

_MAX_PAIR = 128


@dataclass(frozen=True)
class Dot:
    """An instruction that adds a word of data, times as many signed bytes of weights, to each 32-bit lane."""

    name: str
    data_bits: int
    data_is_signed: bool

    @property
    def count(self) -> int:
        return 32 // self.data_bits


SIGNED = Dot(f"{DOT}_signed", 8, data_is_signed=True)
UNSIGNED = Dot(f"{DOT}_unsigned", 8, data_is_signed=False)
SMALL = Dot(f"{DOT}_small", 8, data_is_signed=False)
"""It saturates unless the weights have small pairs."""
WIDE = Dot(f"{DOT}_wide", 16, data_is_signed=True)
DOTS: dict[DotKind | None, tuple[Dot, ...]] = {"sdot": (SIGNED,), "vnni": (UNSIGNED,), "pairs": (SMALL, WIDE), None: ()}
"""What each kind of machine has, with the best first."""


@dataclass(frozen=True)
class DotProduct:
    dot: Dot
    data: Load
    weights: Load
    along: Loop

    @staticmethod
    def of(reduction: Reduce, kind: DotKind | None) -> DotProduct | None:
        """None unless the machine has an instruction for the operands, and they lie in whole words along one loop."""
        term = reduction.term
        if reduction.combiner != "arith.addi" or not isinstance(term, Apply) or term.name != "arith.muli":
            return None
        found = (
            DotProduct(dot, data, weights, along)
            for dot in (DOTS[kind] if str(term.type) == "i32" else ())
            for first, second in (term.arguments, term.arguments[::-1])
            if (data := _widened(first, dot.data_bits, dot.data_is_signed)) and (weights := _widened(second, 8, True))
            for along in reduction.loops
            if _is_in_words(data, along, dot.count) and _is_in_words(weights, along, dot.count)
            if dot is not SMALL or has_small_pairs(_contents(weights))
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
    return stride(address, along) == 1 and all(divided(each, count) is not None for each in others)


def _contents(load: Load) -> np.ndarray | None:
    return constants.array_of(load.source.value if isinstance(load.source, Buffer) else load.source)


def has_small_pairs(weights: np.ndarray | None) -> bool:
    """Whether 255 times each of two neighbours, or one of them, stays within 16 bits."""
    if weights is None:
        return False
    first, second = weights.reshape(-1, 2).T
    return bool(np.abs(np.add(first, second, dtype=np.int16)).max() <= _MAX_PAIR)


def in_words(node: Scalar, kind: DotKind | None) -> Scalar:
    """For a node on flat buffers."""
    if not isinstance(node, Reduce) or (found := DotProduct.of(node, kind)) is None:
        return node

    def fewer(expr: Expr) -> Expr:
        quotient = divided(expr, found.dot.count)
        assert quotient is not None
        return quotient

    def as_words(load: Load) -> Load:
        element = mlir.IntegerType.get_signless(load.element.width * found.dot.count)
        buffer = Buffer(element, fewer(load.buffer.size), load.buffer.value, load.buffer.is_constant)
        return Load(buffer, (fewer(substitute(load.address, {found.along: 0})) + word,))

    word = Loop(fewer(found.along.size), reduction=True)
    term = Apply(found.dot.name, (as_words(found.data), as_words(found.weights)), node.type)
    return Reduce.of(
        "arith.addi", [*(loop for loop in node.loops if loop is not found.along), word], node.inits[0], term
    )
