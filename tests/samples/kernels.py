import numpy as np

from tests.samples import sample


@sample(
    "form-kernels",
    ragged=[13, 37, 43],
    one_row=[1, 70, 100],
    one_column=[21, 35, 1],
    tiny=[2, 3, 5],
    streamed=[20, 300, 520],
)
def dense_layer(p, m, k, n):
    return p.relu(p.map("arith.addf", p.matmul(p.input(m, k), p.weight(k, n)), p.weight(n)))


@sample("form-kernels", long=[23, 41], shorter_than_a_tile=[2, 3])
def dynamic_matmul(p, m, n):
    return p.matmul(p.input(m, 19, dynamic=(0, 1)), p.transpose(p.input(n, 19, dynamic=(0, 1)), 1, 0))


@sample("form-kernels", matrix=[33], vector=[1])
def transposed_runtime_weights(p, m):
    return p.contract("mk,nk->mn", p.input(m, 45), p.input(27, 45), init=p.input(m, 27))


@sample("form-kernels", tolerance=1e-5, static=[()], dynamic_batch=[(0,)])
def attention(p, dynamic):
    q, k, v = (
        p.transpose(p.expand(p.input(2, 65, 48, dynamic=dynamic), [2], [65], [3, 16]), 0, 2, 1, 3) for _ in range(3)
    )
    scores = p.map("arith.mulf", p.contract("bhmd,bhnd->bhmn", q, k), p.splat(0.125))
    powers = p.map(
        "math.exp",
        p.map("arith.subf", scores, p.reduce("arith.maximumf", scores, "bhmn->bhm", -np.inf), spec="bhmn,bhm->bhmn"),
    )
    weights = p.map("arith.divf", powers, p.reduce("arith.addf", powers, "bhmn->bhm0"), spec="bhmn,bhm0->bhmn")
    return p.collapse(p.transpose(p.contract("bhmn,bhnd->bhmd", weights, v), 0, 2, 1, 3), [0], [1], [2, 3])


@sample("form-kernels")
def rotated_halves(p):
    x = p.input(3, 5, 22)
    low, high = (p.slice(x, None, None, (start, 11, 1)) for start in (0, 11))
    return p.map("arith.addf", x, p.concat(2, p.map("arith.negf", high), low))


@sample("form-kernels")
def padded_depthwise(p):
    padded = p.pad(p.input(2, 9, 12, 19), [0, 2, 1, 0], [0, 1, 2, 0], 3.0)
    return p.conv("depthwise_conv_2d_nhwc_hwc", padded, p.weight(3, 5, 19), (1, 2))


@sample("form-kernels")
def two_products_in_one_kernel(p):
    x = p.input(7, 29)
    return p.map("arith.mulf", p.relu(p.matmul(x, p.weight(29, 40))), p.matmul(x, p.weight(29, 40)))
