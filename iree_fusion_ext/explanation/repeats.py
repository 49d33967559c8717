"""Finds the layers that a model repeats, so that a drawing can show each once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from iree_fusion_ext.explanation.dataflow import Node

_MAX_PERIOD = 512


@dataclass(frozen=True)
class Run:
    """`times` copies of the `period` nodes from `start` on."""

    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.times


def runs_in(nodes: Sequence[Node]) -> list[Run]:
    """They cover the nodes end to end. A node that is in no repeated layer is a run of its own."""
    numbers: dict[Hashable, int] = {}
    kinds = [
        numbers.setdefault((node.label, node.type, *(label for label, _ in node.ops)), len(numbers)) for node in nodes
    ]
    runs: list[Run] = []
    while (start := runs[-1].stop if runs else 0) < len(kinds):
        ahead = kinds[start + 1 : start + _MAX_PERIOD + 1]
        found = (_run(kinds, start, period) for period, kind in enumerate(ahead, 1) if kind == kinds[start])
        runs.append(max([Run(start, 1, 1), *found], key=lambda run: run.period * (run.times - 1)))
    return runs


def _run(kinds: Sequence[int], start: int, period: int) -> Run:
    layer, times = kinds[start : start + period], 1
    while kinds[start + times * period : start + (times + 1) * period] == layer:
        times += 1
    return Run(start, period, times)
