"""These operators multiply matrices or find their determinants."""

import numpy as np

from runtime_tests.random_operators.draw import drawing


def matmul_shapes(draw):
    *batch, rows, inner, columns = draw.shape(3, 5)
    left = [inner] if draw.chance(0.15) else [*draw.broadcastable(batch), rows, inner]
    right = [inner] if draw.chance(0.15) else [*draw.broadcastable(batch), inner, columns]
    return left, right


def gemm_shapes(draw):
    rows, inner, columns = draw.sizes(3)
    left = [inner, rows] if draw.flag("transA") else [rows, inner]
    right = [columns, inner] if draw.flag("transB") else [inner, columns]
    return left, right, draw.broadcastable([rows, columns])


@drawing("MatMul")
def matmul(draw):
    dtype = draw.dtype()
    return [draw.data(draw.small(shape, dtype)) for shape in matmul_shapes(draw)]


@drawing("Gemm")
def gemm(draw):
    dtype = draw.dtype()
    left, right, bias = (draw.small(shape, dtype) for shape in gemm_shapes(draw))
    if dtype.kind == "f":
        draw.maybe(alpha=draw.real(-2, 2), beta=draw.real(-2, 2))
    has_bias = draw.opset < 11 or draw.chance(0.7)
    return [draw.data(left), draw.pick(draw.data, draw.weight)(right), draw.data(bias) if has_bias else None]


@drawing("Einsum")
def einsum(draw):
    dtype, sizes = draw.dtype(), dict(zip(draw.random.sample("abijkBZ", 4), draw.sizes(4), strict=True))
    batch = draw.shape(1, 2) if draw.chance(0.3) else []
    terms, operands = [], []
    for _ in range(draw.pick(1, 2, 2, 2, 3)):
        choose = draw.random.choices if draw.chance(0.15) else draw.random.sample
        letters = choose(list(sizes), k=draw.integer(0 if terms else 1, 3))
        shape, position = [sizes[letter] for letter in letters], draw.pick(0, draw.integer(0, len(letters)))
        if batch:
            letters.insert(position, "...")
            shape[position:position] = [1 if draw.chance(0.2) else size for size in batch]
        terms.append(letters)
        operands.append(draw.data(draw.small(shape, dtype)))
    labels = sorted({letter for term in terms for letter in term})
    kept = [label for label in draw.random.sample(labels, len(labels)) if label == "..." or draw.chance(0.6)]
    result = draw.pick("->", " -> ") + "".join(kept) if draw.chance(0.8) else ""
    draw.set(equation=",".join(map("".join, terms)) + result)
    return operands


@drawing("Det")
def determinant(draw):
    *batch, size = draw.shape(1, 3)
    # Shuffled rows of a nearly diagonal matrix are well conditioned, yet call for pivoting.
    matrices = np.eye(size) + draw.spiced(draw.small([*batch, size, size], np.float64, 0.2), [0])
    return [draw.data(draw.numbers.permutation(matrices, axis=-2).astype(draw.dtype()), static=[-2, -1])]
