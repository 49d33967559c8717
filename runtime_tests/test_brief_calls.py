"""Calls that are over before workers could be woken run on the calling thread."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.runtime.brief_calls import Pace
from iree_fusion_ext.runtime.loaded import Loaded
from tests.programs import Program
from tests.support import Compiled, assert_results

COUNTER = """
util.global private mutable @sum = dense<0.0> : tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %old = util.global.load @sum : tensor<4xf32>
  %new = arith.addf %old, %x : tensor<4xf32>
  util.global.store %new, @sum : tensor<4xf32>
  return %new : tensor<4xf32>
}"""


def ways(pace, shared, inline, calls):
    taken = []
    for _ in range(calls):
        taken.append(pace.is_inline)
        pace.record(inline if pace.is_inline else shared)
    return taken


@pytest.mark.parametrize(
    "shared, inline, inline_calls", [(1e-4, 2e-5, 97), (1e-4, 1.5e-4, 3), (1e-4, 3e-3, 3), (1e-2, 1e-5, 0)]
)
def test_the_faster_way_is_kept_after_a_few_trials(shared, inline, inline_calls):
    assert sum(ways(Pace(), shared, inline, 100)) == inline_calls


def test_a_slow_first_call_inline_does_not_decide():
    ways(pace := Pace(), 1e-4, 1e-2, 4)
    assert all(ways(pace, 1e-4, 2e-5, 50))


def test_calls_that_grow_long_go_back_to_the_workers():
    assert ways(pace := Pace(), 1e-4, 2e-5, 10)[-1]
    assert sum(ways(pace, 0.1, 0.2, 100)) == 3


@pytest.fixture
def inline_calls(monkeypatch):
    """Every call counts as brief, and those that run inline are listed."""
    found, invoke = [], Loaded.invoke

    def noted(self, function, arguments, is_inline=False):
        found.extend([function.name] * is_inline)
        return invoke(self, function, arguments, is_inline)

    monkeypatch.setattr(Loaded, "invoke", noted)
    monkeypatch.setattr("iree_fusion_ext.runtime.loaded._MAX_SECONDS_TO_START_TWICE", np.inf)
    monkeypatch.setattr(Pace, "record", lambda self, _: setattr(self, "is_inline", not self.is_inline))
    return found


@pytest.mark.parametrize("device, runs_inline", [(None, True), ("local-task", False)])
def test_both_ways_give_the_same_from_any_thread(inline_calls, device, runs_inline):
    p = Program()
    p.returning(p.matmul(p.input(200, 70, dynamic=(0,)), p.weight(70, 90)))
    program = fusion.load(Compiled(p.text).module, device=device)
    for results in ThreadPoolExecutor(3).map(lambda _: program(*p.inputs), range(30)):
        assert_results(results, p.expected)
    assert bool(inline_calls) == runs_inline


def test_a_module_with_state_is_started_only_once(inline_calls):
    program = fusion.load(Compiled(COUNTER).module)
    assert [program(np.ones(4, np.float32))[0][0] for _ in range(8)] == list(range(1, 9))
    assert not inline_calls


def test_each_program_has_its_own_number_of_threads():
    p = Program()
    p.returning(p.matmul(p.input(200, 70), p.weight(70, 90)))
    module, started = Compiled(p.text).module, []
    for threads in (1, 11, 13, 11):
        before = len(list(Path("/proc/self/task").iterdir()))
        assert_results(fusion.load(module, threads=threads)(*p.inputs), p.expected)
        started.append(len(list(Path("/proc/self/task").iterdir())) - before)
    # A pool may come with a thread for its own use. Programs of one count share their pool.
    assert started[0] <= 1 and started[1] >= 11 and started[2] - started[1] == 2 and started[3] <= 0


def test_results_of_small_calls_are_the_callers_own():
    p = Program()
    p.returning(p.matmul(p.input(2, 7), p.weight(7, 3)))
    program, [x] = fusion.load(Compiled(p.text).module), p.inputs
    results = [program(np.asfortranarray(x * 2**power)) for power in range(9)]
    for power, [result] in enumerate(results):
        assert result.flags.writeable
        assert_results([result / 2**power], p.expected)


def test_threads_that_make_small_calls_at_once_each_get_their_own_result():
    p = Program()
    p.returning(p.matmul(p.input(20, 70), p.weight(70, 900)))
    program, [x], [product] = fusion.load(Compiled(p.text).module, threads=1), p.inputs, p.expected
    for factor, results in enumerate(ThreadPoolExecutor(4).map(lambda factor: program(x * factor), range(400))):
        assert_results(results, [product * factor])


def test_a_small_input_that_is_returned_is_not_overwritten_by_the_next_call():
    p = Program()
    program = fusion.load(Compiled(p.returning(p.input(5)).text).module)
    kept = [program.function().on_device(np.full(5, number, np.float32))[0] for number in range(4)]
    assert [resident.to_host()[0] for resident in kept] == [0, 1, 2, 3]
