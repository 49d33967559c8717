"""Rewrites `softmax(scores) @ values` so that it can take the keys a chunk at a time, and never stores the scores.

For any `R` that is the same along a row, `sum(exp(s - R) * v) = exp(m - R) * sum(exp(s - m) * v)`. With the running
maximum as `m`, each such sum can be carried, and scaled down whenever `m` grows. `R` is usually the final `m`, so the
factor is 1. In a fully masked row it is whatever the program's own `exp(s - R)` is.

Milakov and Gimelshein describe the recurrence in "Online normalizer calculation for softmax".
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Type, mlir
from iree_fusion_ext.ir.expr import Loop, loops_in
from iree_fusion_ext.ir.scalars import Apply, Constant, Position, Scalar, apply, number, widened
from iree_fusion_ext.ir.tensors import HALVES
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Load, Reduce, Temporary, loops_behind, positions_in

_CASTS = ("arith.extf", "arith.truncf")
_MAXIMA = ("arith.maximumf", "arith.maxnumf")
_IDENTITIES = {"arith.addf": 0, "arith.addi": 0, "arith.ori": 0, "arith.andi": -1, "arith.maximumf": -inf}
_IDENTITIES |= {"arith.maxnumf": -inf, "arith.minimumf": inf, "arith.minnumf": inf}
_LOWEST = float(np.finfo(np.float32).min)
_MOST_KEYS = 1 << 24
_SCALES = (1e-6, 1e6)
_IS_NAN = (13, 14)  # `une` and `uno`, of a value with itself.


@dataclass(frozen=True)
class _Weight:
    """A value that is `scaled(body)`. Only the body changes along the row, so `scaled` can wait for the sum."""

    body: Scalar
    scaled: Callable[[Scalar], Scalar]


def streamed(kernel: Kernel, side: int, matrix_types: Collection[str] = ()) -> Kernel:
    """The kernel's one sum of products has the whole softmax inlined, as its factor number `side`."""
    [compute] = kernel.computes
    product = compute.reductions[-1]
    assert product.term is not None
    weights, values = product.term.operands[side], product.term.operands[1 - side]
    rows = tuple(loop for loop in compute.loops if loop in loops_behind([weights]))
    stream = _Stream(product.loops[0], rows, weights)
    weight = stream.weight(stream.weights)
    if _is_cast(weights) and str(half := weights.operands[0].type) in set(matrix_types) & set(HALVES):
        weight = stream.rounded(weight, half)
    result = stream.weighted_sum(weight, values, [loop for loop in compute.loops if loop not in rows])
    if not isinstance(stream.key.size, int):
        is_empty = scalars.compare("eq", Position(stream.key.size), Position(0))
        result = apply("arith.select", is_empty, number(0, result.type), result)
    result = apply("arith.addf", product.inits[0], result)
    stores = tuple(Store(store.target, scalars.replaced(store.value, {product: result})) for store in compute.stores)
    return replace(kernel, computes=(*stream.computes(), replace(compute, stores=stores)), shared=rows, scan=stream.key)


def _is_cast(node: Scalar) -> bool:
    return isinstance(node, Apply) and node.name in _CASTS


def _f32() -> Type:
    return mlir.F32Type.get()


