"""Products of bytes, taken four at a time. Each operand is then loaded as words, as an f32 one is as floats."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.expr import Expr, Loop, divided, linearize, product, stride, substitute
from iree_fusion_ext.ir.scalars import Apply, Scalar
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel import nibbles
from iree_fusion_ext.kernel.nodes import DOT, Buffer, Load, Reduce, Temporary

BYTES = 4
SIGNED, UNSIGNED, SMALL = f"{DOT}_signed", f"{DOT}_unsigned", f"{DOT}_small"
"""The weights, which come second, are signed. SMALL is UNSIGNED where each pair of products fits in 16 bits."""
_MAX_PAIR = 128


@dataclass(frozen=True)
class ByteProduct:
    data: Load
    weights: Load
    is_signed: bool
    along: Loop

    @staticmethod
    def of(reduction: Reduce) -> ByteProduct | None:
        """None unless the bytes of both operands lie in whole words along one summed loop."""
        term = reduction.term
        if reduction.combiner != "arith.addi" or not isinstance(term, Apply) or term.name != "arith.muli":
            return None
        casts = sorted((each for each in term.arguments if _is_widened_byte(each)), key=_is_signed)
        if len(casts) != 2 or not _is_signed(casts[1]) or str(term.type) != "i32":
            return None
        data, weights = (each.operands[0] for each in casts)
        assert isinstance(data, Load) and isinstance(weights, Load)
        loops = (each for each in reduction.loops if _is_in_words(data, each) and _is_in_words(weights, each))
        return next((ByteProduct(data, weights, _is_signed(casts[0]), along) for along in loops), None)


def _is_widened_byte(node: Scalar) -> bool:
    is_cast = isinstance(node, Apply) and node.name in ("arith.extsi", "arith.extui")
    return is_cast and isinstance(load := node.operands[0], Load) and str(load.element) == "i8"


def _is_signed(cast: Scalar) -> bool:
    return isinstance(cast, Apply) and cast.name == "arith.extsi"


def _is_in_words(load: Load, along: Loop) -> bool:
    source = load.source
    if load.guard or load.gathered or isinstance(source, Temporary) or getattr(source, "is_scratch", False):
        return False
    address = load.address if isinstance(source, Buffer) else linearize(load.index, shape_of(source))
    others = (substitute(address, {along: 0}), along.size, _size_of(load))
    return stride(address, along) == 1 and all(divided(each, BYTES) is not None for each in others)


def _size_of(load: Load) -> Expr:
    return load.buffer.size if isinstance(load.source, Buffer) else product(shape_of(load.source))


def in_words(node: Scalar, is_signed: bool) -> Scalar:
    """For a node on flat buffers, and a machine whose instruction takes data of this sign."""
    if not isinstance(node, Reduce) or (found := ByteProduct.of(node)) is None or found.is_signed != is_signed:
        return node
    word = Loop(_quarter(found.along.size), reduction=True)

    def as_words(load: Load) -> Load:
        buffer = Buffer(nibbles.word(), _quarter(load.buffer.size), load.buffer.value, load.buffer.is_constant)
        return Load(buffer, (_quarter(substitute(load.address, {found.along: 0})) + word,))

    name = SIGNED if found.is_signed else SMALL if _has_small_pairs(found.weights.buffer) else UNSIGNED
    term = Apply(name, (as_words(found.data), as_words(found.weights)), node.type)
    loops = [*(loop for loop in node.loops if loop is not found.along), word]
    return Reduce.of("arith.addi", loops, node.inits[0], term)


def _quarter(expr: Expr) -> Expr:
    quotient = divided(expr, BYTES)
    assert quotient is not None
    return quotient


def _has_small_pairs(weights: Buffer) -> bool:
    """Whether 255 times each of two neighbours, or one of them, stays within 16 bits."""
    if (array := constants.array_of(weights.value)) is None:
        return False
    first, second = array.reshape(-1, 2).astype(np.int16).T
    return bool(np.abs(first + second).max() <= _MAX_PAIR)
