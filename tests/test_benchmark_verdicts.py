"""Noise cannot turn a loss into a draw."""

from itertools import cycle

import pytest

from benchmarks.rows import Row


@pytest.mark.parametrize(
    "ours, verdict, rounds",
    [([1.36], "slower", 6), ([0.9, 0.91], "faster", 6), ([0.98, 1.02], "level", 6), ([0.9, 1.36, 2], "unresolved", 30)],
)
def test_a_row_is_timed_until_its_ratio_is_known(ours, verdict, rounds):
    times = cycle(ours)
    row = Row.of("case", lambda: {"ours": [next(times)], "OpenVINO": [1], "ONNX Runtime": [3]})
    assert (row.verdict, len(row.rounds["ours"]), row.rival) == (verdict, rounds, "OpenVINO")
