"""One module is right at every size, and has the dispatches of a static one."""

import numpy as np
import onnx.parser
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext import FusionError
from iree_fusion_ext.errors import UsageError
from tests.guarded import GuardedProgram
from tests.programs import Program
from tests.samples import reductions
from tests.support import Compiled, assert_results, cli

TARGETS = ["cpu", "cpu:haswell"]


def at_each_size(write, sizes, tolerance=0, **options):
    """`write` takes a program and sizes. It gives the same constants each time."""

    def program(size):
        p = Program()
        return p.returning(write(p, *size))

    compiled = Compiled(program(sizes[0]).text, **options)
    loaded = GuardedProgram(compiled.module)
    for p in map(program, sizes):
        assert_results(loaded(*p.inputs), p.expected, tolerance)
    return compiled


def weights(p, *shape):
    return p.weight(array=np.random.default_rng(0).integers(-2, 3, shape).astype(np.float32))


@pytest.mark.parametrize("target", TARGETS)
def test_a_matmul_with_every_size_dynamic(target):
    def write(p, m, n, k):
        return p.relu(p.matmul(p.input(m, k, dynamic=[0, 1]), p.input(k, n, dynamic=[0, 1])))

    sizes = [(31, 31, 31), (1, 1, 1), (5, 65, 3), (64, 64, 64), (13, 15, 2050), (0, 4, 4), (4, 0, 4), (4, 4, 0)]
    assert at_each_size(write, sizes, target=target).report.dispatch_count == 1


def test_a_matmul_whose_transposed_operand_is_packed_at_run_time():
    def write(p, m, n):
        return p.contract("mk,nk->mn", p.input(m, 24, dynamic=[0]), p.input(n, 24, dynamic=[0]))

    at_each_size(write, [(31, 31), (1, 1), (7, 64), (9, 65), (3, 200), (2, 0)])


def test_any_number_of_rows_against_large_weights():
    def write(p, rows):
        return p.matmul(p.input(rows, 300, dynamic=[0]), weights(p, 300, 330))

    at_each_size(write, [(rows,) for rows in (9, *range(14), 2048)])


@pytest.mark.parametrize("name", ["softmax", "rms_norm"])
def test_a_norm_of_a_dynamic_row_is_one_dispatch(name):
    def write(p, rows, length):
        x = p.input(rows, length, dynamic=[0, 1])
        if name == "softmax":
            return p.softmax(x, 1)
        squares = p.reduce("arith.addf", p.map("arith.mulf", x, x), "ab->a", 1.0)
        return p.map("arith.mulf", x, p.map("math.rsqrt", squares), spec="ab,a->ab")

    sizes = [(9, 31), (1, 1), (3, 64), (2, 65), (40, 2048)]
    assert at_each_size(write, sizes, 1e-5).report.dispatch_count == 1


def test_two_products_share_a_kernel_at_any_number_of_rows():
    def write(p, rows):
        return p.matmul(p.relu(p.matmul(p.input(rows, 40, dynamic=[0]), weights(p, 40, 48))), weights(p, 48, 20))

    assert at_each_size(write, [(rows,) for rows in (64, 1, 5, 6, 7, 100)]).report.dispatch_count == 1


def test_a_masked_lane_does_not_divide_by_zero():
    p = Program()
    x = p.input(array=np.arange(1, 20, dtype=np.int32), dynamic=[0])
    init = p.empty(x.shape, np.int32, [p.size(x, 0)])
    p.returning(
        p.generic("a->a", [x], init, "%n = arith.constant 99 : i32\n%r = arith.divsi %n, %a0 : i32", 99 // x.array)
    )
    Compiled(p.text).check(p.inputs, p.expected)


CONVOLUTION = """
<ir_version: 8, opset_import: ["" : 17]>
main (float[batch,96,height,width] x) => (float[batch,96,height,width] y)
{
    c = Conv <pads = [1, 1, 1, 1]> (x, w)
    r = Relu (c)
    y = Add (r, x)
}
"""


@pytest.fixture(scope="module")
def convolution(tmp_path_factory):
    model, w = onnx.parser.parse_model(CONVOLUTION), weights(Program(), 96, 96, 3, 3)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w.array, "w"))
    path = tmp_path_factory.mktemp("convolution") / "model.onnx"
    onnx.save(model, path)
    return path


def convolved(*shape):
    p = Program()
    x = p.input(shape[0], 96, *shape[1:])
    y = p.conv("conv_2d_nchw_fchw", p.pad(x, [0, 0, 1, 1], [0, 0, 1, 1]), weights(p, 96, 96, 3, 3))
    return p.returning(p.map("arith.addf", p.relu(y), x))


def test_winograd_takes_a_dynamic_image(convolution):
    assert "winograd" in {each.rule for each in fusion.explain(convolution).report.applied}
    program = GuardedProgram(fusion.compile_file(convolution, fallback=False))
    for p in (convolved(*shape) for shape in [(1, 1, 1), (2, 4, 8), (1, 5, 7), (3, 10, 31)]):
        assert_results(program(*p.inputs), p.expected, 1e-5)


def test_pinned_sizes_are_static_and_the_only_ones_taken(convolution):
    program = fusion.load(fusion.compile_file(convolution, sizes={"batch": 1, (0, 2): 6}, fallback=False))
    assert str(program.function().signature.inputs[0]) == "1x96x6x?xf32"
    p = convolved(1, 6, 9)
    assert_results(program(*p.inputs), p.expected, 1e-5)
    with pytest.raises(FusionError, match="must be 1x96x6x"):
        program(*convolved(2, 6, 9).inputs)


def test_a_range_steers_the_costs_and_refuses_no_size(convolution):
    sizes = {"batch": (1, 2), "height": (1, 2), "width": (1, 2)}
    assert "winograd" not in {each.rule for each in fusion.explain(convolution, sizes=sizes).report.applied}
    p = convolved(3, 9, 20)
    assert_results(fusion.load(fusion.compile_file(convolution, sizes=sizes, fallback=False))(*p.inputs), p.expected)


def test_a_size_is_pinned_by_position_on_the_command_line():
    p = Program()
    text = p.returning(reductions.norm(p, "softmax", 5, 33, (0,))).text
    assert b"5x33xf32=" in cli("run", "-", "--size=0:0=5", "--no-fallback", stdin=text.encode()).stdout


@pytest.mark.parametrize("sizes", [{"length": 3}, {(0, 1): 32}, {"batch": 0}, {"batch": (5, 2)}, {"batch": 1.5}])
def test_a_bad_hint_is_a_usage_error(convolution, sizes):
    with pytest.raises(UsageError, match=r"it has 0:0 \(batch\), 0:2 \(height\)|whole number"):
        fusion.compile_file(convolution, sizes=sizes)


def test_the_graph_rules_alone_refuse_sizes(convolution):
    with pytest.raises(UsageError, match="sizes are for compiling"):
        fusion.optimize(convolution, sizes={"batch": 1})


def test_a_concat_whose_sizes_turn_out_to_be_static():
    p = Program()
    x = p.input(6, 33, dynamic=[1])
    joined = p.concat(0, x, p.map("arith.negf", x))
    p.returning(joined, p.cast(joined, [0]))
    Compiled(p.text).check(p.inputs, p.expected)
