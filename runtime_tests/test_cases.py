"""Programs on which a careless rewrite goes wrong."""

import pytest

from iree_fusion_ext.engine.rule import REGISTRY
from tests.support import CASES, case, case_data, optimize

NAMES = [path.stem for path in CASES]


@pytest.mark.parametrize("name", NAMES)
def test_by_default(backend, name):
    backend.check(case(name), *case_data(name))


@pytest.mark.parametrize("name", NAMES)
def test_with_each_rule_forced(backend, name):
    # Graph rules that find nothing to do all give the same module, which the first of them covers.
    idle = [
        each.name
        for each in REGISTRY.values()
        if each.stage == "graph" and not optimize(case(name), each.name).report.applied
    ]
    for rule in sorted(set(REGISTRY) - set(idle[1:])):
        backend.check(case(name), *case_data(name), rule)
