import numpy as np

from tests.samples import sample
from tests.samples.gemm import linear


@sample("fuse-horizontal", one_row=[1, ()], many_rows=[17, ()], dynamic_rows=[17, (0,)])
def unequal_projections(p, rows, dynamic):
    x = p.input(rows, 13, dynamic=dynamic)
    return [p.relu(p.map("arith.addf", p.matmul(x, p.weight(13, width)), p.weight(width))) for width in (9, 3, 5)]


@sample("fuse-horizontal")
def shared_right_operand(p):
    w = p.input(5, 7)
    return p.matmul(p.input(3, 5), w), p.matmul(p.input(11, 5), w)


@sample("fuse-horizontal")
def batched_siblings(p):
    x = p.input(2, 3, 5)
    return p.matmul(x, p.input(2, 5, 7)), p.contract("bmk,nbk->nbm", x, p.input(11, 2, 5))


@sample("fuse-horizontal")
def imported_projections(p):
    x = p.input(2, 5, 3, 4)
    return [p.expand(linear(p, p.collapse(x, [0], [1], [2, 3]), width), [2], [5], [width // 3, 3]) for width in (9, 6)]


@sample("fuse-horizontal")
def requantized_siblings(p):
    x, common = p.input(6, 5, dtype=np.int8), p.input(6, dtype=np.int32)
    products = [p.matmul(x, p.input(5, width, dtype=np.int8), dtype=np.int32) for width in (7, 4)]
    scaled = [p.map("arith.muli", each, p.input(dtype=np.int32)) for each in products]
    return [p.convert("arith.trunci", p.map("arith.addi", each, common, spec="mn,m->mn"), "i8") for each in scaled]


@sample("fuse-horizontal")
def gate_and_up(p):
    x = p.input(1, 13)
    return p.map("arith.mulf", p.relu(p.matmul(x, p.weight(13, 21))), p.matmul(x, p.transpose(p.weight(21, 13), 1, 0)))


@sample("fuse-horizontal")
def differing_epilogues(p):
    x = p.input(6, 5)
    return p.relu(p.matmul(x, p.weight(5, 7))), p.map("arith.negf", p.matmul(x, p.weight(5, 3)))


@sample("fuse-horizontal", channels_first=["conv_2d_nchw_fchw"], channels_last=["conv_2d_nhwc_hwcf"])
def sibling_convolutions(p, name):
    first = "nchw" in name
    x = p.input(2, 3, 9, 11) if first else p.input(2, 9, 11, 3)
    return [
        p.conv(name, x, p.weight(f, 3, 2, 4) if first else p.weight(2, 4, 3, f), (2, 1), bias=p.weight(f))
        for f in (5, 7)
    ]


@sample("fuse-horizontal", of_inputs=["input"], of_weights=["weight"])
def heads_with_their_own_layouts(p, kind):
    x = p.input(2, 16, 9)
    specs = ["bsc,hdc->bhsd", "bsc,hdc->bhsd", "bsc,chd->bhds"]
    shapes = [(3, 5, 9), (3, 5, 9), (9, 3, 5)]
    q, k, v = (p.contract(spec, x, getattr(p, kind)(*shape)) for spec, shape in zip(specs, shapes, strict=True))
    return p.convert("arith.truncf", q, "f16"), p.transpose(p.relu(k), 0, 2, 1, 3), p.map("arith.negf", v)


@sample("fuse-horizontal")
def changing_weights_on_the_left(p):
    x = p.input(5, 17)
    return [p.matmul(p.input(7, 5), x, init=p.input(7, 17)) for _ in range(2)]