class _Stream:
    """All that follows the scores is in f32, whatever their own type is."""

    def __init__(self, key: Loop, rows: tuple[Loop, ...], weights: Scalar) -> None:
        self.key, self.rows = key, rows
        self.weights = _merged(weights, key)
        self._final: dict[Scalar, Scalar] = {}
        self._carried: list[tuple[Load, Scalar]] = []
        self._before_exp: list[Store] = []
        self._after_exp: list[Store] = []
        powers = [
            node for node in scalars.find(Apply, [self.weights]) if node.name == "math.exp" and self._is_power(node)
        ]
        _expect(len(powers) == 1, "it does not have one exponential")
        self.power = powers[0]
        shifted = self.power.operands[0]
        is_shifted = self._is_shifted(shifted)
        self.score = shifted.operands[0] if is_shifted else shifted
        self.chunk = self._temporary("scores", key)
        # The sums are divided last, so the weights are scaled to add up to less than 1, and no sum of values overflows.
        room = 1 << key.size.bit_length() if isinstance(key.size, int) else _MOST_KEYS
        self.headroom, self._weight_of_the_peak = number(room, _f32()), number(1 / room, _f32())
        self.peak = self._carry("maximum", number(-inf, _f32()))
        self.shift, self.decay = self._temporary("shift"), self._temporary("decay")
        reference = widened(self._finished(shifted.operands[1])) if is_shifted else number(0, _f32())
        self.factor = apply("math.exp", apply("arith.subf", self.peak, reference))

    def _is_power(self, node: Apply) -> bool:
        """Another exponential, such as that of a soft cap, is part of the score."""
        if not self._varies(node):
            return False
        later = [
            other for other in scalars.find(Apply, [self.weights]) if other.name == "math.exp" and other is not node
        ]
        return not any(self._varies(other) and node in scalars.walk([other]) for other in later)

    def _is_shifted(self, node: Scalar) -> bool:
        is_difference = isinstance(node, Apply) and node.name == "arith.subf" and not self._varies(node.operands[1])
        _expect(not scalars.find(Reduce, node.operands[:1] if is_difference else [node]), "a score needs the whole row")
        return is_difference

    def _varies(self, node: Scalar) -> bool:
        return any(self.key in loops_in(*positions_in(inner)) for inner in scalars.walk([node], opaque=Reduce))

    def _temporary(self, name: str, *own: Loop) -> Load:
        return Load(Temporary(name, _f32()), (*self.rows, *own))

    def _carry(self, name: str, init: Scalar, *own: Loop) -> Load:
        state = Load(Temporary(name, init.type), (*self.rows, *own))
        self._carried.append((state, init))
        return state

    def weight(self, node: Scalar) -> _Weight:
        if node is self.power:
            return _Weight(self.chunk, lambda total: apply("arith.mulf", total, self.factor))
        _expect(isinstance(node, Apply), "the weights are not a multiple of the exponential")
        assert isinstance(node, Apply)
        if _is_cast(node):
            return self.weight(node.arguments[0])
        if node.name == "arith.select":
            return self._chosen(*node.arguments)
        _expect(node.name in ("arith.mulf", "arith.divf"), f"the weights go through {node.name}")
        first, other = node.arguments
        if node.name == "arith.mulf" and not self._holds_power(first):
            first, other = other, first
        inner = self.weight(first)
        if not self._varies(other):
            factor = widened(self._finished(other))
            return _Weight(inner.body, lambda total: apply(node.name, inner.scaled(total), factor))
        _expect(not self._holds_power(other) and not scalars.find(Reduce, [other]), "the weights are not linear")
        return _Weight(apply(node.name, inner.body, widened(other)), inner.scaled)

    def rounded(self, weight: _Weight, half: Type) -> _Weight:
        """The program rounds its weights, so a matrix instruction may too. In f16 they first get their full size."""
        if weight.body is not self.chunk:
            return weight
        if str(half) != "f16":
            return _Weight(widened(Apply("arith.truncf", (self.chunk,), half)), weight.scaled)
        whole = widened(Apply("arith.truncf", (apply("arith.mulf", self.chunk, self.headroom),), half))
        return _Weight(whole, lambda total: weight.scaled(apply("arith.mulf", total, self._weight_of_the_peak)))

    def _chosen(self, test: Scalar, then: Scalar, otherwise: Scalar) -> _Weight:
        """Zeros in place of a row, as exporters give for a fully masked one."""
        _expect(scalars.is_zero(then) != scalars.is_zero(otherwise), "neither choice of weight is zero")
        kept = otherwise if scalars.is_zero(then) else then
        inner = self.weight(kept)
        if self._varies(test):
            is_nan = isinstance(test, Apply) and test.name == "arith.cmpf" and test.arguments == (kept, kept)
            _expect(is_nan and dict(test.attributes)["predicate"].value in _IS_NAN, "weights are dropped one by one")  # type: ignore[attr-defined]
            # One NaN makes the row's sum NaN, and with it every weight.
            _expect(self._after_exp, "the weights are not normalized")
            whole = inner.scaled(self._after_exp[0].target)
            test = test.with_operands((whole, whole))
        else:
            test = self._finished(test)

        def scaled(total: Scalar) -> Scalar:
            choices = [number(0, total.type), inner.scaled(total)]
            return apply("arith.select", test, *(choices if kept is otherwise else reversed(choices)))

        return _Weight(inner.body, scaled)

    def _holds_power(self, node: Scalar) -> bool:
        return self.power in scalars.walk([node], opaque=Reduce)

    def _as_score(self, value: Scalar) -> Scalar:
        """It is one of the scores, so nothing is rounded."""
        return value if value.type == self.score.type else Apply("arith.truncf", (value,), self.score.type)

    def _finished(self, node: Scalar) -> Scalar:
        """A value of the whole row, in terms of the carried tuple after the last chunk."""
        for inner in scalars.walk([node], opaque=Reduce):
            if isinstance(inner, Reduce) and inner not in self._final:
                self._final[inner] = self._carried_form(inner)
        return scalars.replaced(node, self._final)

    def _carried_form(self, reduction: Reduce) -> Scalar:
        update, term = reduction.updates[0], reduction.term
        _expect(
            term is not None and isinstance(update, Apply) and update.name in _IDENTITIES, "a reduction has no combiner"
        )
        assert term is not None and isinstance(update, Apply)
        if update.name in _MAXIMA and term is self.score:
            total = self._as_score(self.peak)
        elif self._holds_power(term):
            _expect(update.name == "arith.addf" and term.type == _f32(), "the exponential is not summed in f32")
            total = self.weighted_sum(self.weight(term), None, [])
        else:
            _expect(not scalars.find(Reduce, [term]), "a reduction needs the result of another")
            total = self._carry("statistic", number(_IDENTITIES[update.name], term.type))
            on_chunk = scalars.replaced(term, {self.score: self._as_score(self.chunk)})
            self._before_exp.append(Store(total, Reduce.of(update.name, [self.key], total, on_chunk)))
        return apply(update.name, self._finished(reduction.inits[0]), total)

    def weighted_sum(self, weight: _Weight, values: Scalar | None, own: list[Loop]) -> Scalar:
        zero = number(0, _f32())
        total = self._carry("sum" if values is None else "weighted", zero, *own)
        term = weight.body if values is None else apply("arith.mulf", weight.body, values)
        so_far = apply("arith.mulf", total, self.decay)
        self._after_exp.append(
            Store(total, apply("arith.addf", so_far, Reduce.of("arith.addf", [self.key], zero, term)))
        )
        return apply("arith.mulf", weight.scaled(total), self.headroom)

    def computes(self) -> list[Compute]:
        highest = Reduce.of("arith.maxnumf", [self.key], self.peak, self.chunk)
        # While every score is -inf, the weights are to be 0, and not exp(-inf + inf).
        shift = apply("arith.maxnumf", highest, number(_LOWEST, highest.type))
        decay = apply("math.exp", apply("arith.subf", self.peak, shift))
        power = apply("math.exp", apply("arith.subf", self.chunk, self.shift))
        steps = [
            [Store(self.chunk, widened(scalars.rewrite([self.score], _without_division)[0]))],
            *([store] for store in self._before_exp),
            [Store(self.shift, shift), Store(self.decay, decay), Store(self.peak, highest)],
            [Store(self.chunk, apply("arith.mulf", power, self._weight_of_the_peak))],
            *([store] for store in self._after_exp),
        ]
        return [
            *(Compute(tuple(state.loops), (Store(state, init),)) for state, init in self._carried),
            *(Compute(tuple(stores[0].target.loops), tuple(stores), is_scanned=True) for stores in steps),
        ]


