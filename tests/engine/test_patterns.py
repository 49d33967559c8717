"""Rules written as before and after, and the other parts of `authoring`."""

import numpy as np
import pytest

from iree_fusion_ext import authoring
from iree_fusion_ext.authoring import (
    Contraction,
    Plan,
    Read,
    Softmax,
    View,
    Weights,
    array_of,
    each,
    from_array,
    matmul,
    on_tensors,
    pattern,
    rebuilt,
    rule,
    total,
)
from iree_fusion_ext.compiler import plugins
from iree_fusion_ext.testing import check_rule
from tests.programs import Program
from tests.samples.attention import attention
from tests.support import MLP, ROOT, Compiled, cli, optimize

SCALES = ROOT / "examples" / "plugin" / "scales.py"


@pytest.fixture
def scales():
    plugins.load([SCALES])


def rewritten(p, name, tolerance=0):
    result = optimize(p.text, name)
    assert len(result.report.applied) == 1
    Compiled(result.text, disable=[name]).check(p.inputs, p.expected, tolerance=tolerance)
    return result


def refusals(p, name):
    result = optimize(p.text, name)
    assert not result.applied
    return result.refused


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_a_named_op_stays_named_and_factors_commute(scales, dynamic):
    p = Program()
    y = p.matmul(p.input(5, 7, dynamic=dynamic), p.weight(7, 9))
    assert (
        rewritten(p.returning(p.map("arith.mulf", p.weight(9), y, spec="n,mn->mn")), "fold-scale").count(
            "linalg.matmul"
        )
        == 1
    )


def test_it_matches_a_generic_op_in_any_layout(scales):
    p = Program()
    y = p.transpose(p.contract("nk,bkm->bnm", p.weight(9, 7), p.input(2, 7, 5)), 2, 0, 1)
    rewritten(p.returning(p.map("arith.mulf", y, p.broadcast(p.weight(9), y.shape, [0, 1]))), "fold-scale")


@pytest.mark.parametrize("reshape", ["expand", "collapse"])
def test_it_sees_through_reshapes(scales, reshape):
    p = Program()
    if reshape == "expand":
        y, scale = p.expand(p.matmul(p.input(10, 7), p.weight(7, 12)), [2, 5], [3, 4]), p.weight(3, 4)
    else:
        y, scale = p.collapse(p.contract("bmk,kn->bmn", p.input(2, 5, 7), p.weight(7, 9)), [0, 1], [2]), p.weight(9)
    rewritten(p.returning(p.map("arith.mulf", y, scale)), "fold-scale")


def test_it_matches_inside_a_fused_body(scales):
    p = Program()
    y = p.relu(p.map("arith.mulf", p.matmul(p.input(5, 7), p.weight(7, 9)), p.splat(0.5)))
    p.returning(p.map("arith.addf", y, p.input(9)))
    fused = optimize(optimize(p.text, "fuse-elementwise").text, "fold-scale")
    assert fused.applied == {"fold-scale"}
    Compiled(fused.text).check(p.inputs, p.expected)


def test_what_differs_from_the_pattern_is_left(scales):
    p = Program()
    x = p.input(5, 7)
    products = [p.matmul(x, p.input(7, 9)), p.matmul(x, p.weight(7, 9), init=p.input(5, 9))]
    p.returning(*(p.map("arith.mulf", y, p.weight(9)) for y in products))
    assert refusals(p, "fold-scale") == {"no-match"}


def test_a_scale_for_each_row_is_refused(scales):
    p = Program()
    p.returning(p.map("arith.mulf", p.matmul(p.input(5, 7), p.weight(7, 9)), p.weight(5), spec="mn,m->mn"))
    assert refusals(p, "fold-scale") == {"would-broadcast"}


def test_a_scale_along_the_sum_does_not_leave_it():
    pattern("scale-later")(lambda x, w, c: (x @ (w * c), (x @ w) * c))
    p = Program()
    p.returning(p.matmul(p.input(5, 7), p.map("arith.mulf", p.input(7, 9), p.input(7), spec="kn,k->kn")))
    assert refusals(p, "scale-later") <= {"would-broadcast", "other-axes"}


def test_a_product_that_others_need_is_not_repeated(scales):
    p = Program()
    y = p.matmul(p.input(5, 7), p.weight(7, 9))
    result = optimize(p.returning(p.map("arith.mulf", y, p.weight(9)), y).text)
    assert ("fold-scale", "other-users") in {(one.rule, one.code) for one in result.report.decisions}


def test_numbers_scalar_ops_and_an_operand_that_is_used_twice():
    pattern("tanh-squared")(lambda x: (1 - each("math.tanh", x) * each("math.tanh", x), x * 0 + 7))
    p = Program()
    x, y = p.input(4, 6), p.input(4, 6)
    squares = [p.map("arith.mulf", p.map("math.tanh", x), p.map("math.tanh", other)) for other in (x, y)]
    p.returning(*(p.map("arith.subf", p.splat(1.0), square, spec=",ab->ab") for square in squares))
    Compiled(p.text, "tanh-squared").check(p.inputs, [np.full((4, 6), 7), p.expected[1]], tolerance=1e-5)


