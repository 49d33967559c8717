"""A function of a loaded module. What its declaration says is read once, since that takes longer than a small call."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from time import perf_counter
from typing import Any

import iree.runtime as rt
import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import exports
from iree_fusion_ext.runtime.arguments import Input, Output, Repeat, inputs_of, outputs_of, variants_of
from iree_fusion_ext.runtime.brief_calls import Pace, size_class
from iree_fusion_ext.runtime.caches import check_caches_are_apart
from iree_fusion_ext.runtime.devices import RUNTIME_ERRORS, status_of
from iree_fusion_ext.runtime.loaded import Loaded
from iree_fusion_ext.runtime.names import NAMES, Names, Results, in_order
from iree_fusion_ext.runtime.resident import Resident, as_array, is_on_a_gpu
from iree_fusion_ext.runtime.sharing import SHARING, Sharing
from iree_fusion_ext.runtime.signature import Signature

# Testing for an abstract class is slow, so the usual case comes first.
_FEEDS = (dict, Mapping)


class Function:
    def __init__(self, loaded: Loaded, function: rt.VmFunction) -> None:
        self.loaded, self._function = loaded, function
        self.name: str = function.name
        entries = exports.reflection(function)
        declaration, limits = entries.get("iree.abi.declaration"), entries.get("iree_fusion.input_limits", "{}")
        self._sharing = Sharing.from_json(entries.get(SHARING, "{}"))
        self._takes_fences = entries.get("iree.abi.model") == "coarse-fences"
        self.is_rounded = exports.ROUNDS in entries
        self._paces = defaultdict[int, Pace](Pace)
        self._declare(
            Signature.parse(declaration) if declaration else None,
            Names.from_json(entries.get(NAMES, "{}")),
            {int(number): limit for number, limit in json.loads(limits).items()},
        )

    def _declare(self, signature: Signature | None, names: Names, input_limits: dict[int, int]) -> None:
        self.signature, self.names, self.input_limits = signature, names, input_limits
        self.input_names = [given.name for given in names.inputs]
        self.output_names = [output.name for output in names.outputs]
        self._inputs = inputs_of(self.name, signature.inputs, names, self._sharing) if signature else None
        self._outputs = outputs_of(signature.outputs, self._sharing) if signature else None
        self._repeat: Repeat | None = None
        self._caches = [number for number, named in enumerate(names.inputs) if named.is_cache]

    def declare_like(self, other: Function) -> None:
        """Takes the signature of another build of the same function, as stock IREE may leave it out."""
        self._declare(other.signature, other.names, other.input_limits)

    def __call__(self, /, *arguments: Any, **by_name: Any) -> Results[np.ndarray]:
        """Takes the inputs by position, by name, or as one dict."""
        results = self._results(arguments, by_name)
        outputs = self._outputs or outputs_of([None] * len(results), self._sharing)
        return Results([output.on_the_host(results, self.loaded) for output in outputs], self.output_names)

    def on_device(self, /, *arguments: Any, **by_name: Any) -> Results[Any]:
        """Takes arrays or residents, and leaves the results on the device."""
        results = self._results(arguments, by_name)
        return Results([Output(n).on_the_device(results, self.loaded) for n in range(len(results))], self.output_names)

    def bind(self, arguments: Sequence[Any]) -> rt.VmVariantList:
        """Copies of the arguments, for many calls of `seconds`."""
        return variants_of(self._placed(arguments, lends=False))

    def seconds(self, bound: rt.VmVariantList) -> float:
        """The time of one call, without transfers. It always takes the device's own threads, as stock IREE does."""
        start = perf_counter()
        self._invoke(bound)
        return perf_counter() - start

    def _results(self, arguments: Sequence[Any], by_name: Mapping[str, Any]) -> rt.VmVariantList:
        if len(arguments) == 1 and isinstance(feed := arguments[0], _FEEDS):
            arguments, by_name = (), {**feed, **by_name} if by_name else feed
        given = in_order(self.input_names, arguments, by_name)
        if (repeat := self._repeat) is not None and (results := repeat.results(given, self._paced)) is not None:
            return results
        placed = self._placed(given, lends=True)
        pace = self._pace_for(placed)
        if self._caches:
            check_caches_are_apart(self.names.inputs, given)
        results = self._paced(variants_of(placed), pace)
        if not self._caches and self.loaded.is_host and Repeat.can_follow(given, placed):
            self._repeat = Repeat(given, placed, pace, are_only_read=len(self._sharing.read_only) == len(placed))
        for number in self._caches:
            argument, resident = given[number], placed[number]
            if resident is not argument and resident.owner is None and not is_on_a_gpu(argument):
                as_array(argument)[...] = resident.to_host()
        return results

    def _placed(self, arguments: Sequence[Any], lends: bool) -> list[Any]:
        """Residents and plain numbers."""
        inputs: Sequence[Input] | None = self._inputs
        if inputs is None:
            inputs = inputs_of(self.name, [None] * len(arguments), self.names, self._sharing)
        if len(arguments) != len(inputs):
            kinds = ", ".join(str(wanted.kind) for wanted in inputs)
            raise FusionError(f"{self.name} takes {len(inputs)} inputs ({kinds}), but was given {len(arguments)}")
        placed = [wanted.placed(given, self.loaded, lends) for wanted, given in zip(inputs, arguments, strict=True)]
        if self.names.ties_axes:
            self.names.check_axes([value.shape if isinstance(value, Resident) else () for value in placed])
        return placed

    def _pace_for(self, placed: Sequence[Any]) -> Pace | None:
        if not self.loaded.may_run_inline:
            return None
        return self._paces[size_class(sum(value.view.byte_length for value in placed if isinstance(value, Resident)))]

    def _paced(self, bound: rt.VmVariantList, pace: Pace | None) -> rt.VmVariantList:
        if pace is None:
            return self._invoke(bound)
        start = perf_counter()
        results = self._invoke(bound, pace.is_inline)
        pace.record(perf_counter() - start)
        return results

    def _invoke(self, bound: rt.VmVariantList, is_inline: bool = False) -> rt.VmVariantList:
        if not self._takes_fences and (is_inline or self.loaded.turn() is None):
            return self.loaded.invoke(self._function, bound, is_inline)
        with self.loaded.turn() or nullcontext():
            return self._with_fences(bound) if self._takes_fences else self.loaded.invoke(self._function, bound)

    def _with_fences(self, bound: rt.VmVariantList) -> rt.VmVariantList:
        timeline = self.loaded.device.create_semaphore(0)
        ready, done = (rt.HalFence.create_at(timeline, point) for point in (0, 1))
        fenced = variants_of([*map(bound.get_variant, range(len(bound))), ready, done])
        results = self.loaded.invoke(self._function, fenced)
        try:
            done.wait()
        except RUNTIME_ERRORS as error:
            raise FusionError(f"calling {self.name} failed: {status_of(error)}") from None
        return results
