"""Each step from ops to loops can be printed, steered and checked."""

from dataclasses import replace

import pytest

from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Loop, divided
from iree_fusion_ext.kernel.kernel import Compute, Kernel, Store
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce
from iree_fusion_ext.kernel.verifier import InvalidKernelError, verify
from iree_fusion_ext.lowering import program
from iree_fusion_ext.lowering.program import WORD, Block, For, Kind, Op, Register
from tests.programs import Program
from tests.samples import text_of
from tests.support import Compiled, cli

SCRIPT = """
module attributes {transform.with_named_sequence} {
  func.func private @fusion.form_kernels()
  transform.named_sequence @schedule(%model: !transform.any_op {transform.readonly}) {
    transform.apply_patterns to %model { func.call @fusion.form_kernels() {OPTIONS} : () -> () } : !transform.any_op
    transform.yield
  }
}
"""


def layer():
    p = Program()
    return p.returning(p.relu(p.matmul(p.input(23, 40), p.weight(40, 70))))


@pytest.mark.parametrize(
    "options, printed",
    [
        ("vectors = 2, rows = 5", ["vectors = 2 of", "rows = 5 (tail: overlap)"]),
        ("vectors = 2, rows = 5, overlap = false", ["(tail: mask)", "(tail: peel 3)"]),
        ('vector = "i0", row = "i1"', ['vector = "i0"', 'row = "i1"']),
        ("rows = 3, kernels = {matmul_relu_23x70x40 = {rows = 5}, other = {rows = 4}}", ["rows = 5"]),
        ('order = ["i1", "i0"], unroll = 5', ['order = ["i1", "i0"]', "unroll = 5"]),
    ],
)
def test_a_script_sets_the_schedule(options, printed, tmp_path):
    p, script = layer(), tmp_path / "script.mlir"
    script.write_text(SCRIPT.replace("OPTIONS", options))
    text = cli("explain", "--kernels", f"--script={script}", "-", stdin=p.text.encode()).stdout.decode()
    assert [each for each in printed if each not in text] == []
    Compiled(p.text, script=script).check(p.inputs, p.expected)


def kernels_in(text, *rules, **options):
    return Compiled(text, *rules, flags=["--compile-to=preprocessing"], **options).module.count(b"flow.dispatch @")


def test_no_rule_makes_a_kernel_when_form_kernels_is_disabled():
    p = Program()
    assert kernels_in(p.returning(p.softmax(p.input(9, 40), 1)).text, "fuse-reductions", disable=["form-kernels"]) == 0


def test_forcing_form_kernels_overrides_its_costs():
    p = Program()
    padded = p.pad(p.input(1, 9, 9, 64), [0, 1, 1, 0], [0, 1, 1, 0])
    p.returning(p.conv("conv_2d_nhwc_hwcf", padded, p.weight(2, 2, 64, 64)))
    assert (kernels_in(p.text), kernels_in(p.text, "form-kernels")) == (2, 1)
    Compiled(p.text, "form-kernels").check(p.inputs, p.expected)


def test_a_script_without_form_kernels_is_priced_without_them(tmp_path):
    script = tmp_path / "script.mlir"
    script.write_text(SCRIPT.replace("form_kernels", "winograd").replace("{OPTIONS}", ""))
    text = text_of("wide_three_by_three_large_tiles")
    assert "no-kernels" in Compiled(text, script=script, flags=["--compile-to=preprocessing"]).refused


def test_a_change_that_correctness_needs_is_logged_and_cannot_be_switched_off():
    p = Program()
    p.returning(p.map("arith.addf", p.input(5, dynamic=[0]), p.input(5, dynamic=[0])))
    report = Compiled(p.text, rules=[], flags=["--compile-to=preprocessing"]).report
    assert [(each.rule, each.outcome, each.code) for each in report.decisions] == [
        ("legalize", "required", "check-sizes")
    ]
    assert cli("compile", "examples/layer.mlir", "--disable=legalize", "-o", "-").returncode == 2


@pytest.fixture
def copy():
    with modules.new_context(), mlir.Location.unknown():
        i, f32 = Loop(8), mlir.F32Type.get()
        yield Store(Load(Buffer("out", f32, 8), (i,)), Load(Buffer("in", f32, 8), (i,)))


def verified(store):
    verify(Kernel((Compute(tuple(store.target.loops), (store,)),)))


def test_the_verifier_finds_each_kind_of_mistake(copy):
    verified(copy)
    load, k = copy.value, Loop(2, reduction=True)
    mistakes = {
        "reaches from 1 to 8 of 8": replace(load, index=(load.address + 1,)),
        "outside of itself": replace(load, index=(k,)),
        "i32 is stored as a f32": scalars.number(0, mlir.IntegerType.get_signless(32)),
        "inside another": Reduce.of("arith.addf", [k], load, Reduce.of("arith.addf", [Loop(2, True)], load, load)),
    }
    for message, value in mistakes.items():
        with pytest.raises(InvalidKernelError, match=message):
            verified(replace(copy, value=value))


def test_the_verifier_of_loops_finds_each_kind_of_mistake():
    counter, one, four = Register(WORD), Register(Kind("f32")), Register(Kind("f32", 4))
    defined = [Op("constant", one, (), 1), Op("broadcast", four, (one,))]
    mistakes = {
        "before its definition": For(counter, 0, Register(WORD), 1, Block()),
        "mixes numbers of lanes": Op("arith.addf", Register(four.kind), (one, four)),
        "does not yield": For(counter, 0, 8, 1, Block([], [four]), [one], [Register(one.kind)], [Register(one.kind)]),
    }
    program.verify(program.Program(Block(defined), 1, Block()))
    for message, statement in mistakes.items():
        with pytest.raises(InvalidKernelError, match=message):
            program.verify(program.Program(Block([*defined, statement]), 1, Block()))


def test_polynomials_divide_exactly_or_not_at_all():
    h, w = Register(WORD), Register(WORD)
    assert divided((h + 2) * (w + 1) * 6, (w + 1) * 2) == (h + 2) * 3
    assert divided(h * w + 1, w) is None
    assert divided(h * 3, 2) is None
