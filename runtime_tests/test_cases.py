"""Programs on which a careless rewrite goes wrong."""

import pytest

from iree_fusion_ext.engine.rule import REGISTRY
from tests.support import CASES, case, case_data

PIPELINES = [(), *((name,) for name in sorted(REGISTRY))]


@pytest.mark.parametrize("rules", PIPELINES, ids=lambda rules: ",".join(rules) or "default")
@pytest.mark.parametrize("name", [path.stem for path in CASES])
def test_gives_numpys_result(backend, name, rules):
    backend.check(case(name), *case_data(name), *rules)
