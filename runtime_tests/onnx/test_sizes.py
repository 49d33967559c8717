"""Dynamic sizes: arithmetic on them, broadcasts of an axis that is 1 at run time, and branches on them."""

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import assert_as_onnx_runtime, compiled, normal, parsed

# Each model, with the shapes of its inputs in each call.
MODELS = {
    "either operand broadcasts": (
        "(float[n, 4] a, float[m, 4] b) => (float[k, 4] y) { y = Sub(a, b) }",
        [[(3, 4), (1, 4)], [(1, 4), (5, 4)], [(3, 4), (3, 4)], [(1, 4), (1, 4)]],
    ),
    "a size equals its own square": (
        """(float[n, n] a, float[n] b) => (float y) {
            flat = Constant <value_ints = [-1]> () all = Reshape(a, flat) y = MatMul(all, b) }""",
        [[(1, 1), (1,)]],
    ),
    "the last axis broadcasts": (
        "(float[2, n] a, float[m] b) => (float[2, k] y) { s = Mul(a, b) y = Softmax(s) }",
        [[(2, 37), (1,)], [(2, 1), (19,)], [(2, 37), (37,)]],
    ),
    "a later product says which one broadcasts": (
        "(float[3, n] a, float[m] b, float[n, 5] c) => (float[3, 5] y) { s = Add(a, b) y = MatMul(s, c) }",
        [[(3, 7), (1,), (7, 5)], [(3, 7), (7,), (7, 5)]],
    ),
    "batches of products broadcast": (
        "(float[n, 3, 4] a, float[m, 4, 5] b) => (float[k, 3, 5] y) { y = MatMul(a, b) }",
        [[(2, 3, 4), (1, 4, 5)], [(1, 3, 4), (6, 4, 5)], [(2, 3, 4), (2, 4, 5)]],
    ),
    "expand": (
        "(float[n, 8] x, float[m, 8] like) => (float[k, 8] y) { s = Shape(like) y = Expand(x, s) }",
        [[(1, 8), (5, 8)], [(5, 8), (1, 8)], [(5, 8), (5, 8)]],
    ),
    "a first column broadcasts": (
        """(float[n, h, w] x) => (float[a, b, c] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {2}, int64[3] twice = {1, 1, 2}> {
            best = ArgMax<axis = 2>(x)
            both = Expand(best, twice)
            picked = GatherElements<axis = 2>(x, both)
            least = ArgMin<axis = 1>(x)
            first = Slice(least, zero, one, last)
            floats = Cast<to = 1>(first)
            y = Add(picked, floats)
        }""",
        [[(4, 6, 5)], [(1, 2, 1)]],
    ),
    "a quotient of a negative size is truncated": (
        """(float[2, n] x) => (float[2, m] y)
        <int64[1] four = {4}, int64[3] zeros = {0, 0, 0}, int64[1] zero = {0}, int64[1] one = {1}> {
            n = Shape<start = 1>(x)
            minus = Neg(n)
            q = Div(minus, four)
            r = Mod(minus, four)
            exact = Equal(r, zero)
            less = Sub(q, one)
            floor = Where(exact, q, less)
            whole = Mul(floor, four)
            rest = Sub(minus, whole)
            pads = Concat<axis = 0>(zeros, rest)
            y = Pad(x, pads)
        }""",
        [[(2, 10)], [(2, 8)], [(2, 1)]],
    ),
    "a size comes through floats": (
        """(float[4, 2, 6] x) => (float[a, b, c, d] y)
        <float[1] half = {1.5}, int64[2] head = {1, 4}, int64[1] rest = {-1}> {
            up = Ceil(half)
            n = Cast<to = 7>(up)
            shape = Concat<axis = 0>(head, n, rest)
            folded = Reshape(x, shape)
            y = Transpose<perm = [0, 3, 2, 1]>(folded)
        }""",
        [[(4, 2, 6)]],
    ),
    "an image is cut into windows": (
        """(float[b, h, w, 4] x) => (float[n, 4, 4] y)
        <int64[1] two = {2}, int64[1] four = {4}, int64[3] flat = {-1, 4, 4}> {
            batch = Shape<end = 1>(x)
            height = Shape<start = 1, end = 2>(x)
            width = Shape<start = 2, end = 3>(x)
            rows = Div(height, two)
            columns = Div(width, two)
            shape = Concat<axis = 0>(batch, rows, two, columns, two, four)
            split = Reshape(x, shape)
            windows = Transpose<perm = [0, 1, 3, 2, 4, 5]>(split)
            y = Reshape(windows, flat)
        }""",
        [[(1, 4, 4, 4)], [(3, 2, 10, 4)]],
    ),
    "a norm counts the pixels": (
        """(float[1, 2, h, w] x) => (float[1, 2, h, w] y) <float[2] scale = {2, 3}, float[2] shift = {5, 7}>
        { y = InstanceNormalization(x, scale, shift) }""",
        [[(1, 2, 16, 11)], [(1, 2, 1, 3)]],
    ),
    "a product of rows": (
        "(float[n, 5] x) => (float[n] y) { y = ReduceProd<keepdims = 0, axes = [1]>(x) }",
        [[(3, 5)]],
    ),
}
SQUEEZE_IF_ONE = """(float[n, {size}, 8] x) => (float[n, 8] y) <int64[1] one = {{1}}, int64[2] rows = {{0, -1}}> {{
    s = Shape(x)
    d = Gather(s, one)
    c = Equal(d, one)
    z = If(c) <then_branch = t () => (a) {{ a = Squeeze(x, one) }}, else_branch = e () => (b) {{ b = Identity(x) }}>
    sums = ReduceMean<axes = [-2]>(z)
    centred = Sub(z, sums)
    y = Reshape(centred, rows)
}}"""


