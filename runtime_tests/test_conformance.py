"""A sample of ONNX's own operator tests. `python -m runtime_tests.conformance` runs them all."""

from contextlib import closing

from runtime_tests.conformance import cases
from runtime_tests.random_operators.batches import RIGHT, in_batches
from runtime_tests.worker import Worker

_ONE_IN = 20


def test_nearly_all_are_listed_as_passing():
    assert len(cases.tests().keys() & cases.passing()) >= 0.97 * len(cases.tests())


def test_those_that_are_listed_pass():
    sample = [cases.tests()[name] for name in cases.passing()[::_ONE_IN]]
    with closing(Worker()) as worker:
        assert [str(verdict) for verdict in in_batches(worker, sample) if verdict.outcome != RIGHT] == []
