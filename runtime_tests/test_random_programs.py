"""Random programs against NumPy. `python -m runtime_tests.hunt` is the long mode."""

from contextlib import closing

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from iree_fusion_ext.engine.rule import REGISTRY
from runtime_tests.generator import programs
from runtime_tests.triage import Triage
from runtime_tests.worker import Worker

PIPELINES = [(), *((rule, "form-kernels") for rule in sorted(REGISTRY) if rule != "form-kernels")]


@pytest.fixture(scope="module")
def worker():
    with closing(Worker()) as worker:
        yield worker


@pytest.mark.parametrize("rules", PIPELINES, ids=lambda rules: rules[0] if rules else "default")
@settings(
    max_examples=2,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(programs(), min_size=5, max_size=5))
def test_the_pipeline_gives_numpys_result(worker, rules, batch):
    triage = Triage(worker, rules)
    assert [(each.kind, each.message) for each in triage.attempt(dict(enumerate(batch)))] == []
    assert triage.counts
