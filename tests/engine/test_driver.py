import pytest

from iree_fusion_ext.authoring import Elementwise, Gain, Plan, generic, rule
from iree_fusion_ext.errors import FusionError, RuleError
from iree_fusion_ext.ir import build, graph
from tests.samples import text_of
from tests.support import case, cli, optimize

TWO_OPS = text_of("consumer_reads_its_init")


def _users_result(op):
    return [graph.users(op.result)[0].result]


MISTAKES = {
    "raises": (lambda op: 1 / 0, "ZeroDivisionError"),
    "erases": (lambda op: op.op.erase(), "calls erase"),
    "no plan": (lambda op: True, "must return None, or a Plan"),
    "too few values": (lambda op: Plan([op.op], list), "0 values for 1 results"),
    "no value": (lambda op: Plan([op.op], lambda: [None]), "still used"),
    "not a value": (lambda op: Plan([op.op], lambda: [op]), "in place of a value"),
    "wrong type": (lambda op: Plan([op.op], lambda: [build.index_value(1)]), "gives a index for"),
    "itself": (lambda op: Plan([op.op], lambda: [op.result]), "depends on an op that it replaces"),
    "twice": (lambda op: Plan([op.op, op.op], lambda: generic(op.nest) * 2), "distinct"),
    "invalid op": (
        lambda op: Plan([op.op], lambda: build.create("arith.addf", [], [op.result.type]).results),
        "invalid op",
    ),
    "cycle": (lambda op: Plan([op.op], lambda: _users_result(op)) if len(op.nest.reads) == 1 else None, "depends on"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_an_exception_that_names_the_rule(mistake):
    function, message = MISTAKES[mistake]

    @rule("careless", on=Elementwise)
    def careless(op):
        return function(op)

    with pytest.raises(RuleError, match=f"rule 'careless' failed at .*:\\d+:\\d+: .*{message}"):
        optimize(TWO_OPS, "careless")


def test_a_rule_that_never_converges_is_stopped():
    @rule("restless", on=Elementwise)
    def restless(op):
        return Plan([op.op], lambda: generic(op.nest))

    with pytest.raises(FusionError, match="never converge: 'restless'"):
        optimize(TWO_OPS, "restless")


def test_a_plan_that_loses_is_declined_unless_forced(tmp_path):
    @rule("costly", on=Elementwise)
    def costly(op):
        return Plan([op.op], lambda: [op.nest.reads[0].source], gain=Gain(dispatches=-1))

    script = tmp_path / "script.mlir"
    script.write_text("""module attributes {transform.with_named_sequence} {
      func.func private @fusion.costly()
      transform.named_sequence @__transform_main(%m: !transform.any_op {transform.readonly}) {
        transform.apply_patterns to %m { func.call @fusion.costly() : () -> () } : !transform.any_op
        transform.yield
      }}""")
    declined = optimize(TWO_OPS, script=script)
    assert (declined.applied, declined.refused) == (set(), {"not-worth-it"})
    assert optimize(TWO_OPS, "costly").applied == {"costly"}


@pytest.mark.parametrize("limit", [0, 1, 5])
def test_the_counter_caps_the_rewrites(limit):
    report = optimize(text_of("residual_block_static"), max_rewrites=limit).report
    assert [decision.number for decision in report.applied] == list(range(1, limit + 1))


def test_every_decision_has_a_code_a_sentence_and_a_location():
    decisions = optimize(case("hz_third_needs_second")).report.decisions
    assert decisions
    assert all(each.code and " " in each.message and each.location.count(":") == 2 for each in decisions)


def test_output_is_the_same_in_every_process():
    text = text_of("residual_block_dynamic_batch").encode()
    first, second = (
        cli("compile", "-", "--compile-to=preprocessing", "--no-fallback", stdin=text).stdout for _ in range(2)
    )
    assert b"stream.executable" in first
    assert first == second
