"""Random programs against NumPy. `python -m runtime_tests.hunt` is the long mode."""

import json
from contextlib import closing

import pytest

from runtime_tests.firing_seeds import RULES, SEEDS, forced
from runtime_tests.generator import generate
from runtime_tests.triage import Triage
from runtime_tests.worker import Worker
from tests.support import Compiled, ThroughOpt


@pytest.fixture(scope="module")
def worker():
    with closing(Worker()) as worker:
        yield worker


def assert_right(triage, seeds):
    assert [(each.kind, each.message) for each in triage.attempt({seed: generate(seed) for seed in seeds})] == []


@pytest.mark.parametrize("compile_", [Compiled, ThroughOpt])
def test_the_default_pipeline_gives_numpys_result(worker, compile_):
    triage = Triage(worker, compile_=compile_)
    assert_right(triage, [f"{compile_.__name__}-{number}" for number in range(10)])
    assert triage.counts


@pytest.mark.parametrize("rule", RULES)
def test_a_forced_rule_fires_and_gives_numpys_result(worker, rule):
    triage, seeds = Triage(worker, forced(rule)), json.loads(SEEDS.read_text())[rule]
    assert_right(triage, seeds)
    assert triage.counts[rule] == len(seeds) > 0, (
        "if the generator has changed, run `python -m runtime_tests.firing_seeds`"
    )
