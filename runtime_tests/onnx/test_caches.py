"""A language model's keys and values, returned as the file says or kept in place, beside ONNX Runtime."""

import json

import numpy as np
import pytest
from onnx import numpy_helper

import iree_fusion_ext as fusion
from examples.generate import Sequence
from runtime_tests.workarounds.attempts import without
from tests.guarded import GuardedProgram
from tests.onnx_models import assert_as_onnx_runtime, compiled, normal, parsed, session_of
from tests.support import assert_results

SIGNATURE = """(int64[b, s] input_ids, int64[b, t] attention_mask, float[b, 2, p, 16] key, float[b, 2, p, 16] value)
    => (float[b, s, 96] logits, float[b, 2, t, 16] keys, float[b, 2, t, 16] values)
    <int64[4] heads = {0, 0, -1, 16}, int64[5] groups = {1, 1, 3, 1, 1}, int64[4] repeated = {0, 6, -1, 16},
     int64[3] flat = {0, 0, 96}, int64[1] second = {1}, int64[1] third = {2}, int64 one = {1}, int64 zero = {0},
     int32[1] less = {1}, float hidden = {-1e9}>
{
    q = Gather(wq, input_ids)
    k = Gather(wk, input_ids)
    v = Gather(wv, input_ids)
    sizes = Shape(attention_mask)
    total = Gather(sizes, one)"""


def _heads(name):
    return f"{name}1 = Reshape({name}, heads)\n{name}2 = Transpose<perm = [0, 2, 1, 3]>({name}1)"


def _repeated(name):
    return (
        f"{name}1 = Unsqueeze({name}, third)\n{name}2 = Expand({name}1, groups)\n{name}3 = Reshape({name}2, repeated)"
    )


AS_OPTIMUM = f"""{_heads("q")} {_heads("k")} {_heads("v")}
    keys = Concat<axis = -2>(key, k2)
    values = Concat<axis = 2>(value, v2)
    {_repeated("keys")} {_repeated("values")}
    turned = Transpose<perm = [0, 1, 3, 2]>(keys3)
    scores = MatMul(q2, turned)
    held = Shape(key)
    two = Add(one, one)
    past = Gather(held, two)
    rows = Range(past, total, one)
    column = Unsqueeze(rows, second)
    columns = Range(zero, total, one)
    later = Greater(columns, column)
    masked = Where(later, hidden, scores)
    weights = Softmax<axis = -1>(masked)
    mixed = MatMul(weights, values3)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    logits = Reshape(back, flat)"""
AS_ONE_OPERATOR = """counts = ReduceSum<keepdims = 0>(attention_mask, second)
    narrow = Cast<to = 6>(counts)
    last = Sub(narrow, less)
    length = Cast<to = 6>(total)
    logits, keys, values = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2>
        (q, k, v, key, value, last, length)"""
LAYERS = pytest.mark.parametrize("layer", [AS_OPTIMUM, AS_ONE_OPERATOR], ids=["optimum", "one-operator"])
PIECES = [[3, 1, 4, 1, 5], [9], [2], list(range(40)) * 3, [6], [5, 3]]


def model_with(layer):
    model = parsed(f"{SIGNATURE}\n{layer} }}")
    tables = {"wq": normal(40, 96, scale=0.5), "wk": normal(40, 32), "wv": normal(41, 32)[1:]}
    model.graph.initializer.extend(numpy_helper.from_array(each, name) for name, each in tables.items())
    return model


def steps_of(model):
    """The feed of each piece, and its results."""
    session, cache = session_of(model), [np.zeros((1, 2, 0, 16), np.float32)] * 2
    for tokens in PIECES:
        mask = np.ones((1, cache[0].shape[2] + len(tokens)), np.int64)
        feed = {"input_ids": np.int64([tokens]), "attention_mask": mask, "key": cache[0], "value": cache[1]}
        logits, *cache = session.run(None, feed)
        yield feed, (logits, *cache)


