"""A fixed sample of random ONNX operators gives the results of ONNX Runtime."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from runtime_tests.random_operators.batches import CRASHED, REFUSED, RIGHT, verdicts
from runtime_tests.random_operators.cases import draw_case, keys, operators
from runtime_tests.random_operators.comparison import difference
from runtime_tests.worker import Crash, Worker


def test_one_draw_of_every_operator():
    names = operators()
    with closing(Worker()) as worker:
        found = list(verdicts(worker, keys(names, len(names), seed=0)))
    failures = [str(verdict) for verdict in found if verdict.outcome != RIGHT]
    assert not failures, "\n".join(failures)
    assert len(found) == len(names)


def test_a_key_gives_the_same_case_again():
    first, second = draw_case("Conv", 7), draw_case("Conv", 7)
    assert first.graph == second.graph
    np.testing.assert_equal(first.feed, second.feed)


class FaultyWorker:
    """Answers with the results of ONNX Runtime, but for the faults that it is told to have."""

    def __init__(self, crashing, refused):
        self.crashing, self.refused, self.results = crashing, refused, {}

    def call(self, function, *arguments, seconds):
        if function is draw_case:
            case = draw_case(*arguments)
            self.results |= case.expected
            return replace(case, opset=17)
        names = {node.name for node in arguments[0].graph.node}
        if self.refused in names:
            return REFUSED, f"Relu, in node '{self.refused}': it is not liked"
        if self.crashing <= names:
            raise Crash("SIGSEGV")
        return None, self.results


@pytest.mark.parametrize("crashing", [{"Relu_0_node"}, {"Relu_0_node", "Relu_11_node"}], ids=["alone", "together"])
def test_a_failing_batch_is_narrowed_down(crashing):
    found = list(verdicts(FaultyWorker(crashing, "Relu_1_node"), keys(["Relu"], 12, seed=0)))
    assert sorted(verdict.seed for verdict in found) == list(range(12))
    assert {verdict.seed: verdict.outcome for verdict in found if verdict.outcome != RIGHT} == {0: CRASHED, 1: REFUSED}


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (np.int8([1]), np.uint8([1])),
        (np.float32([1]), np.float32(1)),
        (np.uint64(2**63), np.uint64(2**63 + 1)),
        (np.bool_([True]), np.bool_([False])),
        (np.float32([np.nan]), np.float32([0])),
        (np.float32([np.inf]), np.float32([-np.inf])),
        (np.float32([np.inf, 1]), np.float32([np.inf, 1.001])),
        (np.float64([1]), np.float64([1 + 1e-9])),
    ],
)
def test_the_comparison_tells_apart(got, want):
    assert difference(np.asarray(got), np.asarray(want))
    assert difference(np.asarray(want), np.asarray(want)) is None
