"""Rewrites a sum of narrow products for a dot-product instruction, such as `vpdpbusd`.

Such an instruction takes four i8 or two bf16 in each 32-bit lane. So each operand is loaded as i32 values, called
words, and the rest of the scheduler treats a word as it would one f32.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from iree_fusion_ext.ir import constants, scalars
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr, Loop, divided, linearize, loops_in, product, static, stride, substitute
from iree_fusion_ext.ir.memo import spelled
from iree_fusion_ext.ir.scalars import Apply, Constant, Scalar, apply, number
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel import bfloats
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce, SumOfProducts, Temporary, loops_behind
from iree_fusion_ext.target.instructions import BF16, DOTS, U4, Dot, Narrow

_MAX_PAIR = 128
MAX_BLOCK = 256
"""A sum of this many products of 16 and 8 bits fits in 32."""


@dataclass(frozen=True)
class InBlocks:
    """A sum of `(float(integer) - offset) * scale`, whose offset and scale stay the same along its last loop.

    The integers of each block can then be added up before they are converted.
    """

    whole: Reduce
    integer: Apply
    offset: Scalar
    scale: Scalar

    @staticmethod
    def of(node: Scalar) -> InBlocks | None:
        if not isinstance(node, SumOfProducts) or not node.loops or node.combiner != "arith.addf":
            return None
        block = node.loops[-1]
        for value, scale in permutations(node.multiplied):
            is_offset = isinstance(value, Apply) and value.name == "arith.subf"
            converted, offset = value.operands if is_offset else (value, number(0, value.type))
            match converted:
                case Apply("arith.sitofp", (Apply(_, (_, _)) as integer,)) if spelled(integer.type) == "i32":
                    is_short = isinstance(block.size, int) and block.size <= MAX_BLOCK
                    if is_short and spelled(value.type) == "f32" and block not in loops_behind([offset, scale]):
                        return InBlocks(node, integer, offset, scale)
        return None

    def summing(self, loops: Sequence[Loop], integer: Scalar, terms: int) -> Reduce:
        """The same sum, with an integer that is the total of so many of the present ones."""
        value: Scalar = Apply("arith.sitofp", (integer,), self.scale.type)
        if not (isinstance(self.offset, Constant) and self.offset.attribute.value == 0):
            value = apply("arith.subf", value, _times(self.offset, terms))
        return Reduce.of("arith.addf", loops, self.whole.inits[0], apply("arith.mulf", value, self.scale))

    def nested(self) -> Reduce:
        *outer, block = self.whole.loops
        sums = Reduce.of("arith.addi", [block], number(0, self.integer.type), self.integer)
        return self.summing(outer, sums, static(block.size))


def _times(value: Scalar, count: int) -> Scalar:
    """Joins the count to a constant factor, since the two are often powers of two that cancel."""
    match value:
        case Apply("arith.mulf", (rest, Constant(factor))):
            joined = factor.value * count
            return rest if joined == 1 else apply("arith.mulf", rest, number(joined, value.type))
    return apply("arith.mulf", value, number(count, value.type))


@dataclass(frozen=True)
class DotProduct:
    dot: Dot
    data: Load
    weights: Load
    along: Loop

    @staticmethod
    def of(node: Scalar, dots: Sequence[Dot]) -> DotProduct | None:
        """None unless one of the instructions takes the operands, and they lie in whole words along one loop."""
        if not isinstance(node, SumOfProducts) or not isinstance(node.term, Apply):
            return None
        term, loops = (blocks.integer, node.loops[-1:]) if (blocks := InBlocks.of(node)) else (node.term, node.loops)
        found = (
            DotProduct(dot, data, weights, along)
            for dot in dots
            if term.name in ("arith.muli", "arith.mulf") and spelled(term.operands[0].type) == dot.call.element
            for first, second in permutations(term.operands)
            if (data := _widened(first, dot.data)) and (weights := _widened(second, dot.weights))
            for along in loops
            if _is_in_words(data, along, dot.depth) and _is_in_words(weights, along, dot.depth)
            if not dot.saturates or _cannot_saturate(weights)
        )
        return next(found, None)


def _widened(node: Scalar, narrow: Narrow) -> Load | None:
    match node:
        case Apply(narrow.cast, (Load() as load,)) if spelled(load.element) == narrow.element:
            return load
        case Apply("arith.andi", (Load() as load, Constant(mask))) if narrow == U4 and mask.value == 15:
            return load if spelled(load.element) == narrow.element else None
    return bfloats.load_behind(node) if narrow == BF16 else None


def _is_in_words(load: Load, along: Loop, count: int) -> bool:
    source = load.source
    if load.gathered or isinstance(source, Temporary) or getattr(source, "is_scratch", False):
        return False
    if along in loops_in(*(position for position, _ in load.guard)):
        return False
    address = load.address if isinstance(source, Buffer) else linearize(load.index, shape_of(source))
    size = source.size if isinstance(source, Buffer) else product(shape_of(source))
    others = (substitute(address, {along: 0}), along.size, size)
    return stride(address, along) == 1 and all(divided(expr, count) is not None for expr in others)


def _cannot_saturate(weights: Load) -> bool:
    source = weights.source
    return source.has_small_pairs if isinstance(source, Buffer) else constants.holds_for(source, has_small_pairs)


def has_small_pairs(weights: np.ndarray) -> bool:
    """Whether 255 times each of two neighbours, or one of them, stays within 16 bits."""
    if weights.size % 2:
        return False
    first, second = weights.reshape(-1, 2).T
    return bool(np.abs(np.add(first, second, dtype=np.int16)).max(initial=0) <= _MAX_PAIR)


def with_dot(node: Scalar, dots: Sequence[Dot]) -> Scalar:
    """For a node on flat buffers."""
    if (found := DotProduct.of(node, dots)) is None:
        return node
    assert isinstance(node, Reduce)
    blocks, depth = InBlocks.of(node), found.dot.depth
    loops, words = _in_words(node, (found.data, found.weights), found.along, depth)
    if blocks is not None:
        return blocks.summing(loops, Apply(found.dot.name, words, blocks.integer.type), depth)
    return Reduce.of(str(node.combiner), loops, node.inits[0], Apply(found.dot.name, words, node.type))


def in_longer_words(dots: Reduce, name: str, count: int) -> Reduce | None:
    """A sum of dot products, for an instruction that takes so many words as one. None unless they lie that way."""
    assert dots.term is not None
    factors, along = scalars.find(Load, [dots.term]), dots.loops[-1]
    if not all(_is_in_words(load, along, count) for load in factors):
        return None
    loops, words = _in_words(dots, dots.term.operands, along, count)
    return Reduce.of(str(dots.combiner), loops, dots.inits[0], Apply(name, words, dots.type))


def _in_words(node: Reduce, factors: Sequence[Scalar], along: Loop, count: int) -> tuple[list[Loop], tuple[Load, ...]]:
    """The sum's loops and its loads, where each load takes so many neighbours."""

    def fewer(expr: Expr) -> Expr:
        quotient = divided(expr, count)
        assert quotient is not None
        return quotient

    def as_words(load: Scalar) -> Load:
        assert isinstance(load, Load)
        element = mlir.IntegerType.get_signless(load.element.width * count)
        buffer = replace(load.buffer, element=element, size=fewer(load.buffer.size))
        return Load(buffer, (fewer(substitute(load.address, {along: 0})) + word,), load.guard)

    word = Loop(fewer(along.size), reduction=True)
    return [*(loop for loop in node.loops if loop is not along), word], tuple(map(as_words, factors))


def summed_in_blocks(node: Scalar) -> InBlocks | None:
    """For a node that `with_dot` has made."""
    blocks = InBlocks.of(node)
    return blocks if blocks and any(blocks.integer.name == dot.name for dot in DOTS) else None
