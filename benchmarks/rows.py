"""One case's timings, taken until their ratio is known."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean, median

from iree_fusion_ext.runtime import timing

PEERS = ("ONNX Runtime", "OpenVINO", "llama.cpp", "Inductor")
AT_ITS_DEFAULTS = "OpenVINO's default"
"""It may compute in bf16 and round more, so it is shown beside the peers and is not one of them."""
PRECISION = 0.05
VERDICTS = ("faster", "level", "slower", "unresolved")
_FIRST_ROUNDS, _MAX_ROUNDS = 6, 30
# The peers' threads spin after a call.
_PAUSE_SECONDS = 0.05
Call = Callable[[], float]
Turn = Callable[[], dict[str, list[float]]]


def timed(call: Callable[[], object]) -> Call:
    def seconds() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return seconds


@dataclass
class Row:
    name: str
    rounds: dict[str, list[float]]
    """Each contender's median call in each round, in milliseconds."""
    facts: dict[str, float | None] = field(default_factory=dict)
    rivals: Sequence[str] = PEERS

    @staticmethod
    def timed(name: str, calls: Mapping[str, Call], seconds: float, rivals: Sequence[str] = PEERS) -> Row:
        """`seconds` is what each contender gets at first."""
        return Row.of(name, lambda: timing.samples(calls, seconds / _FIRST_ROUNDS, 1, _PAUSE_SECONDS), rivals)

    @staticmethod
    def of(name: str, turn: Turn, rivals: Sequence[str] = PEERS) -> Row:
        """`turn` has each contender make some calls. Rounds are added until the ratio is known well enough."""
        row = Row(name, {}, rivals=rivals)
        for _ in range(_MAX_ROUNDS):
            for contender, seconds in turn().items():
                row.rounds.setdefault(contender, []).append(1e3 * median(seconds))
            if row.uncertainty <= PRECISION:
                break
        return row

    @property
    def ms(self) -> dict[str, float]:
        return {contender: median(times) for contender, times in self.rounds.items()}

    @property
    def rival(self) -> str:
        return min((peer for peer in self.rivals if peer in self.rounds), key=self.ms.__getitem__, default="ours")

    @property
    def _ratios(self) -> list[float]:
        return sorted(ours / theirs for ours, theirs in zip(self.rounds["ours"], self.rounds[self.rival], strict=True))

    @property
    def ratio(self) -> float:
        return median(self._ratios)

    @property
    def ratio_at_defaults(self) -> float:
        return max(self.ratio, self.ms["ours"] / self.ms.get(AT_ITS_DEFAULTS, math.inf))

    @property
    def uncertainty(self) -> float:
        """How far from `ratio` its 95% confidence interval reaches, as a share. It assumes no kind of distribution."""
        ratios = self._ratios
        tails = (sum(math.comb(len(ratios), k) for k in range(outside + 1)) for outside in range(len(ratios)))
        dropped = sum(2 * tail <= 0.05 * 2 ** len(ratios) for tail in tails) - 1
        return math.inf if dropped < 0 else max(self.ratio / ratios[dropped], ratios[-1 - dropped] / self.ratio) - 1

    @property
    def verdict(self) -> str:
        if self.uncertainty > PRECISION:
            return "unresolved"
        return "level" if abs(self.ratio - 1) <= PRECISION else "faster" if self.ratio < 1 else "slower"


def mean_ratio(rows: Sequence[Row]) -> float:
    return geometric_mean(row.ratio for row in rows)
