"""Attention, in each way that exporters write it."""

import numpy as np

from tests.programs import Tensor

FORMS = ("softmax op", "decomposed", "reciprocal", "normalized last", "scaled keys", "flat rows", "no maximum")


def _maximum(p, scores):
    return p.reduce("arith.maximumf", scores, "bhqk->bhq", -np.inf)


def _powers(p, scores):
    return p.map("math.exp", p.map("arith.subf", scores, _maximum(p, scores), spec="bhqk,bhq->bhqk"))


def _by_row(p, op, x, row):
    return p.map(op, x, row, spec="bhqk,bhq->bhqk")


def _sum(p, powers):
    return p.reduce("arith.addf", powers, "bhqk->bhq")


def _flat_softmax(p, scores):
    rows = p.softmax(p.collapse(scores, [0, 1, 2], [3]), 1)
    sizes = ", ".join(str(p.size(scores, axis)) for axis in range(4))
    op = f"tensor.expand_shape {rows.name} [[0, 1, 2], [3]] output_shape [{sizes}] : {rows.type} into {scores.type}"
    return Tensor(p.emit(op), rows.array.reshape(scores.shape), scores.dynamic)


def zero_where_nan(p, x):
    init = p.empty(x.shape, np.float32, [p.size(x, axis) for axis in range(4)])
    body = "%n = arith.cmpf une, %a0, %a0 : f32\n%z = arith.constant 0.0 : f32\n%r = arith.select %n, %z, %a0 : f32"
    return p.generic("abcd->abcd", [x], init, body, np.nan_to_num(x.array, nan=0))


def attention(p, q, k, v, form="softmax op", mask=lambda scores: scores, after=lambda weights: weights):
    """The operands are [batch, head, position, feature]."""
    if form == "scaled keys":
        q, k = (p.map("arith.mulf", each, p.splat(0.5, dtype=q.array.dtype)) for each in (q, k))
    scores = p.contract("bhqd,bhkd->bhqk", q, k)
    scores = mask(scores if form == "scaled keys" else p.map("arith.mulf", scores, p.splat(0.25, dtype=q.array.dtype)))
    if form == "normalized last":
        powers = _powers(p, scores)
        return _by_row(p, "arith.divf", p.contract("bhqk,bhkd->bhqd", powers, v), _sum(p, powers))
    if form in ("decomposed", "no maximum"):
        powers = _powers(p, scores) if form == "decomposed" else p.map("math.exp", scores)
        weights = _by_row(p, "arith.divf", powers, _sum(p, powers))
    elif form == "reciprocal":
        powers = _powers(p, scores)
        reciprocal = p.map("arith.divf", p.splat(1.0, dtype=q.array.dtype), _sum(p, powers), spec=",abc->abc")
        weights = _by_row(p, "arith.mulf", powers, reciprocal)
    else:
        weights = _flat_softmax(p, scores) if form == "flat rows" else p.softmax(scores, 3)
    return p.contract("bhqk,bhkd->bhqd", after(weights), v)


def in_halves(p, queries, keys, mask=lambda scores: scores, rounds_scores=True):
    """As PyTorch's exporter writes f16: heads in a batch of products that sum in f32."""

    def heads(length):
        x = p.input(array=np.random.default_rng(len(p.lines)).standard_normal((2, length, 3, 32)).astype(np.float16))
        return p.collapse(p.transpose(x, 0, 2, 1, 3), [0, 1], [2], [3])

    q, k, v = heads(queries), heads(keys), heads(keys)
    scores = p.matmul(q, p.transpose(k, 0, 2, 1), dtype=np.float32)
    if rounds_scores:
        scores = p.convert("arith.extf", p.convert("arith.truncf", scores, "f16"), "f32")
    scores = mask(p.map("arith.mulf", p.expand(scores, [2, 3], [queries], [keys]), p.splat(0.17)))
    weights = p.collapse(p.convert("arith.truncf", p.softmax(scores, 3), "f16"), [0, 1], [2], [3])
    return p.convert("arith.truncf", p.matmul(weights, v, dtype=np.float32), "f16")
