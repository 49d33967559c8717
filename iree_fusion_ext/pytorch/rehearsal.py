"""One run of a graph in PyTorch, which shows what it changes in place and what it should give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.pytorch.graph import Graph
from iree_fusion_ext.pytorch.weights import have_equal_bits

# These catch an operator that is mistranslated, and leave room for roundings and for ties that go another way.
_FAR, _FAR_IN_HALVES = 0.01, 0.1
_MAX_SHARE_OF_FAR_ELEMENTS = 0.02


class Rehearsal:
    def __init__(self, graph: Graph, arguments: Sequence[Any]) -> None:
        # In inference mode, tensors do not count their changes.
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
            copies = [value.detach().clone() if torch.is_tensor(value) else value for value in arguments]
            versions, state = {number: copies[number]._version for number in graph.tensors}, torch.get_rng_state()
            results = graph.module(*copies)
            self._is_random = not torch.equal(state, torch.get_rng_state())
        # A batch norm updates its statistics without counting that.
        self.changed = [
            number
            for number, version in versions.items()
            if copies[number]._version != version or not have_equal_bits(copies[number], arguments[number])
        ]
        self._expected = [*(results[number] for number in graph.computed), *(copies[n] for n in self.changed)]
        traced = (node.meta.get("example_value") for node in graph.module.graph.nodes)
        has_halves = any(torch.is_tensor(value) and value.dtype in (torch.half, torch.bfloat16) for value in traced)
        self._far = _FAR_IN_HALVES if has_halves else _FAR

    def check(self, results: Sequence[torch.Tensor]) -> None:
        for number, (result, expected) in enumerate(zip(results, self._expected, strict=True)):
            if (result.dtype, result.shape) != (expected.dtype, expected.shape):
                problem = f"is {result.dtype} {list(result.shape)}, not {expected.dtype} {list(expected.shape)}"
            elif not self._is_random and (share := self._share_that_is_far(result, expected)):
                problem = f"differs in {share:.0%} of its elements"
            else:
                continue
            raise FusionError(
                f"the compiled graph does not match PyTorch, so it is not used: result {number} {problem}"
            )

    def _share_that_is_far(self, result: torch.Tensor, expected: torch.Tensor) -> float:
        """Zero if it is small."""
        if not expected.numel():
            return 0
        largest = expected.double().nan_to_num(0, 0, 0).abs().max().item() if expected.is_floating_point() else 0
        near = torch.isclose(result.double(), expected.double(), 0, self._far * largest + 1e-6, equal_nan=True)
        share = 1 - near.double().mean().item()
        return share if share > _MAX_SHARE_OF_FAR_ELEMENTS else 0
