import pytest

from tests.samples import text_of
from tests.samples.reductions import NORMS
from tests.support import optimize


@pytest.mark.parametrize("name", sorted(set(NORMS) - {"group_norm"}))
def test_a_norm_becomes_one_region_without_broadcasts(name):
    result = optimize(text_of(f"norm_{name}"), "fuse-reductions")
    assert (result.count("flow.dispatch.region"), result.count("linalg.broadcast")) == (1, 0)
    assert "linalg.generic" not in result.text.partition("flow.dispatch.region")[0]


def test_the_default_keeps_to_upstream_dialects():
    assert "flow." not in optimize(text_of("norm_layer_norm")).text


def test_sibling_reductions_become_one():
    assert optimize(text_of("sum_and_maximum"), "fuse-reductions").count("linalg.generic") == 1


def test_a_producer_fuses_through_a_reshape():
    assert optimize(text_of("reduction_behind_a_reshape"), "fuse-reductions").count("linalg.generic") == 1
