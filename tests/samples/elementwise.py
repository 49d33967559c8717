import numpy as np

from tests.samples import sample


@sample("fuse-elementwise", static=[()], dynamic=[(0, 1)])
def transposed_and_broadcast_chain(p, dynamic):
    x, bias = p.input(5, 19, dynamic=dynamic), p.input(19)
    wide = p.broadcast(bias, (5, 19), [0], sizes=[p.size(x, 0), 19])
    return p.add_index(p.transpose(p.add_index(p.map("arith.mulf", x, wide), 1), 1, 0), 1)


@sample("fuse-elementwise")
def mixed_element_types(p):
    wide = p.convert("arith.sitofp", p.input(3, 21, dtype=np.int8), "f32")
    return p.convert("arith.truncf", p.map("arith.mulf", wide, p.splat(2.0, 3, 21)), "f16")


@sample("fuse-elementwise")
def read_straight_and_transposed(p):
    square = p.map("arith.subf", p.input(9, 9), p.input(9))
    return p.map("arith.subf", square, square, spec="ij,ji->ij")


@sample("fuse-elementwise")
def consumer_reads_its_init(p):
    return p.map("arith.subf", p.input(4, 11), into=p.map("arith.negf", p.input(4, 11)))


@sample("fuse-elementwise")
def broadcast_into_the_reduced_loop(p):
    return p.reduce("arith.addf", p.broadcast(p.input(6), (6, 13), [1]), "ij->i")
