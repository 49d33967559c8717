"""`opt` takes the flags of `mlir-opt`."""

import re

import onnx.parser
import pytest

from tests.support import MLP, ROOT, cli

CONSTANT = b"""func.func @table() -> tensor<4xi32> {
  %t = arith.constant dense<[5, 6, 7, 8]> : tensor<4xi32>
  return %t : tensor<4xi32>
}
"""


def dumps_in(done):
    return re.findall(
        r"^// -----// IR Dump After (.*) \(.*\.mlir:\d+:\d+\) //----- //\nmodule", done.stderr, re.MULTILINE
    )


@pytest.mark.parametrize(
    "flag",
    [
        "--rule=fuse-horizontal",
        "--iree-no-such-flag",
        "--mlir-print-value-users",
        "--mlir-print-ir-after=no-such-rule",
        "--mlir-elide-elementsattrs-if-larger=many",
    ],
)
def test_a_flag_that_would_do_nothing_is_a_usage_error(flag):
    done = cli("opt", MLP, flag)
    assert (done.returncode, done.stdout) == (2, b"")
    assert any(word.strip("-") in done.stderr for word in flag.split("="))


@pytest.mark.parametrize(
    "flags, sign",
    [
        (["--mlir-print-op-generic"], b'"arith.constant"()'),
        (["--mlir-print-op-generic=false", "--iree-input-type=auto"], b"= arith.constant dense<[5"),
        (["--mlir-elide-elementsattrs-if-larger", "3"], b"__elided__"),
        (["--mlir-print-debuginfo", "--mlir-print-local-scope"], b'tensor<4xi32> loc("-":2:8)'),
    ],
)
def test_printing_flags(flags, sign):
    assert sign in cli("opt", "-", *flags, stdin=CONSTANT).stdout


def test_the_ir_is_dumped_after_each_step_and_the_result_is_the_same():
    every = cli("opt", MLP, "--mlir-print-ir-after-all")
    assert every.stdout == cli("opt", MLP).stdout
    assert dumps_in(every)[:3] == ["narrow-products, hoist-layouts", "narrow-products", "transform.apply_cse"]
    assert dumps_in(cli("opt", MLP, "--mlir-print-ir-after=fuse-horizontal")) == dumps_in(every)[-1:]
    changed = dumps_in(cli("opt", MLP, "--mlir-print-ir-after-all", "--mlir-print-ir-after-change"))
    assert 0 < len(changed) < len(dumps_in(every))


def test_the_steps_of_a_users_script_are_dumped():
    done = cli("opt", MLP, f"--script={ROOT}/examples/scripts/tile_and_fuse.mlir", "--mlir-print-ir-after-all")
    assert any(each.startswith("transform.structured") for each in dumps_in(done))


def test_the_good_parts_are_printed_and_no_file_loses_the_bad_ones(tmp_path):
    model = tmp_path / "parts.mlir"
    model.write_bytes(text := b"// -----\n".join([CONSTANT, b"nonsense\n", CONSTANT, b"func.func @\n"]))
    done = cli("opt", model, "--split-input-file")
    assert (done.returncode, done.stdout.count(b"@table")) == (1, 2)
    assert re.findall(r"parts\.mlir:(\d+)", done.stderr) == ["6", "13"]
    assert cli("opt", model, "--split-input-file", "-o", model).returncode == 1
    assert model.read_bytes() == text


def test_bytecode_is_made_of_an_onnx_model(tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 17]> main (float[3] x) => (float[3] y) { y = Tanh (x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    bytecode = cli("opt", tmp_path / "model.onnx", "--emit-bytecode").stdout
    assert bytecode.startswith(b"ML\xefR")
    assert b"math.tanh" in cli("opt", "-", stdin=bytecode).stdout
