"""What the random programs rely on to notice a fault."""

import time
from contextlib import closing

import numpy as np
import pytest

from runtime_tests.worker import Crash, Hang, Worker
from tests.guarded import GuardedBytes
from tests.support import assert_within

READ_FIVE_FLOATS_AND_MORE = """
import ctypes, numpy
from tests.guarded import GuardedBytes
memory = GuardedBytes(numpy.ones(5, "f4"))
ctypes.string_at(memory.contents.ctypes.data, count)
"""


def test_a_read_past_the_slack_crashes_only_the_worker():
    with closing(Worker()) as worker:
        with pytest.raises(Crash, match="SIGSEGV"):
            worker.call(exec, READ_FIVE_FLOATS_AND_MORE, {"count": 65}, seconds=60)
        worker.call(exec, READ_FIVE_FLOATS_AND_MORE, {"count": 64}, seconds=60)


def test_the_worker_goes_on_after_a_hang():
    with closing(Worker()) as worker:
        with pytest.raises(Hang):
            worker.call(time.sleep, 60, seconds=0.1)
        assert worker.call(abs, -1, seconds=60) == 1


def test_the_slack_is_nan_and_shows_a_write():
    memory = GuardedBytes(np.ones(5, np.float32))
    line = np.lib.stride_tricks.as_strided(memory.contents.view(np.float32), [16])
    assert np.isnan(line[5:]).all() and memory.is_poison_intact
    line[5] = 0
    assert not memory.is_poison_intact


@pytest.mark.parametrize(("result", "want"), [(np.nan, 1), (1, np.nan), (1, np.inf), (-np.inf, np.inf)])
def test_no_error_is_large_enough_to_excuse_a_misplaced_nan_or_infinity(result, want):
    with pytest.raises(AssertionError):
        assert_within(np.array([result]), np.array([want]), np.inf, "the result")
