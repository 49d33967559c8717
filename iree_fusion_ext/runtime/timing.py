"""Timings that can be compared: contenders take turns, so that drift in the machine hits all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_MIN_CALLS_PER_TURN = 2


@dataclass(frozen=True)
class Timing:
    median: float
    spread: float
    """The interquartile range over the median."""
    calls: int

    @staticmethod
    def of(seconds: list[float]) -> Timing:
        low, median, high = statistics.quantiles(seconds, n=4, method="inclusive")
        return Timing(median, (high - low) / median, len(seconds))


def interleaved(
    contenders: Mapping[str, Callable[[], float]], seconds: float, rounds: int = 10, pause: float = 0
) -> dict[str, Timing]:
    """Each contender makes one call and returns how long it took, and gets about `seconds` in all.

    `pause` lets threads that spin after a call go to sleep before the next contender's turn.
    """
    return {name: Timing.of(taken) for name, taken in samples(contenders, seconds, rounds, pause).items()}


def samples(
    contenders: Mapping[str, Callable[[], float]], seconds: float, rounds: int, pause: float
) -> dict[str, list[float]]:
    taken: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            call()  # Warms the caches that the others have cooled.
            turn: list[float] = []
            end = time.perf_counter() + seconds / rounds
            while len(turn) < _MIN_CALLS_PER_TURN or time.perf_counter() < end:
                turn.append(call())
            taken[name] += turn
            time.sleep(pause)
    return taken
