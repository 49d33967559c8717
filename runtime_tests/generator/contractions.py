"""Contractions: in any order of loops, as siblings, and of narrow types."""

import numpy as np

from runtime_tests.generator.elementwise import binary, nothing, quantized, relu, unary
from runtime_tests.generator.writer import LOOPS, SIZES


def _some_epilogue(w):
    return w.one_of(unary, binary, relu, nothing)


def contract(w, x, count=1):
    if not x.shape:
        return None
    loops = LOOPS[: len(x.shape)]
    summed = w.one_of(*loops, *loops[-1] * 3)
    batch = [loop for loop in loops[:1] if loop != summed and w.chance(0.3)]
    epilogue = _some_epilogue(w)
    results = []
    for _ in range(count):
        sizes = dict(zip(loops, x.shape, strict=True), n=w.one_of(*SIZES, 24, 35))
        axes = w.sometimes_shuffled([*batch, summed, "n"])
        dynamic = [n for n, loop in enumerate(axes) if loop != "n" and loops.index(loop) in x.dynamic]
        weights = w.like([sizes[loop] for loop in axes], dynamic)
        result = "".join(w.sometimes_shuffled([*loops.replace(summed, ""), "n"]))
        init = w.like([sizes[loop] for loop in result]) if not x.dynamic and w.chance(0.3) else None
        results.append(epilogue(w, w.p.contract(f"{loops},{''.join(axes)}->{result}", x, weights, init)))
    w.pool += results[:-1]
    return results[-1]


def siblings(w, x):
    return contract(w, x, w.random.randint(2, 3))


def _deep_matrix(w, x):
    """`x` if it is deep enough to be worth packing. Only its rows may be dynamic."""
    if len(x.shape) == 2 and x.shape[1] >= 24 and 1 not in x.dynamic:
        return x
    dynamic = w.one_of((), (), (0,))
    return w.fresh([w.dynamic_size() if dynamic else w.one_of(1, 7, 33, 50), w.one_of(37, 48, 64, 130)], dynamic)


def _width(w):
    return w.one_of(24, 35, 64, 70)


def narrow_operands(w, x):
    """Bytes or halves, summed in 32 bits. IREE's data tiling takes these, with encodings to hoist."""
    x = quantized(w, _deep_matrix(w, x))
    integers = w.chance(0.6)
    if not integers:
        x = w.p.convert("arith.sitofp", x, w.one_of("f16", "bf16"))
    weights = w.fresh([x.shape[1], _width(w)], dtype=x.array.dtype)
    y = w.p.matmul(x, weights, dtype=np.int32 if integers else np.float32)
    return _some_epilogue(w)(w, w.p.convert("arith.sitofp", y, "f32") if integers else y)


def quantized_weights(w, x):
    """Bytes or nibbles, with a scale and perhaps a zero point for each group of rows."""
    x, width = _deep_matrix(w, x), _width(w)
    groups = w.one_of(*(n for n in (1, 2, 4) if x.shape[1] % n == 0))
    shape = [groups, x.shape[1] // groups, width]
    narrow = w.p.nibbles(w.data(shape)) if w.chance(0.4) else w.fresh(shape, dtype=np.int8)
    wide = w.p.convert("arith.sitofp", w.p.convert("arith.extsi", narrow, "i32"), "f32")
    for op in w.one_of(["arith.mulf"], ["arith.subf", "arith.mulf"]):
        wide = w.p.map(op, wide, w.fresh([groups, width]), spec="gkn,gn->gkn")
    return _some_epilogue(w)(w, w.p.matmul(x, w.p.collapse(wide, [0, 1], [2])))


def dequantized(w, q, axes):
    """Its zero point and its scale may vary along the axes."""
    loops = LOOPS[: len(q.shape)]
    value = w.p.convert("arith.extsi", q, "i32")
    for op, dtype in [("arith.subi", np.int8), ("arith.mulf", np.float32)]:
        along = [axis for axis in w.one_of([], axes) if axis not in q.dynamic]
        operand = w.fresh([q.shape[axis] for axis in along], dtype=dtype)
        spec = f"{loops},{''.join(loops[axis] for axis in along)}->{loops}"
        if op == "arith.mulf":
            value = w.p.map(op, w.p.convert("arith.sitofp", value, "f32"), operand, spec=spec)
        elif w.one_of(False, True):
            value = w.p.map(op, value, w.p.convert("arith.extsi", operand, "i32"), spec=spec)
    return value


def quantized_product(w, x):
    x = _deep_matrix(w, x)
    weights = w.fresh([x.shape[1], w.one_of(*SIZES, _width(w))], dtype=np.int8)
    product = w.p.matmul(dequantized(w, quantized(w, x), [0]), dequantized(w, weights, w.one_of([1], [1], [0])))
    return _some_epilogue(w)(w, product)


STEPS = {contract: 4, siblings: 2, narrow_operands: 1, quantized_weights: 1, quantized_product: 2}