@LAYERS
def test_a_cache_is_returned(layer, tmp_path):
    model = model_with(layer)
    assert_as_onnx_runtime(model, [feed for feed, _ in steps_of(model)], tmp_path)


@LAYERS
def test_a_cache_stays_in_place(layer, backend, tmp_path):
    model = model_with(layer)
    module = compiled(model, tmp_path, target=backend.target, cache_in_place=True)
    sequence = Sequence(GuardedProgram(module, backend.devices[0]), sum(map(len, PIECES)))
    for tokens, (_, (logits, *cache)) in zip(PIECES, steps_of(model), strict=True):
        held = [sequence.extend(tokens), *(each.to_host()[:, :, : sequence.length] for each in sequence.cache.values())]
        assert_results(held, [logits[0, -1], *cache], 1e-5)


@LAYERS
def test_a_cache_in_f16_holds_the_rounded_rows(layer, backend, tmp_path):
    model = model_with(layer)
    module = compiled(model, tmp_path, target=backend.target, cache_in_place="f16")
    sequence = Sequence(GuardedProgram(module, backend.devices[0]), sum(map(len, PIECES)))
    for tokens, (_, (logits, *cache)) in zip(PIECES, steps_of(model), strict=True):
        assert_results([sequence.extend(tokens)], [logits[0, -1]], 2e-3)
        held = [buffer.to_host()[:, :, : sequence.length] for buffer in sequence.cache.values()]
        assert_results(held, [rows.astype(np.float16) for rows in cache])


@LAYERS
def test_a_step_does_not_copy_the_cache(layer, tmp_path):
    def copies():
        path = tmp_path / "statistics.json"
        flags = ["--iree-scheduling-dump-statistics-format=json", f"--iree-scheduling-dump-statistics-file={path}"]
        compiled(model_with(layer), tmp_path, cache_in_place=True, extra_args=flags)
        return json.loads(path.read_bytes())["stream-aggregate"]["execution"]["copy-count"]

    with without("update_inputs_where_they_lie"):
        by_iree = copies()
    assert copies() == by_iree - 4  # Each of the two caches would go out and come back.


def test_a_callers_own_arrays_are_appended_to_and_never_overrun(tmp_path):
    model = model_with(AS_OPTIMUM)
    program = GuardedProgram(compiled(model, tmp_path, cache_in_place=True))
    feed, (_, keys, _) = next(steps_of(model))
    feed |= {name: np.full((1, 2, 7, 16), np.nan, np.float32) for name in ("key", "value")}
    assert np.isfinite(program(feed, past_sequence_length=np.int64(0))["logits"]).all()
    assert (feed["key"][:, :, :5] == keys).all()
    assert np.isnan(feed["key"][:, :, 5:]).all()
    for past in (3, -1, 2**40):
        with pytest.raises(fusion.FusionError, match="cache"):
            program(feed, attention_mask=np.ones((1, 8), np.int64), past_sequence_length=np.int64(past))


def test_a_model_without_a_cache_is_refused(tmp_path):
    with pytest.raises(fusion.FusionError, match="the model has none"):
        compiled(parsed("(float[n] x) => (float[n] y) { y = Neg(x) }"), tmp_path, cache_in_place=True)


def test_caches_that_share_memory_are_refused(tmp_path):
    model = model_with(AS_OPTIMUM)
    program = fusion.load(compiled(model, tmp_path, cache_in_place=True))
    feed, (_, keys, values) = next(steps_of(model))
    feed |= {"past_sequence_length": np.int64(0)}
    memory = np.zeros((1, 2, 14, 16), np.float32)
    for key, value in [[program.to_device(memory)] * 2, [memory] * 2, [memory[:, :, :7], memory[:, :, 6:13]]]:
        with pytest.raises(fusion.FusionError, match="'key' and 'value' share memory"):
            program(feed, key=key, value=value)
    program(feed, key=memory[:, :, :7], value=memory[:, :, 7:])
    assert_results([memory[:, :, :5], memory[:, :, 7:12]], [keys, values])
