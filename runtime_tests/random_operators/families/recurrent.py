"""These operators are recurrent layers."""

import numpy as np

from runtime_tests.random_operators.draw import drawing

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}


def _activations(draw, count):
    if draw.chance(0.7):
        return
    if draw.chance():
        draw.set(activations=[draw.pick("Tanh", "Sigmoid", "Relu", "Softsign") for _ in range(count)])
        return
    # Each of these takes both numbers, so there is no doubt about which number goes with which.
    draw.set(activations=[draw.pick("HardSigmoid", "ScaledTanh", "Affine") for _ in range(count)])
    draw.set(**{f"activation_{name}": [draw.real(0.2, 0.7) for _ in range(count)] for name in ("alpha", "beta")})


@drawing("RNN GRU LSTM")
def layer(draw):
    dtype, (steps, batch, inputs, hidden) = draw.dtype(), draw.sizes(4)
    ways = 1 + (draw.option("direction", draw.pick("forward", "reverse", "bidirectional")) == "bidirectional")
    rows, states = _GATES[draw.op] * hidden, 1 + (draw.op == "LSTM")
    draw.set(hidden_size=hidden)
    draw.flags("linear_before_reset input_forget")
    if draw.chance(0.3):
        draw.set(clip=draw.real(0.3, 2))
    _activations(draw, ways * _ACTIVATIONS[draw.op])
    is_batch_first = draw.flag("layout")
    state = [batch, ways, hidden] if is_batch_first else [ways, batch, hidden]
    draw.outputs = draw.random.sample([True] + [draw.chance() for _ in range(states)], states + 1)
    return [
        draw.data(draw.small([batch, steps, inputs] if is_batch_first else [steps, batch, inputs], dtype), [2]),
        draw.weight(draw.small([ways, rows, inputs], dtype, 0.4)),
        draw.weight(draw.small([ways, rows, hidden], dtype, 0.4)),
        draw.optional(draw.weight, draw.small([ways, 2 * rows], dtype, 0.4)),
        draw.optional(draw.data, draw.between([batch], np.int32, 1, steps)),
        *(draw.optional(draw.data, draw.small(state, dtype), [is_batch_first, 2]) for _ in range(states)),
        draw.optional(draw.weight, draw.small([ways, 3 * hidden], dtype, 0.4)) if draw.op == "LSTM" else None,
    ]
