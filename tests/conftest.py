import pytest

from iree_fusion_ext.engine.rule import REGISTRY


@pytest.fixture(autouse=True)
def forget_rules_of_the_test():
    before = set(REGISTRY)
    yield
    for name in set(REGISTRY) - before:
        del REGISTRY[name]
