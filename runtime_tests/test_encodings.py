import pytest

from tests.encoded import BUBBLING, encoded_matmul, widened, with_zero_points
from tests.support import Stock, optimize


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", BUBBLING)
def test_hoisted_encodings_give_numpys_result(name, dynamic):
    program = encoded_matmul(BUBBLING[name], dynamic=dynamic)
    Stock(optimize(program.text, "hoist-encodings").text).check(program.inputs, program.expected)


@pytest.mark.parametrize("depth", [5, 33])
def test_zero_points_on_both_sides_add_nothing_in_the_padding(depth):
    """Integer tiles are several elements deep, so here the depth really is padded."""
    program = with_zero_points(depth)
    result = optimize(program.text, "hoist-encodings")
    assert [each.code for each in result.report.applied].count("bubble-up") == 2
    Stock(result.text).check(program.inputs, program.expected)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_an_epilogue_that_transposes_runs_on_the_encoded_result(dynamic):
    def epilogue(p, y):
        return p.map("arith.subf", y, p.input(7), spec="ij,j->ji")

    program = encoded_matmul(widened, dynamic=dynamic, epilogue=epilogue)
    result = optimize(program.text, "hoist-encodings")
    assert "encode-epilogue" in result.applied
    Stock(result.text).check(program.inputs, program.expected)


SLICES = {
    "strided": lambda p: p.slice(p.input(5, 20), None, (3, 7, 1)),
    "at_a_position_in_a_tensor": lambda p: p.slice(p.input(20, 7), (p.index(4), 5, 1), None),
}


@pytest.mark.parametrize("name", SLICES)
def test_the_encoding_of_a_slice_that_is_not_free_outside_stays(name):
    program = encoded_matmul(SLICES[name])
    result = optimize(program.text, "hoist-encodings")
    assert "extract_slice" in result.text.partition("flow.dispatch.region")[2]
    Stock(result.text).check(program.inputs, program.expected)


def test_no_encoding_moves_above_a_broadcast_operand_on_a_gpu():
    result = optimize(encoded_matmul(BUBBLING["per_column"]).text, "hoist-encodings", target="rocm:gfx942")
    assert "broadcast-on-gpus" in result.refused and "bubble-up" not in result.applied
