"""One compiled form of a graph, with its weights as constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

import iree_fusion_ext
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.frontends.exported import as_array, as_tensor
from iree_fusion_ext.frontends.guards import Guard, guards_of
from iree_fusion_ext.pytorch.graph import Graph
from iree_fusion_ext.pytorch.rehearsal import Rehearsal
from iree_fusion_ext.pytorch.weights import can_be_watched, have_equal_bits, snapshot


class _Frozen(torch.nn.Module):
    """Takes only tensors, and gives the new contents of those that the graph changes after its results."""

    def __init__(
        self, graph: Graph, constants: Mapping[int, Any], passed: Sequence[int], changed: Sequence[int]
    ) -> None:
        super().__init__()
        self.parts = graph, constants, passed, changed

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        graph, constants, passed, changed = self.parts
        given = {**constants, **dict(zip(passed, tensors, strict=True))}
        given |= {number: given[number].clone() for number in changed}
        given |= {number: given[tensor].shape[axis] for number, (tensor, axis) in graph.sizes.items()}
        results = graph.module(*(given[number] for number in range(len(given))))
        return [*(results[number] for number in graph.computed), *(given[number] for number in changed)]


class Build:
    def __init__(
        self,
        graph: Graph,
        arguments: Sequence[Any],
        frozen: Sequence[int],
        numbers: Sequence[int],
        options: Mapping[str, Any],
    ) -> None:
        """`frozen` and `numbers` are the weights and the numbers that are compiled in. The rest are passed."""
        rehearsal = Rehearsal(graph, arguments)
        self._graph, self._changed = graph, rehearsal.changed
        self.weights = {number: snapshot(arguments[number]) for number in frozen if number not in self._changed}
        self._addresses = [weight.const_data_ptr() for weight in self.weights.values()]
        self._numbers = {number: _plain(arguments[number]) for number in numbers}
        self._passed = [number for number in graph.tensors if number not in self.weights and number not in numbers]
        self._pinned: dict[tuple[int, int], int] = {}
        """Dynamic sizes that PyTorch's exporter has taken for constants."""
        self._guards: list[Guard] = []
        """What else it has assumed of them."""
        self._function = self._compiled(arguments, options) if graph.computed or self._changed else None
        rehearsal.check(self._computed(arguments))

    def _compiled(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
        # The exporter gets clones of its own, since it takes them for NumPy, which ends their sharing.
        constants = {number: snapshot(weight) for number, weight in self.weights.items()}
        for number, value in self._numbers.items():
            constants[number] = SimpleNamespace(item=partial(float, value)) if number in self._graph.floats else value
        module = _Frozen(self._graph, constants, self._passed, self._changed)
        axes = [[axis for axis, _ in self._graph.dynamic_axes(number)] for number in self._passed]
        shapes = tuple(dict.fromkeys(dynamic, torch.export.Dim.AUTO) for dynamic in axes)
        # Inputs that are one tensor in this call need not be so in the next.
        examples = tuple(arguments[number].detach().clone() for number in self._passed)
        try:
            exported = torch.export.export(module, examples, dynamic_shapes=(shapes,) if any(axes) else None)
        except Exception as error:  # Its errors have no common class.
            raise FusionError(f"PyTorch cannot export the graph: {str(error).strip()[:400]}") from error
        self._guards = guards_of(exported)
        compiled = iree_fusion_ext.compile_str(exported, **options)
        assert compiled is not None
        function = iree_fusion_ext.load(compiled, threads=torch.get_num_threads()).function()
        assert function.signature is not None
        for number, dynamic, kind in zip(self._passed, axes, function.signature.inputs, strict=True):
            self._pinned |= {
                (number, axis): size for axis, size in enumerate(kind.shape or ()) if axis in dynamic and size
            }
        return function

    def takes(self, arguments: Sequence[Any]) -> bool:
        """Whether the weights are untouched, and the rest is as it was compiled for."""
        return self.fits(arguments) and [arguments[n].const_data_ptr() for n in self.weights] == self._addresses

    def fits(self, arguments: Sequence[Any]) -> bool:
        return (
            all(_is_same(arguments[number], value) for number, value in self._numbers.items())
            and all(arguments[number].shape[axis] == size for (number, axis), size in self._pinned.items())
            and all(guard.value([arguments[number] for number in self._passed]) for guard in self._guards)
        )

    def other_floats(self, arguments: Sequence[Any]) -> list[int]:
        """Those that are compiled in, and now have another value."""
        return [n for n in self._graph.floats if n in self._numbers and not _is_same(arguments[n], self._numbers[n])]

    def differing(self, arguments: Sequence[Any]) -> list[int]:
        """The weights that now have other contents, or can no longer be watched."""
        moved = (
            n
            for n, address in zip(self.weights, self._addresses, strict=True)
            if arguments[n].const_data_ptr() != address
        )
        return [
            n for n in moved if not (can_be_watched(arguments[n]) and have_equal_bits(arguments[n], self.weights[n]))
        ]

    def watch(self, arguments: Sequence[Any]) -> None:
        """Takes weights that are equal to its own."""
        self.weights = {number: snapshot(arguments[number]) for number in self.weights}
        self._addresses = [weight.const_data_ptr() for weight in self.weights.values()]

    def _computed(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        if self._function is None:
            return []
        return list(map(as_tensor, self._function(*[as_array(arguments[number]) for number in self._passed])))

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        for number in self._changed:
            if any(_overlap(arguments[number], arguments[other]) for other in self._graph.tensors if other != number):
                raise FusionError("the graph changes an input in place that shares memory with another; clone one")
        results, count = self._computed(arguments), len(self._graph.computed)
        for number, contents in zip(self._changed, results[count:], strict=True):
            arguments[number].copy_(contents)
        return self._graph.completed(results[:count], arguments)


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, torch.Tensor) else number


def _is_same(number: Any, value: Any) -> bool:
    """`==` would take -0.0 for 0.0, and no NaN for another."""
    return repr(_plain(number)) == repr(value)


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage() is b.untyped_storage() and np.shares_memory(as_array(a), as_array(b))
