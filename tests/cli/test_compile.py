import codecs
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import iree_fusion_ext as fusion
from iree_fusion_ext.engine.rule import REGISTRY
from runtime_tests.workarounds.faults import keep_reads_before_updates
from tests.programs import Program
from tests.support import EXAMPLE, ROOT, assert_results, case, case_data, cli

NAME = "ew_named_op_two_users"
MODEL = case(NAME)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "my modèl.mlir").write_text(MODEL)
    return tmp_path / "my modèl.mlir"


def assert_right(module):
    inputs, expected = case_data(NAME)
    for result, want in zip(fusion.load(module)(*inputs), expected, strict=True):
        np.testing.assert_array_equal(result, want)


def test_writes_beside_the_model_and_reports(model):
    done = cli(
        "compile",
        "--iree-llvmcpu-target-cpu",
        "haswell",
        model,
        "--report",
        model.with_suffix(".json"),
        "--no-fallback",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", "")
    assert_right(model.with_suffix(".vmfb"))
    report = json.loads(model.with_suffix(".json").read_text())
    assert report["version"] == 1
    assert report["dispatch_count"] > 0
    assert report["iree_flags"][-2:] == ["--iree-llvmcpu-target-cpu", "haswell"]
    assert "--iree-llvmcpu-target-cpu=host" not in report["iree_flags"]
    assert all(each["location"].startswith(str(model)) for each in report["decisions"])


@pytest.mark.parametrize(
    "saved",
    [MODEL.encode(), codecs.BOM_UTF8 + MODEL.replace("\n", "\r\n").encode(), "bytecode"],
    ids=["text", "windows", "bytecode"],
)
def test_pipes(saved, model):
    stdin = cli("opt", model, "--rules=none", "--emit-bytecode").stdout if saved == "bytecode" else saved
    assert_right(cli("compile", "-", "--no-fallback", stdin=stdin).stdout)


def test_opt_keeps_dialects_names_and_locations(model):
    text = cli("opt", model, "--mlir-print-debuginfo").stdout.decode()
    assert "func.func @main" in text
    assert 'l.mlir":15:8' in text


def test_split_input_and_flag_files(tmp_path):
    (tmp_path / "flags").write_text("# comment\n--split-input-file\n--rules=fuse-elementwise\n")
    parts = cli(
        "opt", "-", f"--flagfile={tmp_path / 'flags'}", stdin=f"{MODEL}// -----\n{MODEL}".encode()
    ).stdout.split(b"// -----")
    assert [part.count(b"func.func @main") for part in parts] == [1, 1]


@pytest.mark.parametrize("phase", ["input", "preprocessing", "flow"])
def test_stops_and_resumes_at_a_phase(model, phase):
    partial = cli("compile", model, f"--compile-to={phase}", "--no-fallback").stdout
    assert_right(cli("compile", "-", f"--compile-from={phase}", "--no-fallback", stdin=partial).stdout)


@pytest.mark.parametrize("phase", ["preprocessing", "flow"])
def test_resuming_keeps_the_flags_of_workarounds(phase):
    p = Program()
    p.returning(*keep_reads_before_updates(p))
    partial = cli("compile", "-", f"--compile-to={phase}", "--no-fallback", stdin=p.text.encode()).stdout
    module = cli("compile", "-", f"--compile-from={phase}", "--no-fallback", stdin=partial).stdout
    assert_results(fusion.load(module, device="local-sync")(*p.inputs), p.expected)


def test_reads_onnx_with_external_data(tmp_path):
    weights = np.arange(35 * 40, dtype=np.float32).reshape(35, 40) % 5
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", size])
        for name, size in (("x", 35), ("y", 40))
    )
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "net", [x], [y], [numpy_helper.from_array(weights, "w")]
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]),
        tmp_path / "net.onnx",
        save_as_external_data=True,
    )
    assert cli("compile", tmp_path / "net.onnx", "--no-fallback").returncode == 0
    np.testing.assert_array_equal(fusion.load(tmp_path / "net.vmfb")(weights.T[:9].copy())[0], weights.T[:9] @ weights)
    assert cli("run", tmp_path / "net.vmfb", "--dims=3").stdout.startswith(b"result[0]: 3x40xf32=")


