from tests.programs import Program
from tests.samples import text_of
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


def test_a_costly_producer_with_other_users_fuses_only_when_forced():
    p = Program()
    shared = p.map("math.exp", p.input(4, 5))
    p.returning(p.map("arith.negf", shared), shared)
    assert optimize(p.text).count("math.exp") == 1
    assert "other-users" in optimize(p.text).refused
    assert optimize(p.text, "fuse-elementwise").count("math.exp") == 2


def test_a_cheap_producer_fuses_into_all_of_its_users():
    p = Program()
    shared = p.map("arith.negf", p.input(4, 5))
    result = optimize(p.returning(p.map("math.exp", shared), p.map("math.tanh", shared)).text)
    assert (result.count("linalg.generic"), result.count("arith.negf")) == (2, 2)
