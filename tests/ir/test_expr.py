from iree_fusion_ext.ir.expr import Loop, bounds, inverse, linearize, permuted, stride, substitute


def test_arithmetic_gives_the_simplest_form():
    i, j = Loop(3), Loop(5)
    assert (i + j) - j is i
    assert i * 2 - i - i + 7 == 7
    assert (i + 1) * (j + 2) == j * i + 2 * i + j + 2


def test_substitution_composes_maps():
    h, tap, row, column = Loop(6), Loop(3), Loop(2), Loop(3)
    composed = substitute(2 * h + tap, {h: linearize([row, column], [2, 3])})
    assert [stride(composed, loop) for loop in (row, column, tap)] == [6, 2, 1]
    assert bounds(composed - 1) == (-1, 11)


def test_inverse_undoes_a_permutation():
    assert permuted(permuted("nchw", [0, 2, 3, 1]), inverse([0, 2, 3, 1])) == tuple("nchw")
