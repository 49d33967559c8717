"""A call whose tensors outgrow IREE's pool reuses the memory of the call before it."""

import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import parsed

COLUMNS, PAGE = 1 << 15, 4096
# The sums down the columns and along the rows both need the outer product, which is therefore stored.
MODEL = f"""(float[n,2] a, float[2,{COLUMNS}] b) => (float[1,{COLUMNS}] down, float[n,1] along)
<int64[1] zero = {{0}}, int64[1] one = {{1}}>
{{ wide = MatMul(a, b) down = ReduceSum(wide, zero) along = ReduceSum(wide, one) }}"""


def compiled():
    return fusion.compile_str(parsed(MODEL), fallback=False, cache=False)


@pytest.fixture(scope="module")
def module():
    return compiled()


def check(program, rows, seed=0):
    random = np.random.default_rng(seed)
    a, b = (random.integers(-3, 4, shape).astype(np.float32) for shape in ((rows, 2), (2, COLUMNS)))
    down, along = program(a, b)
    np.testing.assert_array_equal(down, a.sum(0, keepdims=True) @ b)
    np.testing.assert_array_equal(along, a @ b.sum(1, keepdims=True))


def share_of_fresh_pages(program, rows=600):
    check(program, rows)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    check(program, rows)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / (rows * COLUMNS * 4 / PAGE)


def test_iree_maps_fresh_pages_for_each_call(module, monkeypatch):
    """For `keep_workspaces`. Even a huge page is a 512th of them."""
    monkeypatch.setattr("iree_fusion_ext.workarounds.workspaces.may_outgrow_the_pool", lambda module: False)
    assert share_of_fresh_pages(fusion.load(compiled())) > 1 / 512
    assert share_of_fresh_pages(fusion.load(module)) < 1 / 20


@pytest.mark.parametrize("device", ["local-task", "local-sync"])
def test_the_memory_grows_and_is_left_for_small_calls(module, device):
    program = fusion.load(module, device=device)
    for seed, rows in enumerate([3, 600, 0, 700, 513, 512]):
        check(program, rows, seed)
    assert program.function_names == ["main"]


def test_calls_from_several_threads_do_not_share_it(module):
    program = fusion.load(module)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: check(program, 520 + seed, seed), range(9)))