def test_reads_stablehlo():
    text = (
        b"func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> { %y = stablehlo.add "
        b"%x, %x : tensor<3xf32>\n return %y : tensor<3xf32> }"
    )
    assert cli("run", "-", "--input=3xf32=1,2,-3", stdin=text).stdout == b"result[0]: 3xf32=2 4 -6\n"
    assert b"linalg." in cli("opt", "-", stdin=text).stdout
    assert cli("run", "-", "--input=3xf32=1", "--expected_output=3xf32=2 2 2.03", stdin=text).returncode == 1


def test_lists_the_rules():
    assert [line for line in cli("rules").stdout.decode().splitlines() if line[0] != " "] == sorted(REGISTRY)


BAD_MODELS = {
    "empty": (b"", "is empty"),
    "truncated": (MODEL.encode()[:900], r"bad.mlir:"),
    "binary": (bytes(range(256)), "binary"),
    "utf-16": (MODEL.encode("utf-16"), "UTF-16"),
    "ill-typed": (MODEL.replace("0.0 : f32", "0 : i32").encode(), "bad.mlir:"),
    "cut bytecode": (b"ML\xefR\x0dMLIR", "bad.mlir"),
    "nested": (b"[" * 200_000, "nested 200000 deep"),
    "linalg.add": (MODEL.replace("linalg.map { arith.maximumf }", "linalg.add").encode(), "linalg.elementwise <add>"),
    "transposed": (
        case("hz_differing_inits").replace("linalg.matmul", "linalg.matmul_transpose_b").encode(),
        "indexing_maps",
    ),
    "old map": (MODEL.replace(", %o: f32)", ")").encode(), "one more argument"),
}


@pytest.mark.parametrize("command", ["compile", "opt"])
@pytest.mark.parametrize("name", BAD_MODELS)
def test_a_bad_model_is_named_and_loses_nothing(name, command, tmp_path):
    contents, message = BAD_MODELS[name]
    (tmp_path / "bad.mlir").write_bytes(contents)
    (tmp_path / "out").write_text("earlier")
    done = cli(command, tmp_path / "bad.mlir", "-o", tmp_path / "out")
    assert (done.returncode, done.stdout, (tmp_path / "out").read_text()) == (1, b"", "earlier")
    assert message in done.stderr
    assert "bad.mlir" in done.stderr


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        (["--rules=fuse-everything"], 2, "no rule 'fuse-everything'"),
        (["--disable=nothing"], 2, "no rule 'nothing'"),
        (["--target=tpu"], 2, "no target 'tpu'"),
        (["--target=rocm:gfx1"], 2, "gfx942"),
        (["--iree-no-such-flag"], 2, "iree-no-such-flag"),
        (["--script=absent.mlir"], 1, "absent.mlir: No such file"),
        (["--plugin=README.md"], 1, "README.md"),
        (["-o", "absent/out.vmfb"], 1, "there is no folder absent"),
        (["second.mlir"], 2, "give one model"),
    ],
)
def test_bad_usage(model, arguments, code, message):
    done = cli("compile", model, *arguments)
    assert done.returncode == code
    assert message in done.stderr


def test_ctrl_c_leaves_nothing_behind(tmp_path):
    scratch, output = tmp_path / "scratch", tmp_path / "out.vmfb"
    scratch.mkdir()
    output.write_text("earlier")
    command = [sys.executable, "-m", "iree_fusion_ext", "compile", EXAMPLE, "-o", output]
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background jobs ignore it.
    )
    # IREE writes its statistics before it generates code, so it is running when the signal comes.
    while not list(scratch.glob("*/statistics.json")) and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (b"iree-fusion: error: interrupted\n", 1)
    assert (list(scratch.iterdir()), output.read_text()) == ([], "earlier")
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_shows_progress_on_a_terminal(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "iree_fusion_ext", "compile", tmp_path / EXAMPLE.name]
    with subprocess.Popen(command, cwd=ROOT, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while chunk := os.read(reader, 4096):
                shown += chunk
    assert b"generating code" in shown
