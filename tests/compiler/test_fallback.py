import pytest

from iree_fusion_ext.authoring import Apply, Elementwise, Plan, rule
from iree_fusion_ext.compiler.iree import IreeError
from iree_fusion_ext.errors import RuleError
from iree_fusion_ext.ir import build, scalars
from tests.programs import Program
from tests.support import Compiled


@pytest.fixture
def program():
    p = Program()
    return p.returning(
        p.map("math.absf", p.map("arith.negf", p.input(3, 5))),
        p.map("arith.mulf", p.map("math.absf", p.input(4)), p.input(4)),
    )


def _negates(op):
    return any(node.name == "arith.negf" for node in scalars.find(Apply, op.nest.values))


def test_a_rule_that_raises_is_left_out_there(program, caplog):
    @rule("fragile", on=Elementwise)
    def fragile(op):
        return 1 / 0 if _negates(op) else None

    compiled = Compiled(program.text, "fragile", "fuse-elementwise", fallback=True).check(
        program.inputs, program.expected
    )
    assert "left out fragile at" in compiled.report.fallbacks[0]
    assert "ZeroDivisionError" in caplog.text
    assert "fuse-producers" in compiled.applied
    with pytest.raises(RuleError):
        Compiled(program.text, "fragile")


def test_the_rewrite_that_iree_rejects_is_found_and_left_out(program):
    @rule("unlowerable", on=Elementwise)
    def unlowerable(op):
        def make():
            return build.create(
                "builtin.unrealized_conversion_cast", [op.nest.reads[0].source, build.index_value(0)], [op.result.type]
            ).results

        return Plan([op.op], make) if _negates(op) else None

    compiled = Compiled(program.text, "fuse-elementwise", "unlowerable", fallback=True).check(
        program.inputs, program.expected
    )
    assert [note.split()[:3] for note in compiled.report.fallbacks] == [["left", "out", "unlowerable"]]
    assert "fuse-producers" in compiled.applied
    with pytest.raises(IreeError):
        Compiled(program.text, "unlowerable")


def test_a_hang_ends_as_stock(program):
    compiled = Compiled(program.text, fallback=True, timeout=0.001).check(program.inputs, program.expected)
    assert compiled.report.fallbacks == ["compiled as stock IREE does, because: iree-compile did not finish in 0 s"]
