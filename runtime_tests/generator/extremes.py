"""Huge, tiny and non-finite values.

NaN and infinity among small integers give one result in any order, so every step can build on them. Other values end
in results of their own. An inexact product that is used once may be fused into a sum, so no result depends on that.
"""

import numpy as np

from runtime_tests.generator.elementwise import clamped
from runtime_tests.generator.masks import given_mask, mask
from runtime_tests.generator.updates import roomy
from runtime_tests.generator.writer import LOOPS

_EPSILON = float(np.finfo(np.float32).eps)
# IREE's runtime flushes what is smaller to zero.
_TINY = float(np.finfo(np.float32).tiny)
_NON_FINITE = (np.nan, np.inf, -np.inf)
# Sums of these do not overflow.
_MAGNITUDES = (1e-30, 1e-8, 1, 1, 30, 1e4, 1e9, 1e10, 1e30)
_CORNERS = (0, 2e-38, 1e-20, 1e-4, 0.5, 1, 4, 20, 80, 110, 7e4, 1e9, 1e20, 3e38, np.inf, np.nan)
_MASKED = (-1e4, -1e9, -1e9, -1e10, -3.4e38, -np.inf)


def _input_like(w, x, array):
    return w.p.input(array=np.asarray(array, np.float32), dynamic=x.dynamic)


def sprinkle_non_finite(w, x):
    numbers = w.numbers()
    rare = numbers.random(x.shape) < w.one_of(2, 6) / max(x.array.size, 8)
    values = numbers.choice(w.random.sample(_NON_FINITE, w.random.randint(1, 3)), x.shape)
    return w.p.map("arith.addf", x, _input_like(w, x, np.where(rare, values, 0)))


def _of_any_magnitude(w, x):
    """Each row has a magnitude of its own, and its elements may lie close together."""
    numbers = w.numbers()
    rows = numbers.choice(_MAGNITUDES, [*x.shape[:-1], 1]) * w.one_of(-1, 1)
    return _input_like(w, x, rows * (1 + w.one_of(0, 1e-6, 2) * numbers.uniform(-1, 1, x.shape)))


def _masked_by_sum(w, x):
    array, dynamic = given_mask(w, x)
    addend = w.p.input(array=np.where(array, 0, w.one_of(*_MASKED)).astype(np.float32), dynamic=dynamic)
    # The clamp keeps the addend out of any sum that `x` ends, whose order would then matter.
    return w.p.map("arith.addf", clamped(w, x, -100, 100), addend)


def _masked_by_choice(w, x):
    return w.p.select(mask(w, x), x, w.p.fill(w.one_of(*_MASKED), []))


def _scaled(w, x):
    if w.chance(0.7):
        return w.p.map("arith.mulf", x, w.p.splat(w.one_of(0.3, 0.125, 0.0883883, 1.7, -0.7)))
    return w.p.map("arith.mulf", x, _input_like(w, x, w.numbers().uniform(0.1, 2, x.shape)))


def _scores(w, x):
    scores = w.one_of(_of_any_magnitude, _masked_by_sum, _masked_by_choice)(w, x)
    return _scaled(w, scores) if w.chance(0.8) else scores


def _rows(w, x):
    """A tensor with axes, one of them, the spec that reduces it, and the spec that broadcasts the result back."""
    x = roomy(w, x) if x.shape else w.input(2)
    loops = LOOPS[: len(x.shape)]
    axis = len(loops) - 1 if w.chance(0.7) else w.random.randrange(len(loops))
    kept = loops.replace(loops[axis], w.one_of("", "0"))
    return x, axis, f"{loops}->{kept}", f"{loops},{kept}->{loops}"


def _less_maximum(w, x, reducing, back):
    return w.p.map("arith.subf", x, w.p.reduce("arith.maximumf", x, reducing, -np.inf), spec=back)


def softmax(w, x):
    x, axis, reducing, back = _rows(w, x)
    scores = _scores(w, x)
    if w.chance(0.5):
        shares = w.p.softmax(scores, axis)
    else:
        powers = w.p.map("math.exp", _less_maximum(w, scores, reducing, back))
        shares = w.p.map("arith.divf", powers, w.p.reduce("arith.addf", powers, reducing), spec=back)
    # One rounding for each term of the sum, and a few for the power and the quotient.
    error = _EPSILON * ((x.shape[axis] + 8) * shares.array + 1)
    if w.chance(0.7):
        w.errors[shares] = error
        return
    loops = LOOPS[: len(x.shape)]
    values = w.fresh([x.shape[axis], w.size()], [0] * (axis in x.dynamic))
    spec = f"{loops},{loops[axis]}n->{loops.replace(loops[axis], '')}n"
    w.errors[w.p.contract(spec, shares, values)] = np.einsum(spec, 2 * error, np.abs(values.array))


def use_twice(w, x):
    """A value has one rounding, however often it is computed, so these results are exact."""
    x, _, reducing, back = _rows(w, x)
    form = w.one_of("less maximum", "is maximum", "fraction", "fused")
    if form == "fused":
        # The sum may be rounded once or twice. Either way, the largest element less the maximum is zero.
        value = w.p.map("arith.addf", _scaled(w, _of_any_magnitude(w, x)), _of_any_magnitude(w, x))
        result = w.p.reduce("arith.maximumf", _less_maximum(w, value, reducing, back), reducing, -np.inf)
    elif form == "fraction":
        value = _scores(w, x)
        result = w.p.map("arith.subf", value, w.p.map("math.roundeven", value))
    elif form == "is maximum":
        value = _scores(w, x)
        result = w.p.compare("oeq", value, w.p.reduce("arith.maximumf", value, reducing, -np.inf), spec=back)
    else:
        result = _less_maximum(w, _scores(w, x), reducing, back)
    w.errors[result] = 0 if form == "is maximum" else _TINY


def sum_of_any_magnitude(w, x):
    x, axis, reducing, _ = _rows(w, x)
    terms = _of_any_magnitude(w, x)
    total = w.p.reduce("arith.addf", terms, reducing)
    w.errors[total] = x.shape[axis] * (_EPSILON * np.abs(terms.array).sum(axis).reshape(total.shape) + _TINY)


# The number of operands, and the error in units of epsilon: relative to the result, and absolute.
_FUNCTIONS = {
    "arith.addf": (2, 0, 0),
    "arith.mulf": (2, 0, 0),
    "arith.divf": (2, 3, 0),
    "arith.maximumf": (2, 0, 0),
    "arith.minimumf": (2, 0, 0),
    "arith.maxnumf": (2, 0, 0),
    "math.roundeven": (1, 0, 0),
    "math.rsqrt": (1, 4, 0),
    "math.exp": (1, 8, 0),
    "math.log": (1, 8, 4),
    "math.tanh": (1, 8, 0),
    "math.erf": (1, 8, 0),
}


def function_at_corners(w, x):
    op, numbers = w.one_of(*_FUNCTIONS), w.numbers()
    count, relative, absolute = _FUNCTIONS[op]
    operands = [
        _input_like(w, x, numbers.choice(_CORNERS, x.shape) * numbers.choice([-1, 1], x.shape)) for _ in range(count)
    ]
    result = w.p.map(op, *operands)
    w.errors[result] = _EPSILON * relative * np.abs(result.array) + _EPSILON * absolute + _TINY


STEPS = {sprinkle_non_finite: 16, softmax: 10, use_twice: 7, sum_of_any_magnitude: 1.5, function_at_corners: 4}