def test_products_are_regrouped_and_a_start_is_a_sum():
    @pattern("regroup")
    def regroup(x, a: authoring.Weights, b: authoring.Weights, bias):
        return (x @ a) @ b + bias, x @ (a @ b) + bias

    p = Program()
    p.returning(p.matmul(p.matmul(p.input(5, 7), p.weight(7, 11)), p.weight(11, 3), init=p.input(5, 3)))
    assert "tensor<7x3xf32>" in rewritten(p, "regroup").text


@pytest.mark.parametrize("dynamic", [(), (0, 2)])
@pytest.mark.parametrize("form", ["softmax op", "decomposed", "flat rows", "no maximum"])
def test_attention_in_each_form(scales, form, dynamic):
    p = Program()
    q, k, v = (p.input(2, 3, *shape, dynamic=dynamic) for shape in [(5, 8), (7, 8), (7, 4)])
    p.returning(attention(p, q, k, v, form))
    compiled = Compiled(p.text).check(p.inputs, p.expected, tolerance=1e-5)
    assert "scale-queries" in compiled.applied


def test_attention_as_jax_writes_it(tmp_path):
    jax = pytest.importorskip("jax")

    def attend(q, k, v):
        return jax.nn.softmax(q @ k.swapaxes(-1, -2) * 0.25) @ v

    shapes = [np.zeros((2, 3, *shape), np.float32) for shape in [(5, 8), (7, 8), (7, 4)]]
    (tmp_path / "model.mlir").write_text(jax.jit(attend).lower(*shapes).as_text())
    check_rule("scale-queries", tmp_path / "model.mlir", plugins=[SCALES])


def test_a_default_plugin_needs_no_script_and_can_be_disabled(scales):
    p = Program()
    p.returning(p.map("arith.mulf", p.matmul(p.input(5, 7), p.weight(7, 9)), p.weight(9)))
    assert "fold-scale" in optimize(p.text).applied
    assert "fold-scale" not in optimize(p.text, disable=["fold-scale"]).applied


@pytest.mark.parametrize("form", ["softmax op", "decomposed"])
def test_the_softmax_view(form):
    seen = set()
    rule("look", on=Softmax)(lambda op: seen.add((op.axis, str(op.source.type), View.of(op.source).op.name)))
    p = Program()
    p.returning(attention(p, *(p.input(2, 3, *shape) for shape in [(5, 8), (7, 8), (7, 4)]), form))
    optimize(p.text, "look")
    assert seen == {(3, "tensor<2x3x5x7xf32>", "linalg.generic")}


def test_constants_are_read_and_built_in_an_op_that_keeps_its_name():
    @rule("clip-weights", on=View.named("linalg.matmul"))
    def clip(view):
        op = Contraction.match(view.op)
        if (weights := array_of(op.rhs.source)) is None or weights.min() >= 0:
            return None

        def build():
            clipped = Read(from_array(weights.clip(0), op.rhs.type), op.rhs.index)
            return rebuilt(op, op.nest.with_reads({op.rhs: clipped}))

        return Plan([op.op], build)

    p = Program()
    x, w = p.input(5, 7), p.weight(7, 9)
    result = optimize(p.returning(p.matmul(x, w)).text, "clip-weights")
    assert (result.count("linalg.matmul"), result.count("linalg.generic")) == (1, 0)
    Compiled(result.text).check(p.inputs, [x.array @ w.array.clip(0)])


@pytest.mark.parametrize(
    "mistake, message",
    [
        ('rule("a", on="linalg.matmul")(print)', "View.named"),
        ('rule("a", on=View)(print)', "View.named"),
        ('rule("a", on=Elementwise, stage="late")(print)', "the stages are"),
        ('pattern("a")(lambda x: x + 1)', "must return two terms"),
        ('pattern("a")(lambda x, y: (x + 1, y))', "all its parameters"),
        ('pattern("a")(lambda x: (x + 1, x * x.size))', "known only in a match"),
        (
            'pattern("a", by_default=True, priced=False)(lambda x, y: (x / y, each("math.nonsense", x)))',
            "rule 'a' failed",
        ),
        ('pattern("a", by_default=True)(lambda x, y: (x / y, y / x))', "never converge"),
    ],
)
def test_a_mistake_in_a_plugin_is_a_message(mistake, message, tmp_path):
    (tmp_path / "plugin.py").write_text(f"from iree_fusion_ext.authoring import *\n{mistake}\n")
    done = cli("opt", MLP, f"--plugin={tmp_path / 'plugin.py'}")
    assert done.returncode == 1
    assert message in done.stderr


def test_every_public_name_is_in_the_manual():
    page = (ROOT / "docs" / "writing-a-rule.md").read_text()
    assert [name for name in authoring.__all__ if f"`{name}`" not in page and f"`{name}(" not in page] == []


