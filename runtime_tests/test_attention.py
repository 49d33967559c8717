"""Attention is one dispatch that stores no scores, however it is written and whatever its sizes."""

import numpy as np
import pytest

from tests.guarded import GuardedProgram
from tests.programs import Program, Tensor
from tests.samples.attention import FORMS, attention, zero_where_nan
from tests.support import Compiled, Stock, assert_results

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def operands(p, queries, keys, dynamic=(), heads=3, depth=8, width=20):
    shapes = [(queries, depth), (keys, depth), (keys, width)]
    return [p.input(2, heads, *shape, dynamic=dynamic) for shape in shapes]


def written(form, queries, keys, dynamic=()):
    p = Program()
    return p.returning(attention(p, *operands(p, queries, keys, dynamic), form))


def streams(p, **options):
    compiled = Compiled(p.text, **options).check(p.inputs, p.expected, tolerance=1e-5)
    assert compiled.report.dispatch_count == 1
    return compiled


@pytest.mark.parametrize("dynamic", [(), (0, 2)], ids=["static", "dynamic"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_one_dispatch(form, dynamic):
    streams(written(form, 37, 205, dynamic))


@pytest.mark.parametrize("target", ["cpu", "cpu:haswell"])
def test_one_module_takes_every_length(target):
    program = GuardedProgram(Compiled(written("decomposed", 5, 7, (0, 2)).text, target=target).module)
    for queries, keys in [(1, 1), (1, 300), (2, 17), (3, 95), (16, 96), (31, 97), (33, 64), (65, 193), (0, 4)]:
        p = written("decomposed", queries, keys)
        assert_results(program(*p.inputs), p.expected, 1e-5)
    q, k, v = written("decomposed", 5, 1).inputs
    assert not program(q, k[:, :, :0], v[:, :, :0])[0].any()


@pytest.mark.parametrize("queries, keys", [(1, 500), (2, 3), (7, 128), (64, 192)])
def test_static_lengths(queries, keys):
    streams(written("softmax op", queries, keys))


@pytest.mark.parametrize("depth", [5, 128, 700])
def test_heads_of_any_width(depth):
    p = Program()
    streams(p.returning(attention(p, *operands(p, 19, 50, (2,), heads=1, depth=depth, width=depth))))


def test_memory_is_linear_in_the_length():
    p = written("softmax op", 1500, 1500)
    assert streams(p).report.peak_bytes <= 2 * p.expected[0].nbytes


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("zeroed", [False, True])
@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_a_fully_masked_row_gives_what_the_original_does(hidden, zeroed, dynamic):
    p = Program()
    q, k, v = operands(p, 21, 230, (2,) * dynamic)
    array = np.where(np.random.default_rng(0).random((21, 230)) < 0.3, hidden, 0).astype(np.float32)
    array[3], array[4, :200], array[5, 30:] = hidden, hidden, hidden
    mask = p.input(array=array, dynamic=(0, 1) * dynamic)
    p.returning(
        attention(
            p,
            q,
            k,
            v,
            "decomposed",
            mask=lambda scores: p.map("arith.addf", scores, mask),
            after=lambda weights: zero_where_nan(p, weights) if zeroed else weights,
        )
    )
    assert np.isnan(p.expected[0][:, :, 3]).all() == (hidden == -np.inf and not zeroed)
    streams(p)


def test_scores_that_grow_from_chunk_to_chunk():
    p = Program()
    q, k, v = operands(p, 18, 400)
    ramp = p.input(array=np.linspace(-2000, 2000, 400).round().astype(np.float32))
    streams(p.returning(attention(p, q, k, v, mask=lambda scores: p.map("arith.addf", scores, ramp))))


@pytest.mark.parametrize("dynamic", [(), (2,)])
def test_grouped_heads_read_their_keys_in_place(dynamic):
    p = Program()
    q = p.input(2, 6, 11, 8, dynamic=dynamic)
    k, v = (p.input(2, 2, 40, 8, dynamic=dynamic) for _ in range(2))
    k, v = (p.collapse(p.broadcast(x, (2, 2, 3, 40, 8), [2]), [0], [1, 2], [3], [4]) for x in (k, v))
    streams(p.returning(attention(p, q, k, v)))


def test_weights_that_are_also_returned_are_not_streamed():
    p, kept = Program(), []
    result = attention(p, *operands(p, 9, 40), after=lambda weights: kept.append(weights) or weights)
    p.returning(result, *kept)
    Compiled(p.text).check(p.inputs, p.expected, tolerance=1e-5)


def test_weights_that_are_not_linear_in_the_exponential_are_not_streamed():
    p = Program()
    p.returning(attention(p, *operands(p, 9, 40), after=lambda weights: p.map("math.tanh", weights)))
    assert "not-a-softmax" in Compiled(p.text).check(p.inputs, p.expected, tolerance=1e-5).refused


def test_irees_own_op():
    p = Program()
    q, k, v = operands(p, 16, 32, depth=16, width=16)
    mask = p.input(array=(np.random.default_rng(0).random((16, 32)) < 0.7) & (np.arange(16) != 2)[:, None])
    maps = ["b, h, q, d", "b, h, k, d", "b, h, k, e", "", "q, k", "b, h, q, e"]
    out, scale = p.empty(q.shape, np.float32), p.scalar(0.25, "f32")
    spelled = ", ".join(f"affine_map<(b, h, q, e, d, k) -> ({each})>" for each in maps)
    name = p.emit(
        f"iree_linalg_ext.attention <{{indexing_maps = [{spelled}]}}> "
        f"ins({q.name}, {k.name}, {v.name}, {scale}, {mask.name} : {q.type}, {k.type}, {v.type}, f32, {mask.type}) "
        f"outs({out.name} : {out.type}) {{\n^bb0(%s: f32):\niree_linalg_ext.yield %s : f32\n}} -> {out.type}"
    )
    p.returning(Tensor(name, out.array))
    streams(p.returning(Tensor(name, Stock(p.text).load()(*p.inputs)[0])))


@pytest.mark.parametrize("dynamic", [(), (2,)])
def test_the_mean_of_huge_values_is_finite(backend, dynamic):
    p = Program()
    q, k = (p.input(array=np.zeros((1, 2, length, 8), np.float32), dynamic=dynamic) for length in (5, 512))
    v = p.input(array=np.full((1, 2, 512, 20), 1e37, np.float32), dynamic=dynamic)
    p.returning(attention(p, q, k, v))
    backend.check(p.text, p.inputs, [np.full((1, 2, 5, 20), 1e37)], tolerance=1e-5)
