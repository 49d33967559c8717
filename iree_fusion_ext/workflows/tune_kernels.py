"""Searches each kernel's schedule. One compilation tries a setting on all of them, and a profile tells them apart."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from iree_fusion_ext.runtime import bundle, measure
from iree_fusion_ext.runtime.invocation import Invocation

ByName: TypeAlias = dict[str, dict[str, Any]]
Times: TypeAlias = Mapping[str, float]

_SETTINGS: Sequence[Mapping[str, Any]] = (
    {"vectors": 2},
    {"vectors": 3},
    {"vectors": 4},
    {"prefetch": False},
    {"unroll": 1},
    {"workgroup_cycles": 100_000},
    {"unroll": 4},
    {"vectors": 1},
    {"vectors": 6},
    {"overlap": False},
)
_MIN_WIN = 0.05
_MIN_SHARE = 0.005
_ROUNDS = 3


@dataclass(frozen=True)
class Profiler:
    invocation: Invocation
    inputs: Sequence[np.ndarray]
    folder: Path

    def __call__(self, module: bytes) -> Times:
        """The milliseconds of our kernels, by name."""
        arrays, files = bundle.array_files("input", self.inputs)
        for name, contents in {**files, "profiled.vmfb": module}.items():
            (self.folder / name).write_bytes(contents)
        path, settings = self.folder / "profiled.vmfb", measure.Settings(parameters=self.invocation.parameters)
        times = defaultdict[str, float](float)
        for row in measure.profile(path, self.invocation.load(path), bundle.located(self.folder, arrays), settings, {}):
            if found := re.fullmatch(r"(\w+)_[0-9a-f]{12}", row.kernel):
                times[found[1]] += row.milliseconds
        return times


def search(
    default: bytes, module_with: Callable[[ByName], bytes | None], profile: Callable[[bytes], Times], trials: int
) -> ByName:
    """Each setting is tried on top of a kernel's best so far, and stays where it wins every round."""
    times = profile(default) if trials > 0 else {}
    best: ByName = {name: {} for name, taken in times.items() if taken >= _MIN_SHARE * sum(times.values())}
    modules = dict.fromkeys(best, default)
    for setting in _SETTINGS[: trials if best else 0]:
        tried = {name: {**own, **setting} for name, own in best.items()}
        if (module := module_with(tried)) is None or module in modules.values():
            continue
        winners = list(best)
        for _ in range(_ROUNDS):
            new = profile(module) if winners else {}
            old = {module: profile(module) for module in {modules[name] for name in winners}}
            winners = [name for name in winners if new[name] * (1 + _MIN_WIN) < old[modules[name]][name]]
        best |= {name: tried[name] for name in winners}
        modules |= dict.fromkeys(winners, module)
    return {name: own for name, own in best.items() if own}
