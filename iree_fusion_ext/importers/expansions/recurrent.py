"""LSTM, GRU and RNN layers. The inputs of all steps are projected ahead of the loop, and a step has one product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx_ir import DataType

from iree_fusion_ext.importers.expanding import Results, expands
from iree_fusion_ext.importers.expansions.activations import activated, parameter_count
from iree_fusion_ext.importers.expansions.loops import counted, repeat, row_of, with_row
from iree_fusion_ext.importers.ops import MICROSOFT, Ops, Value, array_of, expect, static_size, weights_of

Activation: TypeAlias = Callable[[Ops, Value], Value]
_USUAL_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step takes the projected input and the states, and gives the new states."""

    size: int
    weights: Value
    """`[size, gates * size]`, for the state."""
    bias: Value | None
    """For the state, where it cannot join that of the input."""
    peepholes: Sequence[Value]
    activations: Sequence[Activation]

    def gates(self, op: Ops, x: Value) -> list[Value]:
        return op.split(x, 1, [self.size] * (x.shape[1] // self.size))

    def plain(self, op: Ops, projected: Value, hidden: Value) -> list[Value]:
        return [self.activations[0](op, op.Add(op.MatMul(hidden, self.weights), projected))]

    def lstm(self, op: Ops, projected: Value, hidden: Value, memory: Value, *, coupled: int) -> list[Value]:
        squash, write, read = self.activations

        def gate(x: Value, number: int, memory: Value) -> Value:
            return squash(op, op.Add(x, op.Mul(memory, self.peepholes[number])) if self.peepholes else x)

        entry, exit_, forget, new = self.gates(op, op.Add(op.MatMul(hidden, self.weights), projected))
        entry = gate(entry, 0, memory)
        kept = op.Sub(1.0, entry) if coupled else gate(forget, 2, memory)
        memory = op.Add(op.Mul(kept, memory), op.Mul(entry, write(op, new)))
        return [op.Mul(gate(exit_, 1, memory), read(op, memory)), memory]

    def gru(self, op: Ops, projected: Value, hidden: Value, *, resets_last: int) -> list[Value]:
        squash, write = self.activations
        given = self.gates(op, projected)
        first = self.weights if resets_last else op.slice(self.weights, 1, 0, 2 * self.size)
        own = self.gates(op, op.added(op.MatMul(hidden, first), self.bias))
        update, reset = (squash(op, op.Add(a, b)) for a, b in zip(given[:2], own, strict=False))
        if resets_last:
            recalled = op.Mul(reset, own[2])
        else:
            recalled = op.MatMul(op.Mul(reset, hidden), op.slice(self.weights, 1, 2 * self.size))
        new = write(op, op.Add(given[2], recalled))
        return [op.Add(op.Mul(op.Sub(1.0, update), new), op.Mul(update, hidden))]


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each takes the next alpha and beta, if it has a use for them."""
    remaining = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        parameters = [each for given in remaining[: parameter_count(name)] if (each := next(given, None)) is not None]
        return lambda op, x: activated(op, x, name, parameters)

    return list(map(bound, names))


def _clipped(activation: Activation, limit: float) -> Activation:
    return lambda op, x: activation(op, op.Clip(x, -limit, limit))


def _of_direction(op: Ops, x: Value, number: int) -> Value:
    return op.reshape(op.slice(x, 0, number, number + 1), op.sizes(x)[1:])


def _sum(op: Ops, a: Value, b: Value) -> Value:
    first, second = array_of(a), array_of(b)
    return op.Add(a, b) if first is None or second is None else op.constant(first + second)


@expands("LSTM", "GRU", "RNN")
def recurrent(
    op: Ops,
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    first_hidden: Value | None = None,
    first_memory: Value | None = None,
    peepholes: Value | None = None,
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
    kind, size = op.node.op_type.removeprefix("DynamicQuantize"), static_size(r, 2, "hidden size")
    reverses = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    usual = _USUAL_ACTIVATIONS[kind]
    functions = _activations(activations or usual * len(reverses), activation_alpha, activation_beta)
    firsts = [first_hidden, first_memory][: 1 + (kind == "LSTM")]
    if layout:
        x, *firsts = (each and op.transpose(each, 1, 0, 2) for each in (x, *firsts))
    steps, batch, _ = op.sizes(x)

    def layer(number: int) -> Sequence[Value]:
        bias = late = None
        if biases is not None:
            bias, late = op.split(_of_direction(op, biases, number), 0, [r.shape[1]] * 2)
            bias, late = (bias, late) if linear_before_reset else (_sum(op, bias, late), None)
        projected = op.added(op.MatMul(x, op.transpose(_of_direction(op, w, number), 1, 0)), bias)
        own = functions[number * len(usual) :][: len(usual)]
        own = own if clip is None else [*(_clipped(each, clip) for each in own[:2]), *own[2:]]
        holes = [] if peepholes is None else op.split(_of_direction(op, peepholes, number), 0, [size] * 3)
        cell = _Cell(size, op.transpose(_of_direction(op, r, number), 1, 0), late, holes, own)

        def step(op: Ops, count: Value, carried: Sequence[Value]) -> list[Value]:
            *old, stack = carried
            time = counted(op, count, steps, reverses[number])
            row = row_of(op, projected, time)
            if kind == "LSTM":
                new = cell.lstm(op, row, *old, coupled=input_forget)
            else:
                new = (
                    cell.gru(op, row, *old, resets_last=linear_before_reset)
                    if kind == "GRU"
                    else cell.plain(op, row, *old)
                )
            if lengths is None:
                return [*new, with_row(op, stack, time, new[0])]
            is_inside = op.Less(time, op.Unsqueeze(op.cast(lengths, DataType.INT64), [1]))
            kept = (op.Where(is_inside, *pair) for pair in zip(new, old, strict=True))
            return [*kept, with_row(op, stack, time, op.Where(is_inside, new[0], 0.0))]

        # The sum gives a state the very size of the batch, which is then known to stay.
        states = [
            op.added(op.full([batch, size], 0, x.dtype), each and _of_direction(op, each, number)) for each in firsts
        ]
        return repeat(op, op.scalar(steps), [*states, op.full([steps, batch, size], 0, x.dtype)], step)

    def joined(parts: Sequence[Value], axis: int) -> Value:
        return op.Concat(*(op.Unsqueeze(each, [axis]) for each in parts), axis=axis)

    *lasts, stacks = zip(*map(layer, range(len(reverses))), strict=True)
    stacked = op.Transpose(joined(stacks, 1), perm=[2, 0, 1, 3]) if layout else joined(stacks, 1)
    return stacked, *(joined(each, layout) for each in lasts)


@expands("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(op: Ops, x: Value, w: Value, r: Value, *inputs: Value, **attributes: Any) -> Results:
    """It runs in f32, on weights that are widened ahead of time."""
    expect(len(inputs) == 9, "its scales are missing")

    def widened(integers: Value, *tables: Value) -> Value:
        scale, zero = (weights_of(each, "scales").reshape(integers.shape[0], 1, -1) for each in tables)
        return op.constant(((weights_of(integers, "weights").astype(np.float32) - zero) * scale).transpose(0, 2, 1))

    return recurrent(op, x, widened(w, *inputs[5:7]), widened(r, *inputs[7:]), *inputs[:5], **attributes)
