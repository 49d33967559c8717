import re

import pytest

from iree_fusion_ext.authoring import Structured, rule
from iree_fusion_ext.ir import graph, module
from iree_fusion_ext.rules import regions
from tests.encoded import BUBBLING, encoded_matmul, widened
from tests.programs import Program
from tests.samples import text_of
from tests.support import Compiled, Stock, case, case_data, optimize


def _encodings(text):
    """The type of each set_encoding, and whether it is inside a region."""
    parsed = module.parse(text, module.new_context())
    return sorted(
        (str(op.result.type), op.parent.name == "flow.dispatch.region")
        for op in module.ops_named(parsed, "iree_encoding.set_encoding")
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", BUBBLING)
def test_encodings_end_outside_on_the_narrow_data(name, dynamic):
    result = optimize(encoded_matmul(BUBBLING[name], dynamic=dynamic).text, "hoist-encodings")
    assert "bubble-up" in result.applied
    assert not any(
        inside or kind.startswith(("tensor<5x7xf32", "tensor<f32")) for kind, inside in _encodings(result.text)
    )
    assert "unset_encoding" in result.text.partition("flow.dispatch.region")[2].partition("flow.return")[0]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ["widened", "per_column"])
def test_agrees_with_irees_pass(name, dynamic):
    text = encoded_matmul(BUBBLING[name], dynamic=dynamic).text
    oracle = module.parse(text, module.new_context())
    module.run_passes(oracle, "iree-dispatch-creation-hoist-encoding-ops")
    assert _encodings(optimize(text, "hoist-encodings").text) == _encodings(str(oracle))


def test_users_of_one_encoding_share_it():
    text = encoded_matmul(widened).text
    region = re.search(r"%v\d+ = flow\.dispatch\.region.*flow\.return[^\n]*\n\}\n", text, re.DOTALL)[0]
    name = region.partition(" ")[0]
    again = region.replace("%v", "%again")
    twice = text.replace(
        region, f"{region}{again}%sum = arith.addf {name}, {name.replace('%v', '%again')} : tensor<9x7xf32>\n"
    )
    result = optimize(twice.replace(f"return {name} :", "return %sum :"), "hoist-encodings")
    assert (result.count("flow.dispatch.region"), result.count("iree_encoding.set_encoding")) == (2, 2)


@pytest.fixture
def sink_last():
    """A rule that hoists, once, the last linalg op of a region."""
    done = []

    @rule("sink-last", on=Structured, stage="dispatch")
    def sink(op):
        if done or op.op.parent.name != "flow.dispatch.region" or graph.users(op.result)[0].name != "flow.return":
            return None
        done.append(True)
        return regions.hoist_out(op.op)


def test_any_op_sinks_below_with_every_mix_of_operands(sink_last):
    result = optimize(case("enc_hoist_below_several_operands"), "sink-last")
    inside, _, below = result.text.partition("flow.return")
    assert (inside.count("linalg.generic"), below.count("linalg.generic")) == (2, 1)
    assert ":2 = flow.dispatch.region" in inside
    Stock(result.text).check(*case_data("enc_hoist_below_several_operands"))


def test_sinking_carries_dynamic_sizes_and_keeps_the_count_region(sink_last):
    p = Program()
    x = p.input(4, 5, dynamic=[0])
    rows = p.size(x, 0)
    name = p.emit(f"flow.dispatch.region[{rows}] -> ({x.type}{{{rows}}}) {{")
    last = p.transpose(p.transpose(p.map("arith.negf", x), 1, 0), 1, 0)
    p.lines.append(
        f"flow.return {last.name} : {x.type}\n}} count(%n: index) -> (index, index, "
        f"index) {{\nflow.return %n, %n, %n : index, index, index\n}}"
    )
    result = optimize(p.returning(type(x)(name, last.array, x.dynamic)).text, "sink-last")
    assert re.search(r"flow.dispatch.region\[%\w+\] -> \(tensor<5x\?xf32>\{%\w+\}\)", result.text)
    assert "linalg.transpose" in result.text.partition("count(")[2]


def test_dead_results_are_dropped():
    text = case("enc_hoist_below_several_operands").replace("return %d#0, %d#1", "return %d#1, %d#1")
    assert ":2 = flow" not in optimize(text, "hoist-encodings").text


def test_an_epilogue_runs_on_the_encoded_result():
    assert "encode-epilogue" in Compiled(text_of("epilogue_of_an_encoded_matmul_dynamic"), "hoist-encodings").applied


def test_an_epilogue_that_padding_or_order_would_upset_stays_plain():
    result = Compiled(text_of("division_and_position_after_encoded_matmuls"), "hoist-encodings")
    assert "encode-epilogue" not in result.applied
    assert {"divides-by-padding", "uses-position"} <= set(result.refused)


PLAIN_EPILOGUES = {
    "other-users": lambda p, y: p.map("arith.addf", p.map("arith.negf", y), y),
    "not-a-broadcast": lambda p, y: p.transpose(y, 1, 0),
    "needed-inside": lambda p, y: p.map("arith.addf", y, p.map("arith.negf", p.input(7, 7))),
}


@pytest.mark.parametrize("code", PLAIN_EPILOGUES)
def test_an_epilogue_that_cannot_be_encoded_says_why(code):
    program = encoded_matmul(widened, rows=7, epilogue=PLAIN_EPILOGUES[code])
    result = optimize(program.text, "hoist-encodings")
    assert code in result.refused
    assert "encode-epilogue" not in result.applied
    Stock(result.text).check(program.inputs, program.expected)
