"""Recurrent layers, Loop and Scan, beside ONNX Runtime."""

import numpy as np
import onnx
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import assert_as_onnx_runtime, compiled, given, integers, normal, one_node, parsed

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(kind, *rest, size=20, **attributes):
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[kind] * size
    weights = normal(ways, width, 6, scale=0.4), normal(ways, width, size, scale=size**-0.5), normal(ways, 2 * width)
    x = given(normal(7, 3, 6), "steps", "batch")
    return one_node(kind, x, *weights, *rest, outputs=2 + (kind == "LSTM"), hidden_size=size, **attributes)


def state(ways=1, shift=0):
    return given(normal(ways, 3, 20) + shift, None, "batch")


LENGTHS = given(np.int32([7, 2, 5]), "batch")
LAYERS = {
    "lstm": lambda: layer("LSTM"),
    "gru": lambda: layer("GRU", linear_before_reset=1),
    "gru_that_resets_first": lambda: layer("GRU", direction="reverse"),
    "rnn": lambda: layer("RNN", activations=["Relu"]),
    "lstm_both_ways": lambda: layer("LSTM", direction="bidirectional"),
}
SPECIAL = {
    "lstm_of_several_lengths": lambda: layer("LSTM", LENGTHS, state(2), state(2, 1), direction="bidirectional"),
    "lstm_with_peepholes": lambda: layer("LSTM", None, state(), state(1, 1), normal(1, 60), clip=0.8, input_forget=1),
    "gru_with_other_activations": lambda: layer(
        "GRU",
        LENGTHS,
        state(),
        activations=["HardSigmoid", "LeakyRelu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_any_size(name, tmp_path):
    model, _ = LAYERS[name]()
    assert_as_onnx_runtime(model, [{"x0": normal(*sizes, 6)} for sizes in [(7, 3), (1, 1), (40, 14)]], tmp_path)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_weights_that_do_not_fit_the_cache(kind, tmp_path):
    """Odd steps read them backwards, and their last panel overlaps the one before."""
    model, _ = layer(kind, size=203)
    assert_as_onnx_runtime(model, [{"x0": normal(*sizes, 6)} for sizes in [(1, 1), (2, 3), (7, 14)]], tmp_path)


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_all_steps_are_one_dispatch(name, tmp_path):
    text = compiled(LAYERS[name]()[0], tmp_path, extra_args=["--compile-to=preprocessing"]).decode()
    host = text[text.index("util.func") :]
    assert (host.count("flow.dispatch @loop_matmul"), host.count("scf.for")) == (1, 0)


def test_a_length_that_went_through_floats_is_checked_ahead_of_the_loop(tmp_path):
    model = parsed(
        """(float[n,1,3] x) => (float[m,1,1,4] y) <float[1] two = {2}, int64[1] zero = {0}> {
        size = Shape<end = 1>(x) real = Cast<to = 1>(size) half = Div(real, two) up = Ceil(half)
        length = Cast<to = 7>(up) rest = Shape<start = 1>(x) shape = Concat<axis = 0>(length, rest)
        first = ReduceMean<axes = [0]>(x) steps = Expand(first, shape) y = RNN<hidden_size = 4>(steps, w, r) }"""
    )
    for name, depth in (("w", 3), ("r", 4)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(1, 4, depth), name))
    module = assert_as_onnx_runtime(model, [{"x": normal(length, 1, 3)} for length in (1, 2, 9)], tmp_path)
    assert any(name.startswith("loop_") for name in fusion.load(module).kernel_locations)


@pytest.mark.parametrize("name", SPECIAL)
def test_special_layers(name, tmp_path):
    model, feed = SPECIAL[name]()
    assert_as_onnx_runtime(model, [feed], tmp_path)


def test_a_layer_on_each_device(backend, tmp_path):
    model, feed = layer("GRU", linear_before_reset=1)
    assert_as_onnx_runtime(model, [feed], tmp_path, backend)


def test_a_quantized_lstm_runs_in_floats(tmp_path):
    weights = [integers(-63, 64, 1, depth, 80, dtype=np.int8) for depth in (6, 20)]
    tables = [np.full(1, 0.004, np.float32), np.zeros(1, np.int8)] * 2
    x = given(normal(7, 3, 6))
    model, feed = one_node("com.microsoft.DynamicQuantizeLSTM", x, *weights, *[None] * 5, *tables, hidden_size=20)
    # ONNX Runtime also rounds the inputs and the states to bytes.
    assert_as_onnx_runtime(model, [feed], tmp_path, tolerance=0.02)


def test_a_loop_stacks_its_steps(tmp_path):
    model = parsed("""(float[n, 5] x, float[5, 5] w, int64 count, bool go) => (float[n, 5] y, float[steps, n, 5] all) {
        y, all = Loop(count, go, x)
        <body: graph = step (int64 i, bool c, float[n, 5] h) => (bool d, float[n, 5] g, float[n, 5] o) {
            d = Identity(c)
            m = MatMul(h, w)
            g = Tanh(m)
            f = Cast<to = 1>(i)
            o = Add(h, f)
        }>
    }""")
    feed = {"x": normal(3, 5), "w": normal(5, 5), "go": np.array(True)}
    assert_as_onnx_runtime(model, [feed | {"count": np.array(count)} for count in (1, 6)], tmp_path)


def test_a_loop_stops_by_its_condition(tmp_path):
    model = parsed("""(float[5] x, int64 count) => (float[5] y, float[n, 5] all) <bool go = {1}, float limit = {1000}> {
        y, all = Loop(count, go, x)
        <body: graph = step (int64 i, bool c, float[5] h) => (bool d, float[5] g, float[5] o) {
            f = Cast<to = 1>(i)
            o = Add(h, f)
            g = Add(h, h)
            most = ReduceMax<keepdims = 0>(g)
            d = Less(most, limit)
        }>
    }""")
    assert_as_onnx_runtime(model, [{"x": np.abs(normal(5)), "count": np.array(count)} for count in (3, 99)], tmp_path)


def test_a_scan_along_other_axes_and_backwards(tmp_path):
    model = parsed("""(float[n] s, float[n, t] x) => (float[n] last, float[n, t] sums) {
        last, sums = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], body: graph = step (float[n] held, float[n] row) => (float[n] total, float[n] out) {
            total = Add(held, row)
            out = Neg(total)
        }>
    }""")
    assert_as_onnx_runtime(model, [{"s": normal(3), "x": normal(3, 7)}], tmp_path)


def test_a_stack_grows_for_as_long_as_the_data_says(backend, tmp_path):
    model = parsed("""(float[n] x, float limit) => (float[n] y, float[k, n] all) <bool yes = {1}> {
        y, all = Loop(, yes, x)
        <body = step (int64 i, bool on, float[n] held) => (bool more, float[n] next, float[n] row) {
            next = Add(held, x)
            row = Neg(next)
            most = ReduceMax<keepdims = 0>(next)
            more = Less(most, limit)
        }>
    }""")
    feeds = [
        {"x": np.float32([1, -2, 0.5])[:size], "limit": np.array(limit, np.float32)}
        for size, limit in [(3, 100), (1, 0)]
    ]
    assert_as_onnx_runtime(model, feeds, tmp_path, backend)


def test_a_sequence_that_a_loop_fills_is_joined(tmp_path):
    model = parsed("""(float[n, 6] x) => (float[3, n, 2] y) <int64 three = {3}, int64 two = {2}, bool yes = {1}> {
        parts = SplitToSequence<axis = 1>(x, two)
        none = SequenceEmpty()
        all = Loop(three, yes, none)
        <body = step (int64 i, bool on, seq(float[n, 2]) held) => (bool more, seq(float[n, 2]) next) {
            part = SequenceAt(parts, i)
            less = Neg(part)
            next = SequenceInsert(held, less)
            more = Identity(on)
        }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    }""")
    assert_as_onnx_runtime(model, [{"x": normal(5, 6)}], tmp_path)
