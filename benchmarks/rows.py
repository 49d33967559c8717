"""One case's timings, and how they compare."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from iree_fusion_ext.runtime import timing

PEERS = ("ONNX Runtime", "OpenVINO", "llama.cpp", "Inductor")
# The peers' threads spin after a call.
_PAUSE_SECONDS = 0.1


@dataclass
class Row:
    name: str
    ms: dict[str, float]
    spreads: dict[str, float]
    facts: dict[str, float | None] = field(default_factory=dict)

    @staticmethod
    def timed(name: str, calls: Mapping[str, Callable[[], float]], seconds: float, rounds: int = 10) -> Row:
        return Row.of(name, timing.interleaved(calls, seconds, rounds, _PAUSE_SECONDS))

    @staticmethod
    def of(name: str, timings: Mapping[str, timing.Timing]) -> Row:
        ms = {each: found.median * 1e3 for each, found in timings.items()}
        return Row(name, ms, {each: found.spread for each, found in timings.items()})

    @property
    def rival(self) -> str:
        return min((each for each in PEERS if each in self.ms), key=self.ms.__getitem__)

    @property
    def ratio(self) -> float:
        return self.ms["ours"] / self.ms[self.rival]

    @property
    def spread(self) -> float:
        return (self.spreads["ours"] + self.spreads[self.rival]) / 2

    @property
    def verdict(self) -> str:
        return "level" if abs(self.ratio - 1) <= self.spread else "faster" if self.ratio < 1 else "slower"


def mean_ratio(rows: Sequence[Row]) -> float:
    return geometric_mean(each.ratio for each in rows)