def feeds_for(model, calls):
    return [
        {value.name: normal(*shape) for value, shape in zip(model.graph.input, call, strict=True)} for call in calls
    ]


@pytest.mark.parametrize("name", MODELS)
def test_each_call_matches(name, backend, tmp_path):
    model = parsed(MODELS[name][0])
    assert_as_onnx_runtime(model, feeds_for(model, MODELS[name][1]), tmp_path, backend)


def test_a_broadcast_is_right_without_any_rule(tmp_path):
    program = fusion.load(compiled(parsed(MODELS["either operand broadcasts"][0]), tmp_path, max_rewrites=0))
    for a, b in [(normal(3, 4), normal(1, 4)), (normal(1, 4), normal(5, 4))]:
        np.testing.assert_array_equal(program(a, b)[0], a - b)


def test_sizes_that_do_not_broadcast_fail_the_call(tmp_path):
    program = fusion.load(compiled(parsed(MODELS["either operand broadcasts"][0]), tmp_path))
    with pytest.raises(fusion.FusionError, match=r"input 0 \(a\) or input 1 \(b\).*two sizes differ"):
        program(normal(3, 4), normal(2, 4))


def test_a_branch_on_a_static_size_leaves_no_trace(tmp_path):
    model = parsed(SQUEEZE_IF_ONE.format(size=1))
    assert_as_onnx_runtime(model, feeds_for(model, [[(3, 1, 8)]]), tmp_path)
    assert "scf.if" not in str(fusion.optimize(model))


def test_branches_of_different_ranks_are_both_taken(tmp_path):
    model = parsed(SQUEEZE_IF_ONE.format(size="m").replace("float[n, 8] y", "float[n, k] y"))
    assert_as_onnx_runtime(model, feeds_for(model, [[(3, 1, 8)], [(3, 5, 8)]]), tmp_path)


def test_a_branch_that_cannot_run_fails_only_the_calls_that_take_it(tmp_path):
    model = parsed("""(bool c, float[3, 4] x) => (float[3, 4] y) {
        y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = MatMul(x, x) }>
    }""")
    program, x = fusion.load(compiled(model, tmp_path)), normal(3, 4)
    np.testing.assert_array_equal(program(np.True_, x)[0], -x)
    with pytest.raises(fusion.FusionError, match="the branch that is taken fails, since two sizes differ: 4 and 3"):
        program(np.False_, x)


def test_a_squeeze_without_axes_drops_a_dynamic_axis_of_size_one(tmp_path):
    model = parsed("(float[n, 1, m] x) => (float[k] y) { s = Squeeze(x) y = Softmax<axis = 0>(s) }")
    module = assert_as_onnx_runtime(model, feeds_for(model, [[(1, 1, 5)], [(3, 1, 1)]]), tmp_path)
    with pytest.raises(fusion.FusionError, match="'y' would not have its declared rank"):
        fusion.load(module)(normal(3, 1, 5))
