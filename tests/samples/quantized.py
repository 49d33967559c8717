import numpy as np

from tests.samples import sample


def quantized_matmul(p, rows, depth, width, bits=8, group=None, zero_point=False, transposed=False, dynamic=()):
    """Scales are powers of two, so the result is exact."""
    generator = np.random.default_rng(depth)
    groups = depth // (group or depth)
    low = 0 if zero_point else -(2 ** (bits - 1))
    values = generator.integers(
        low,
        low + 2 ** min(bits, 7),
        (width, groups, depth // groups) if transposed else (groups, depth // groups, width),
    )
    narrow = p.nibbles(values) if bits == 4 else p.weight(array=values.astype(np.int8))
    wide = p.convert("arith.sitofp", p.convert("arith.extui" if zero_point else "arith.extsi", narrow, "i32"), "f32")
    spec = "ngk,gn->ngk" if transposed else "gkn,gn->gkn"
    if zero_point:
        wide = p.map("arith.subf", wide, p.weight(groups, width), spec=spec)
    wide = p.map(
        "arith.mulf",
        wide,
        p.weight(array=2.0 ** generator.integers(-2, 2, (groups, width)).astype(np.float32)),
        spec=spec,
    )
    weights = p.transpose(p.collapse(wide, [0], [1, 2]), 1, 0) if transposed else p.collapse(wide, [0, 1], [2])
    return p.matmul(p.input(rows, depth, dynamic=dynamic), weights)


sample(
    "fuse-elementwise",
    "form-kernels",
    bytes_per_channel=[1, 35, 48],
    bytes_per_group=[13, 32, 27, 8, 8, True, True],
    nibbles_per_channel=[7, 35, 64, 4],
    nibbles_per_group=[1, 32, 48, 4, 8, True, True],
    ragged_nibbles=[9, 15, 21, 4, 5, False, False, (0,)],
)(quantized_matmul)


@sample("hoist-encodings", static=[()], dynamic=[(0,)])
def consecutive_integer_matmuls(p, dynamic):
    x = p.input(35, 37, dtype=np.int8, dynamic=dynamic)
    hidden = p.convert("arith.trunci", p.matmul(x, p.weight(37, 41, dtype=np.int8), dtype=np.int32), "i8")
    return p.matmul(hidden, p.input(41, 33, dtype=np.int8), dtype=np.int32)


@sample(
    "hoist-encodings",
    static=[35, 41, ()],
    dynamic=[35, 41, (0,)],
    one_row=[1, 41, ()],
    narrow=[35, 3, ()],
)
def epilogue_of_an_encoded_matmul(p, rows, width, dynamic):
    y = p.matmul(p.input(rows, 37, dynamic=dynamic), p.input(37, width))
    y = p.map("arith.addf", y, p.input(width), spec="mn,n->mn")
    y = p.map("arith.mulf", y, p.input(rows, dynamic=dynamic), spec="mn,m->mn")
    y = p.map("arith.subf", y, p.input(rows, width, dynamic=dynamic))
    y = p.map("arith.maximumf", y, p.input(), spec="mn,->mn")
    return p.matmul(y, p.input(width, 33))


@sample("hoist-encodings")
def transposed_residual_after_an_encoded_batch_matmul(p):
    y = p.contract("bmk,bkn->bmn", p.input(3, 35, 37), p.input(3, 37, 41))
    return p.map("arith.addf", y, p.input(41, 35), spec="bmn,nm->bmn")


@sample("hoist-encodings")
def division_and_position_after_encoded_matmuls(p):
    def product():
        return p.matmul(p.input(35, 37, dtype=np.int8), p.input(37, 41, dtype=np.int8), dtype=np.int32)

    y, divisor = product(), p.input(41, array=np.arange(1, 42, dtype=np.int32))
    quotient = np.trunc(y.array / divisor.array).astype(np.int32)
    body = "%r = arith.divsi %a0, %a1 : i32"
    divided = p.generic("mn,n->mn", [y, divisor], p.empty(y.shape, np.int32), body, quotient)
    return divided, p.add_index(p.matmul(p.input(35, 37), p.input(37, 41)), 1)
