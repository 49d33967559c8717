"""`torch.compile(model, backend="iree_fusion")`, for inference."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.pytorch import weights
from iree_fusion_ext.pytorch.build import Build
from iree_fusion_ext.pytorch.graph import Graph

_MAX_BUILDS = 64
# A weight that has changed this often is no longer compiled in.
_MAX_CHANGES = 2
_NO_GRADIENTS = (
    "the back end iree_fusion computes no gradients; call the model under torch.no_grad() or torch.inference_mode()"
)


def backend(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: object = None,
) -> Callable[..., list[Any]]:
    """`options` are keywords of `compile_str`. Inductor's modes mean nothing here."""
    return _Builds(module, examples, options or {}).call


class _Builds:
    """Dynamo uses one graph for every module of a class, whatever its weights, so a graph may have several builds."""

    def __init__(self, module: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._graph, self._options = Graph(module, examples), options
        self._builds: dict[Build, list[weakref.ref[torch.Tensor]]] = {}
        """With the weights that each was made from."""
        self._changes = Counter[int]()
        self._varying_floats: set[int] = set()
        self._lock = threading.Lock()

    def call(self, *arguments: Any) -> list[Any]:
        if self._graph.needs_gradients:
            raise FusionError(_NO_GRADIENTS)
        for build in self._builds:
            if build.takes(arguments):
                return build(arguments)
        with self._lock:
            build = self._build_for(arguments)
        return build(arguments)

    def _build_for(self, arguments: Sequence[Any]) -> Build:
        given = [arguments[number] for number in self._graph.weights]
        weights.adopt_mapped(given)
        kept = {build: sources for build, sources in self._builds.items() if all(ref() is not None for ref in sources)}
        lent = {self._graph.weights[position] for position in weights.lent(given)}
        changed: set[int] = set()
        for build, sources in list(kept.items()):
            if all(source() is weight for source, weight in zip(sources, given, strict=True)):
                if differing := {*build.differing(arguments), *(lent & build.weights.keys())}:
                    changed.update(differing)
                    del kept[build]
                elif build.fits(arguments):
                    build.watch(arguments)
                    return build
                self._varying_floats.update(build.other_floats(arguments))
        self._changes.update(changed)
        steady = (number for number in self._graph.weights if self._changes[number] < _MAX_CHANGES)
        frozen = [number for number in steady if number not in lent and weights.can_be_watched(arguments[number])]
        build = self._new_build(arguments, frozen)
        # A new table, since other threads may be reading the old one.
        self._builds = dict([(build, list(map(weakref.ref, given))), *kept.items()][:_MAX_BUILDS])
        return build

    def _new_build(self, arguments: Sequence[Any], frozen: Sequence[int]) -> Build:
        """A float that varies is passed, unless the graph cannot be exported without its value."""
        graph = self._graph
        if self._varying_floats:
            steady = [number for number in graph.floats if number not in self._varying_floats]
            with suppress(FusionError):
                return Build(graph, arguments, frozen, [*graph.numbers, *steady], self._options)
        return Build(graph, arguments, frozen, [*graph.numbers, *graph.floats], self._options)
