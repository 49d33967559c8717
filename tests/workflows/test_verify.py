import numpy as np
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.runtime.compare import differences
from tests.programs import Program
from tests.support import case, cli

PLANTED = """
from iree_fusion_ext.authoring import *
from iree_fusion_ext.ir import scalars

@rule("planted", on=Elementwise)
def planted(op):
    def change(node):
        if getattr(node, "name", "") != "arith.subf":
            return node
        a, b = node.arguments
        return {WRONG}
    nest = op.nest.rewritten(change)
    return Plan([op.op], lambda: generic(nest)) if nest.values != op.nest.values else None
"""
WRONG = {
    "swapped": 'apply("arith.addf", b, apply("arith.negf", a))',
    "a little off": 'apply("arith.addf", a, apply("arith.mulf", b, number(-1.002, a.type)))',
    "not a number": 'apply("arith.divf", apply("arith.addf", a, apply("arith.negf", a)), number(0, a.type))',
}


@pytest.mark.parametrize("kind", WRONG)
def test_a_planted_fault_is_caught_named_and_reproduced(kind, tmp_path):
    p = Program()
    hidden = p.relu(p.matmul(p.input(5, 7), p.input(7, 9)))
    p.returning(p.map("arith.subf", p.input(5, 9), hidden))
    (tmp_path / "model.mlir").write_text(p.text)
    (tmp_path / "planted.py").write_text(PLANTED.replace("{WRONG}", WRONG[kind]))
    plugin = f"--plugin={tmp_path / 'planted.py'}"
    done = cli("verify", tmp_path / "model.mlir", plugin, "--rules=fuse-elementwise,planted,form-kernels")
    assert done.returncode == 1
    assert f"by rule 'planted' at {tmp_path / 'model.mlir'}:" in done.stdout.decode()
    assert "worst element" in done.stdout.decode()
    assert "matmul" not in (tmp_path / "model.reproducer.mlir").read_text()
    assert cli("verify", tmp_path / "model.reproducer.mlir", plugin, "--rules=planted").returncode == 1


HALF_A_JOB = """
from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.tensors import OneSource

class Placeholder(OneSource):
    ROOTS = ("builtin.unrealized_conversion_cast",)

@rule("begin", on=Elementwise)
def begin(op):
    if getattr(op.nest.values[0], "name", "") == "arith.negf":
        operands = lambda: [op.nest.reads[0].source, build.index_value(0)]
        return Plan([op.op], lambda: build.create(*Placeholder.ROOTS, operands(), [op.result.type]).results)

@rule("finish", on=Placeholder)
def finish(op):
    negated = Nest.elementwise(op.result.type.shape, lambda index: apply("arith.negf", Read(op.source, index)))
    return Plan([op.op], lambda: generic(negated))
"""


@pytest.mark.parametrize("rules", ["begin,finish,planted", "begin,planted,finish", "planted,begin,finish"])
def test_bisection_steps_past_rewrites_that_iree_cannot_compile(rules, tmp_path):
    p = Program()
    p.returning(p.map("arith.negf", p.input(5, 9)), p.map("arith.subf", p.input(5, 9), p.input(5, 9)))
    (tmp_path / "model.mlir").write_text(p.text)
    (tmp_path / "planted.py").write_text(PLANTED.replace("{WRONG}", WRONG["swapped"]) + HALF_A_JOB)
    done = cli("verify", tmp_path / "model.mlir", f"--plugin={tmp_path / 'planted.py'}", f"--rules={rules}")
    assert done.returncode == 1
    assert "by rule 'planted' at" in done.stdout.decode()


def test_a_wrong_expectation_is_not_blamed_on_a_rule():
    p = Program()
    p.returning(p.relu(p.input(4, 5)))
    assert fusion.verify(p.text, p.inputs, p.expected).ok
    outcome = fusion.verify(p.text, p.inputs, [p.expected[0] + 1])
    assert (outcome.ok, outcome.fault.owner) == (False, "model")


def test_a_miscompile_by_stock_iree_is_not_blamed_on_a_rule():
    flags = ["--iree-opt-data-tiling", "--iree-dispatch-creation-block-matmul-producer-fusion=false"]
    done = cli("verify", "-", *flags, stdin=case("enc_padding_stops_being_zero").encode())
    assert done.returncode == 1
    assert b"stock IREE is wrong" in done.stdout


def test_token_ids_stay_in_the_table():
    p = Program()
    ids, table = p.input(200, dtype=np.int32), p.weight(3)
    body = f"%i = arith.index_cast %a0 : i32 to index\n%r = tensor.extract {table.name}[%i] : {table.type}"
    p.returning(p.generic("i->i", [ids], p.empty([200], np.float32), body, 0))
    assert fusion.load(fusion.compile_str(p.text)).function().input_limits == {0: 3}
    assert fusion.verify(p.text).ok


@pytest.mark.parametrize(
    "actual, expected, ok",
    [
        (np.float32([1, np.nan, np.inf]), [1, np.nan, np.inf], True),
        (np.float32([1, np.inf]), [1, -np.inf], False),
        (np.float32([1, np.nan]), [1, 0], False),
        (np.float32([1.001]), [1], False),
        (np.float16([1.001]), [1], True),
        (np.float16([1.01]), [1], False),
        (np.int64([2**60 + 1]), [2**60], False),
    ],
)
def test_tolerances_follow_the_element_type(actual, expected, ok):
    assert differences([actual], [np.array(expected, actual.dtype)])[0].ok == ok


def test_a_difference_from_data_tiling_alone_is_not_blamed_on_a_rule():
    p, random = Program(), np.random.default_rng(0)
    x, w = (
        p.input(*shape, array=random.standard_normal(shape).astype(np.float16)) for shape in [(128, 1536), (1536, 1536)]
    )
    p.returning(p.matmul(x, w))
    fault = fusion.verify(p.text, p.inputs).fault
    assert (fault.owner, fault.rewrite) == ("unknown", None)
