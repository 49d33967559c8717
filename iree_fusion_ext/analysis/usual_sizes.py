"""Guesses the dynamic sizes of a model's inputs from its convolutions, which tell a batch from a long signal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from math import prod
from operator import floordiv

from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Module, Value
from iree_fusion_ext.ir.contraction import Convolution
from iree_fusion_ext.ir.expr import Dynamic, Expr, Loop, Variable, product, terms
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.tensors import is_size, size_from
from iree_fusion_ext.target.hints import USUAL_BATCH

DIVISIONS = ("arith.divsi", "arith.divui", "arith.floordivsi")
AT_USUAL_SIZES: dict[str, Callable[[int, int], int]] = {
    **dict.fromkeys((*DIVISIONS, "arith.ceildivsi"), floordiv),
    **dict.fromkeys(("arith.minsi", "arith.minui"), min),
    **dict.fromkeys(("arith.maxsi", "arith.maxui", "arith.select"), max),
}
"""What each op makes of its last two operands, for an estimate."""
_LEAST_POSITIONS = 48
_LONGEST_SIGNAL = 1 << 20


def refined(module: Module, guesses: Mapping[Value, int]) -> dict[Value, int]:
    """A convolution's batch is small, and a signal is long enough for its most strided layer to have work to do."""
    convolutions = [conv for conv in map(Convolution.match, all_ops(module)) if conv is not None] if guesses else []
    batches = _dynamic(conv.batch for conv in convolutions)
    images = _dynamic(conv.positions for conv in convolutions)
    signals = _dynamic(
        conv.positions for conv in convolutions if len(_dynamic([position] for position in conv.positions)) == 1
    )
    usual = dict(guesses)
    for size in guesses:
        if _growing(batches, size, usual) and not _growing(images, size, usual):
            usual[size] = USUAL_BATCH
        lengths = _growing(signals, size, usual)
        while lengths and min(_evaluated(lengths, usual)) < _LEAST_POSITIONS and usual[size] < _LONGEST_SIGNAL:
            usual[size] *= 2
    return usual


def _dynamic(nests: Iterable[Sequence[Loop]]) -> list[Expr]:
    sizes = [product(loop.size for loop in loops) for loops in nests]
    return [size for size in sizes if not isinstance(size, int)]


def _growing(exprs: Sequence[Expr], size: Value, usual: Mapping[Value, int]) -> list[Expr]:
    before, after = (_evaluated(exprs, {**usual, size: length}) for length in (_LONGEST_SIGNAL, 2 * _LONGEST_SIGNAL))
    return [expr for expr, small, large in zip(exprs, before, after, strict=True) if large > small]


def _evaluated(exprs: Sequence[Expr], usual: Mapping[Value, int]) -> list[int]:
    def of(expr: Expr) -> int:
        return sum(coefficient * prod(map(of_variable, factors)) for factors, coefficient in terms(expr))

    @cache
    def of_variable(variable: Variable) -> int:
        if not isinstance(variable, Dynamic) or variable.axis is not None:
            return variable.usual
        op = graph.producer(variable.value, *AT_USUAL_SIZES)
        if op is None or not all(map(is_size, op.operands[-2:])):
            return usual.get(variable.value, variable.usual)
        left, right = (of(size_from(operand)) for operand in op.operands[-2:])
        return AT_USUAL_SIZES[op.name](left, right or 1)

    return list(map(of, exprs))
