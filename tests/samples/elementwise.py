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


def _ids(p):
    return p.input(array=np.int32([10, 0, 7, 7]))


@sample("fuse-elementwise", static=[()], dynamic=[(0,)])
def gather_of_a_dequantized_table(p, dynamic):
    wide = p.convert("arith.sitofp", p.input(11, 19, dtype=np.int8, dynamic=dynamic), "f32")
    return p.rows_of(p.map("arith.mulf", wide, p.input(11, dynamic=dynamic), spec="ij,i->ij"), _ids(p))


@sample("fuse-elementwise")
def gather_of_a_transposed_table_of_positions(p):
    return p.rows_of(p.transpose(p.add_index(p.map("arith.addf", p.input(5, 11), p.input()), 1), 1, 0), _ids(p))


@sample("fuse-elementwise", static=[()], dynamic=[(0,)])
def producer_that_is_returned_too(p, dynamic):
    shared = p.map("arith.mulf", p.input(5, 19, dynamic=dynamic), p.input(19))
    return p.map("arith.subf", shared, p.input(19), spec="ij,j->ji"), shared, p.map("arith.negf", shared)


@sample("fuse-elementwise")
def sum_and_its_activation_after_a_product(p):
    total = p.map("arith.addf", p.matmul(p.input(9, 5), p.input(5, 19)), p.input(9, 19))
    return p.transpose(total, 1, 0), p.relu(total)


@sample("fuse-elementwise")
def transposes_before_a_product(p):
    return p.matmul(p.transpose(p.input(5, 3), 1, 0), p.transpose(p.input(7, 5), 1, 0), dtype=np.float32)
