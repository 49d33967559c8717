import numpy as np
import onnx
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.authoring import Apply, Elementwise, Plan, rule
from iree_fusion_ext.compiler.iree import IreeError
from iree_fusion_ext.errors import RuleError
from iree_fusion_ext.ir import build, scalars
from tests.onnx_models import given, normal, one_node
from tests.programs import Program
from tests.support import Compiled, cli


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


def test_a_hang_ends_without_any_rule(program):
    compiled = Compiled(program.text, fallback=True, timeout=0.001).check(program.inputs, program.expected)
    assert compiled.report.fallbacks == ["compiled without any rule, because: iree-compile did not finish in 0 s"]


def test_the_last_resort_keeps_its_names_and_its_checks(tmp_path):
    table = normal(10, 16)
    onnx.save(one_node("Gather", table, given([0, 9]))[0], tmp_path / "model.onnx")
    assert "compiled without any rule" in cli("compile", tmp_path / "model.onnx", "--timeout=0.001").stderr
    program = fusion.load(tmp_path / "model.vmfb")
    np.testing.assert_array_equal(program(x1=np.int64([3, -1]))["y0"], table[[3, -1]])
    with pytest.raises(fusion.FusionError, match="outside a table of 10 entries"):
        program(x1=np.int64([0, 10**8]))
