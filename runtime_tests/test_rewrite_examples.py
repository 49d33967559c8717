"""The blocks in `examples/rewrites`: each script applies its rule, and the result is right on every device."""

import pytest

from tests.samples.rewrites import BLOCKS
from tests.support import Stock, optimize


@pytest.mark.parametrize("rule", BLOCKS)
def test_through_opt_and_through_compile(backend, rule):
    block = BLOCKS[rule]
    text = block.path.read_text()
    optimized = optimize(text, script=block.script, target=backend.target)
    Stock(optimized.text, target=backend.target).check(block.inputs, block.expected, backend.devices[0], 1e-4)
    backend.check(text, block.inputs, block.expected, tolerance=1e-4)


@pytest.mark.parametrize("rule", BLOCKS)
def test_each_script_shows_its_rule(rule):
    block, target = BLOCKS[rule], "rocm:gfx942" if rule == "fuse-horizontal" else "cpu"
    optimized = optimize(block.path.read_text(), script=block.script, target=target)
    assert rule in {decision.rule for decision in optimized.report.applied}


def test_a_bias_for_each_image_stays_in_the_dispatch_of_its_gemm():
    block = BLOCKS["decompose-broadcasts"]
    texts = (
        optimize(block.path.read_text(), script=block.script, disable=off).text
        for off in ([], ["decompose-broadcasts"])
    )
    assert [Stock(text).report.dispatch_count for text in texts] == [2, 3]


def test_a_function_of_a_broadcast_is_computed_once_for_all_rows():
    block = BLOCKS["rewrite-broadcasts"]
    for script in (block.script, None):
        before, _, after = optimize(block.path.read_text(), script=script).text.partition("math.tanh")
        assert '"reduction"' not in before and '"reduction"' in after
