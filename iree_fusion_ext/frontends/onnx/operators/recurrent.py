"""LSTM, GRU and RNN layers. The inputs of all steps are projected ahead of the loop, and a step has one product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from iree_fusion_ext.frontends.onnx.operands import added, chosen, weights
from iree_fusion_ext.frontends.onnx.operators.activations import activated, clipped, parameters_of
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, Results, computes, this_node
from iree_fusion_ext.frontends.tensors import control, sizes, views
from iree_fusion_ext.frontends.tensors.control import Step
from iree_fusion_ext.frontends.tensors.dtypes import INT64
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.reductions import matmul
from iree_fusion_ext.frontends.tensors.tensor import Constant, Tensor, full
from iree_fusion_ext.ir.expr import Expr

Activation: TypeAlias = Callable[[Tensor], Tensor]
_USUAL_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_REVERSES = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step takes the projected input and the states, and gives the new states."""

    weights: Tensor
    """`[size, gates * size]`, for the state."""
    bias: Tensor | None
    """For the state, where it cannot join that of the input."""
    peepholes: Sequence[Tensor]
    activations: Sequence[Activation]

    def gates(self, x: Tensor, count: int) -> list[Tensor]:
        return views.split(x, 1, [self.weights.shape[0]] * count)

    def plain(self, projected: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self.activations[0](matmul(hidden, self.weights) + projected)]

    def lstm(self, projected: Tensor, hidden: Tensor, memory: Tensor, *, coupled: int) -> list[Tensor]:
        squash, write, read = self.activations

        def gate(x: Tensor, number: int, memory: Tensor) -> Tensor:
            return squash(x + memory * self.peepholes[number] if self.peepholes else x)

        entry, exit_, forget, new = self.gates(matmul(hidden, self.weights) + projected, 4)
        entry = gate(entry, 0, memory)
        memory = ((1 - entry if coupled else gate(forget, 2, memory)) * memory + entry * write(new)).settled()
        return [gate(exit_, 1, memory) * read(memory), memory]

    def gru(self, projected: Tensor, hidden: Tensor, *, resets_last: int) -> list[Tensor]:
        (squash, write), size, given = self.activations, self.weights.shape[0], self.gates(projected, 3)
        first, last = (self.weights, None) if resets_last else views.split(self.weights, 1, [2 * size, size])
        own = self.gates(added(matmul(hidden, first), self.bias), 2 + bool(resets_last))
        update, reset = (squash(a + b) for a, b in zip(given[:2], own, strict=False))
        recalled = matmul(reset * hidden, last) if last else reset * own[2]
        return [(1 - update) * write(given[2] + recalled) + update * hidden]


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each takes the next alpha and beta, if it has a use for them."""
    remaining = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        parameters = [next(given, None) for given in remaining[: len(parameters_of(name))]]
        return partial(activated, name=name, parameters=[number for number in parameters if number is not None])

    return list(map(bound, names))


def _limited(activation: Activation, limit: float) -> Activation:
    return lambda x: activation(clipped(x, -limit, limit))


@computes("LSTM", "GRU", "RNN")
def recurrent(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    first_hidden: Tensor | None = None,
    first_memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> Results:
    kind, reverses = this_node().op_type.removeprefix("DynamicQuantize"), chosen(_REVERSES, direction, "direction")
    size, usual = sizes.require_equal(r.shape[2], hidden_size or r.shape[2]), _USUAL_ACTIVATIONS[kind]
    functions = _activations(activations or usual * len(reverses), activation_alpha, activation_beta)
    firsts = [first_hidden, first_memory][: 1 + (kind == "LSTM")]
    x, firsts = views.move_axis(x, layout, 0), [first and views.move_axis(first, layout, 0) for first in firsts]
    steps, batch, _ = x.shape
    for size_given in (*(first.shape[1] for first in firsts if first), *(lengths.shape if lengths else ())):
        batch = sizes.require_equal(batch, size_given)
    ends = lengths and views.unsqueeze(lengths.cast(INT64), [1])

    def layer(number: int) -> list[Tensor]:
        def own(table: Tensor) -> Tensor:
            return views.row(table, 0, number)

        bias = late = None
        if biases is not None:
            bias, late = views.split(own(biases), 0, [r.shape[1]] * 2)
            bias, late = (bias, late) if linear_before_reset else (bias + late, None)
        projected = added(matmul(x, views.transpose(own(w), [1, 0])), bias).stored()
        squashes = functions[number * len(usual) :][: len(usual)]
        squashes = squashes if clip is None else [*(_limited(squash, clip) for squash in squashes[:2]), *squashes[2:]]
        holes = views.split(own(peepholes), 0, [size] * 3) if peepholes else []
        cell = _Cell(views.transpose(own(r), [1, 0]), late, holes, squashes)
        advance: Callable[..., list[Tensor]] = {
            "LSTM": partial(cell.lstm, coupled=input_forget),
            "GRU": partial(cell.gru, resets_last=linear_before_reset),
            "RNN": partial(cell.plain),
        }[kind]

        def step(count: Expr, old: Sequence[Tensor]) -> Step:
            time = steps - 1 - count if reverses[number] else count
            new = [state.settled() for state in advance(views.row(projected, 0, time), *old)]
            if ends is None:
                return Step(new, new[:1])
            return Step(list(map((ends > time).where, new, old)), [(ends > time).where(new[0], 0)])

        inits = [own(first) if first else full([batch, size], 0, x.dtype) for first in firsts]
        states, stacks = control.repeat(steps, inits, step, backward=[0] * reverses[number])
        # A sequence of no steps gives zeros, as in ONNX Runtime.
        return [*stacks, *((ends > 0).where(state, 0) if ends else state for state in states)]

    stacks, *lasts = zip(*map(layer, range(len(reverses))), strict=True)
    stacked = views.transpose(views.stack(stacks, 1), [2, 0, 1, 3] if layout else range(4))
    return stacked, *(views.stack(states, layout) for states in lasts)


@computes("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(x: Tensor, w: Tensor, r: Tensor, *inputs: Tensor, **attributes: Any) -> Results:
    """It runs in f32, on weights that are widened ahead of time."""
    expect(len(inputs) == 9, "its scales are missing")

    def widened(integers: Tensor, *tables: Tensor) -> Tensor:
        array = weights(integers, "weights").astype(np.float32)
        scale, zero = (weights(table, "scales").reshape(len(array), 1, -1) for table in tables)
        return Constant(((array - zero) * scale).transpose(0, 2, 1))

    return recurrent(x, widened(w, *inputs[5:7]), widened(r, *inputs[7:]), *inputs[:5], **attributes)