MERGE = ROOT / "examples" / "plugin" / "merge_products.py"


def two_products(rows, outer, inner, dynamic=()):
    p = Program()
    x = p.input(rows, outer, dynamic=dynamic)
    return p.returning(p.matmul(p.matmul(x, p.weight(outer, inner)), p.weight(inner, outer + 1)))


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_a_guard_sees_the_sizes(dynamic):
    check_rule("merge-products", two_products(5, 7, 30, dynamic).text, plugins=[MERGE], count=1)
    check_rule("merge-products", two_products(5, 30, 2, dynamic).text, plugins=[MERGE], refusal="larger")
    with pytest.raises(AssertionError, match=r"did not apply\n.*\(30, 2\) and \(2, 31\) would become \(30, 31\)"):
        check_rule("merge-products", two_products(5, 30, 2, dynamic).text, plugins=[MERGE])


@pytest.mark.parametrize("keywords", [{"count": 2}, {"refusal": "larger"}, {"count": 1, "refusal": "larger"}])
def test_check_rule_fails_on_another_outcome(keywords):
    with pytest.raises(AssertionError, match="applied 1 time"):
        check_rule("merge-products", two_products(5, 7, 30).text, plugins=[MERGE], **keywords)


def merge(x, a: Weights, b: Weights):
    return (x @ a) @ b, x @ (a @ b)


@pytest.mark.parametrize("priced", [True, False])
def test_a_pattern_without_a_guard_is_priced(priced):
    pattern("merge", priced=priced)(merge)
    low_rank = two_products(64, 300, 2).text
    check_rule("merge", low_rank, **({"refusal": "more-work"} if priced else {"count": 1}))
    check_rule("merge", low_rank, forced=True, count=1)


@pytest.mark.parametrize("name, stride", [("conv_2d_nchw_fchw", 1), ("conv_2d_nhwc_hwcf", 1), ("conv_2d_nhwc_hwcf", 2)])
def test_pointwise_convolutions_are_products(name, stride):
    p, is_last = Program(), "nhwc" in name
    y = p.input(2, 5, 7, 3) if is_last else p.input(2, 3, 5, 7)
    for channels, features, step in ((3, 9, stride), (9, 4, 1)):
        weights = p.weight(1, 1, channels, features) if is_last else p.weight(features, channels, 1, 1)
        y = p.conv(name, y, weights, strides=[step, step])
    check_rule("merge-products", p.returning(y).text, plugins=[MERGE], count=1)


def test_a_product_of_halves_matches(scales):
    p = Program()
    y = p.matmul(p.input(5, 7, dtype=np.float16), p.weight(7, 9, dtype=np.float16))
    rewritten(p.returning(p.map("arith.mulf", y, p.weight(9, dtype=np.float16))), "fold-scale")


def test_a_sum_is_a_term():
    pattern("sum-first")(lambda x, c: (total(x * c), total(x) * c))
    p = Program()
    p.returning(p.reduce("arith.addf", p.map("arith.mulf", p.input(5, 7), p.input(5), spec="mn,m->mn"), "ab->a"))
    rewritten(p, "sum-first")
    p = Program()
    p.returning(p.reduce("arith.addf", p.map("arith.mulf", p.input(5, 7), p.input(7)), "ab->a"))
    assert refusals(p, "sum-first") <= {"would-broadcast", "other-axes", "no-match"}


def test_explain_shows_refusals_and_the_nearest_miss(tmp_path):
    p = Program()
    low_rank = p.matmul(p.matmul(p.input(5, 30), p.weight(30, 2)), p.weight(2, 31))
    p.returning(low_rank, p.matmul(p.matmul(p.input(5, 7), p.input(7, 30)), p.weight(30, 8)))
    shown = cli("explain", "-", f"--plugin={MERGE}", stdin=p.text.encode()).stdout.decode()
    assert "your rule merge-products:\n  declined [larger] at <stdin>" in shown
    assert "`(x @ a) @ b` fails at `a`, which here is not made of constants and parameters" in shown


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_a_function_builds_a_contraction_on_tensors(dynamic):
    @rule("reassociate", on=Contraction)
    def reassociate(outer):
        if (inner := Contraction.of(outer.lhs.source)) is None:
            return None
        operands = (inner.lhs.source, inner.rhs.source, outer.rhs.source)
        return Plan([outer.op], on_tensors(lambda x, a, b: matmul(x, matmul(a * 2, b)) / 2, *operands))

    rewritten(two_products(5, 7, 30, dynamic), "reassociate")


def test_a_build_may_give_one_value():
    @rule("to-generic", on=View.named("linalg.matmul"))
    def to_generic(view):
        return Plan([view.op], lambda: authoring.generic(Contraction.match(view.op).nest)[0])

    p = Program()
    assert rewritten(p.returning(p.matmul(p.input(5, 7), p.input(7, 9))), "to-generic").count("linalg.matmul") == 0