def _without_division(node: Scalar) -> Scalar:
    """Dividing each score by the root of the depth would take as long as its exponential."""
    match node:
        case Apply("arith.divf", (dividend, Constant() as divisor)) if (
            node.type == _f32() and _SCALES[0] < divisor.attribute.value < _SCALES[1]
        ):
            return apply("arith.mulf", dividend, number(1 / divisor.attribute.value, node.type))
    return node


def _expect(condition: object, reason: str) -> None:
    require(condition, "not-a-softmax", f"the keys cannot be taken in chunks: {reason}")


def _merged(root: Scalar, key: Loop) -> Scalar:
    """With every reduction along `key`, and equal values as one node. A score is then the same wherever it is used."""
    reductions = scalars.find(Reduce, [root])
    _expect(
        all([loop.size for loop in reduction.loops] == [key.size] for reduction in reductions),
        "a reduction has other axes",
    )
    along_key = {reduction.loops[0]: key for reduction in reductions}
    known: dict[Hashable, Scalar] = {}

    def merge(node: Scalar) -> Scalar:
        node = node.at(along_key)
        if isinstance(node, Apply):
            return known.setdefault((node.name, node.type, node.attributes, *node.operands), node)
        return known.setdefault(node.operands if isinstance(node, Reduce) else node, node)

    return scalars.rewrite([root], merge)[0]
