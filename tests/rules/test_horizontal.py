import json

import pytest

from tests.programs import Program
from tests.samples import SAMPLES, text_of
from tests.support import Stock, case, optimize


def _contractions(result):
    return sum(
        map(
            result.count,
            [
                "linalg.matmul",
                "linalg.batch_matmul",
                "linalg.conv_2d_nhwc_hwcf",
                "linalg.conv_2d_nchw_fchw",
                "reduction",
            ],
        )
    )


@pytest.mark.parametrize("name", [name for name, each in SAMPLES.items() if each.rules == ("fuse-horizontal",)])
def test_siblings_become_one(name):
    assert _contractions(optimize(text_of(name), "fuse-horizontal")) == 1


@pytest.mark.parametrize(
    "name, left",
    [
        ("hz_differing_inits", 1),
        ("hz_one_truncate_for_both", 1),
        ("hz_transposed_siblings", 1),
        ("hz_third_needs_second", 2),
    ],
)
def test_independent_members_are_found(name, left):
    assert _contractions(optimize(case(name), "fuse-horizontal")) == left


def test_constant_weights_are_joined_and_the_originals_dropped():
    result = optimize(text_of("unequal_projections_one_row"))
    assert "tensor<13x17xf32>" in result.text
    assert "tensor<13x9xf32>" not in result.text
    assert (result.count("tensor.concat"), result.count("linalg.generic")) == (0, 1)
    assert json.loads(result.report.to_json())["groups_by_size"]["fuse-horizontal"] == {"3": 1}


def test_truncations_are_fused_across_the_group():
    assert optimize(text_of("requantized_siblings"), "fuse-horizontal").count("arith.trunci") == 1


def test_groups_have_a_limit():
    p = Program()
    x = p.input(2, 3)
    result = optimize(p.returning(*(p.matmul(x, p.input(3, 4)) for _ in range(19))).text, "fuse-horizontal")
    assert sorted(each.members for each in result.report.applied) == [3, 8, 8]
    assert "group-full" in result.refused


@pytest.mark.parametrize("kind", ["inputs", "weights"])
@pytest.mark.parametrize("rules", [(), ("fuse-elementwise", "fuse-horizontal")], ids=["default", "forced"])
def test_where_slices_would_be_copies_one_op_has_several_results_and_one_epilogue(kind, rules):
    result = optimize(text_of(f"heads_with_their_own_layouts_of_{kind}"), *rules, target="rocm:gfx942")
    assert result.text.count(":3 = linalg.generic") == result.count("linalg.generic") == 2
    assert not any(map(result.count, ["tensor.concat", "tensor.extract_slice", "linalg.transpose"]))


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80", "rocm:gfx942"])
@pytest.mark.parametrize("name", ["heads_with_their_own_layouts_of_inputs", "unequal_projections_many_rows"])
def test_it_adds_no_dispatch_for_stock_iree(name, target):
    on, off = (optimize(text_of(name), target=target, disable=rules).text for rules in ([], ["fuse-horizontal"]))
    assert Stock(on, target=target).report.dispatch_count <= Stock(off, target=target).report.dispatch_count
