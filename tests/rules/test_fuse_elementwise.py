import numpy as np
import pytest

from tests.programs import Program
from tests.samples import SAMPLES, text_of
from tests.support import case, optimize

DIAMOND = """
!t = tensor<3x5xf32>
func.func @main(%a: !t, %b: !t) -> !t {
  %e = tensor.empty() : !t
  %flags = tensor.empty() : tensor<3x5xi1>
  %x = linalg.elementwise <tanh> ins(%a : !t) outs(%e : !t) -> !t
  %y = linalg.map { math.exp } ins(%b : !t) outs(%e : !t)
  %less = linalg.map ins(%x, %y : !t, !t) outs(%flags : tensor<3x5xi1>) (%p: f32, %q: f32, %o: i1) {
    %c = arith.cmpf olt, %p, %q : f32
    linalg.yield %c : i1
  }
  %copy = linalg.copy ins(%y : !t) outs(%e : !t) -> !t
  %r = linalg.map { arith.select } ins(%less, %x, %copy : tensor<3x5xi1>, !t, !t) outs(%e : !t)
  return %r : !t
}
"""


def test_a_diamond_becomes_one_named_op_that_computes_nothing_twice():
    for result in (optimize(DIAMOND), optimize(DIAMOND, "fuse-elementwise")):
        assert [result.count(op) for op in ("linalg.map", "linalg.generic", "math.tanh", "math.exp")] == [1, 0, 1, 1]


def test_stacked_diamonds_keep_their_size():
    result = optimize(case("ew_stacked_diamonds"))
    assert (result.count("linalg.map"), result.count("arith.xori"), result.count("arith.addi")) == (1, 12, 24)


def test_other_maps_give_a_generic():
    result = optimize(text_of("transposed_and_broadcast_chain_dynamic"), "fuse-elementwise")
    assert [result.count(op) for op in ("linalg.generic", "linalg.transpose", "linalg.broadcast")] == [1, 0, 0]


def test_splats_fold_into_the_body():
    assert "dense<" not in optimize(text_of("mixed_element_types"), "fuse-elementwise").text


def _shared_by_reductions(op):
    p = Program()
    shared = p.map(op, p.input(4, 5))
    return p.returning(p.reduce("arith.addf", shared, "ij->i"), p.reduce("arith.addf", shared, "ij->j")).text


def test_a_costly_producer_is_computed_twice_only_when_forced():
    text = _shared_by_reductions("math.exp")
    assert optimize(text).count("math.exp") == 1
    assert "other-users" in optimize(text).refused
    assert optimize(text, "fuse-elementwise").count("math.exp") == 2


def test_a_cheap_producer_fuses_into_all_of_its_users():
    assert optimize(_shared_by_reductions("arith.negf")).count("linalg.generic") == 2


@pytest.mark.parametrize("rules", [(), ("fuse-elementwise",)], ids=["default", "forced"])
class TestKinds:
    @pytest.mark.parametrize("name", ["producer_that_is_returned_too_static", "producer_that_is_returned_too_dynamic"])
    def test_a_producer_with_several_users_is_one_of_several_results(self, name, rules):
        result = optimize(text_of(name), *rules)
        assert (result.count("linalg.generic"), result.count("arith.mulf")) == (1, 1)
        assert ":3 = linalg.generic" in result.text

    def test_a_result_that_only_the_joined_users_needed_is_dropped(self, rules):
        p = Program()
        shared = p.map("math.exp", p.input(4, 5))
        result = optimize(p.returning(p.map("arith.negf", shared), p.map("math.tanh", shared)).text, *rules)
        assert (result.count("math.exp"), ":2 = linalg.generic" in result.text) == (1, True)

    @pytest.mark.parametrize("name", [name for name in SAMPLES if name.startswith("gather_of")])
    def test_a_table_is_computed_only_where_it_is_looked_up(self, name, rules):
        result = optimize(text_of(name), *rules)
        assert (result.count("linalg.generic"), result.count("linalg.transpose")) == (1, 0)

    def test_a_product_reads_through_transposes(self, rules):
        assert optimize(text_of("transposes_before_a_product"), *rules).count("linalg.transpose") == 0


def test_a_producer_that_is_read_and_also_looked_up_stays_apart():
    p = Program()
    x = p.map("math.exp", p.input(4))
    body = f"%c = arith.constant 0 : index\n%e = tensor.extract {x.name}[%c] : {x.type}\n%r = arith.subf %a0, %e : f32"
    p.returning(p.generic("i->i", [x], p.empty_like(x), body, x.array - x.array[0]), x)
    assert "different-axes" in optimize(p.text).refused


TABLES = {
    "other-users": lambda p: [table := p.relu(p.input(30, 5)), table],
    "recomputed": lambda p: [p.relu(p.input(3, 5))],
    "constant-producer": lambda p: [p.relu(p.weight(30, 5))],
    "reshape-mixes-axes": lambda p: [p.collapse(p.relu(p.input(6, 5, 5)), [0, 1], [2])],
}


@pytest.mark.parametrize("code", TABLES)
def test_a_table_that_is_computed_whole_has_a_reason(code):
    p = Program()
    table, *others = TABLES[code](p)
    result = optimize(p.returning(p.rows_of(table, p.input(array=np.int32([2, 0, 1, 1]))), *others).text)
    assert code in result.refused
    assert "fuse-into-look-ups" not in result.applied
