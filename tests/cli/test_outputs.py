"""A command that fails loses nothing, and says that it failed."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import iree_fusion_ext as fusion
from iree_fusion_ext.runtime.values import parse_values
from tests.support import EXAMPLE, ROOT

MODEL = """
func.func @main(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<9000xf32>) {
  %y = arith.negf %x : tensor<3xf32>
  %z = arith.constant dense<2.0> : tensor<9000xf32>
  return %y, %z : tensor<3xf32>, tensor<9000xf32>
}
"""
PROGRAM = [sys.executable, "-m", "iree_fusion_ext"]
needs_a_full_disk = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@pytest.fixture(scope="module")
def module():
    return fusion.compile_str(MODEL)


@pytest.fixture(autouse=True)
def folder(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    Path("m.mlir").write_text(MODEL)
    Path("m.vmfb").write_bytes(module)
    Path("link").symlink_to("m.vmfb")
    Path("earlier").write_text("earlier")
    Path("plugin.py").write_text("# Mine.")
    np.save("x.npy", np.float32([1, 2, 3]))
    safetensors.numpy.save_file({"w": np.ones(3)}, "w.safetensors")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def fails_and_loses_nothing(line, **keywords):
    before = contents()
    done = subprocess.run([*PROGRAM, *line.split()], stderr=subprocess.PIPE, text=True, **keywords)
    assert done.returncode in (1, 2)
    assert done.stderr.splitlines()[-1].startswith("iree-fusion: error: ")
    assert contents() == before
    return done.stderr


@pytest.mark.parametrize(
    "line, message",
    [
        ("run m.vmfb --output=@earlier --output=@absent/y", "no folder absent"),
        ("run m.vmfb --output=@earlier --output= --expected_output=3xf32=a", "does not hold"),
        ("run m.vmfb --output=@link --output=", "the model itself"),
        ("run m.mlir --output=+m.mlir --output=", "the model itself"),
        ("run m.vmfb --parameters=a=w.safetensors --output=+w.safetensors --output=", "also an archive"),
        ("run m.vmfb --output=@y.npy --output=@y.npy", "also another output"),
        ("run m.vmfb --output=+earlier --output=@earlier", "also another output"),
        ("compile m.mlir --plugin=plugin.py -o plugin.py", "also a plugin"),
        ("compile m.mlir --report=m.vmfb", "also another output"),
        ("opt m.mlir --report=m.mlir", "the model itself"),
        ("verify m.mlir --reproducer=m.mlir", "the model itself"),
        ("bench m.vmfb --json=m.vmfb", "the model itself"),
    ],
)
def test_an_output_overwrites_nothing_of_value(line, message):
    assert message in fails_and_loses_nothing(line)


def test_a_result_may_replace_its_input():
    subprocess.run([*PROGRAM, "run", "m.vmfb", "--input=@x.npy", "--output=@./x.npy", "--output="], check=True)
    assert np.load("x.npy").tolist() == [-1, -2, -3]


@needs_a_full_disk
@pytest.mark.parametrize(
    "line",
    [
        "run m.vmfb --output=@/dev/full --output=@earlier",
        "run m.vmfb --output=+earlier --output=@/dev/full",
        "run m.vmfb --output=- --output=@earlier",
        "compile m.mlir -o /dev/full",
        "opt m.mlir",
        "paths cmake",
        "--help",
    ],
)
def test_a_full_disk_is_a_failure(line):
    with Path("/dev/full").open("w") as full:
        assert "No space left" in fails_and_loses_nothing(line, stdout=full)


@pytest.mark.parametrize("outputs", ["--output=@x.npy --output=@earlier", "--output=@new --output=+earlier"])
def test_a_write_that_stops_half_way_is_undone(outputs):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "cannot write earlier" in fails_and_loses_nothing(f"run m.vmfb {outputs}", preexec_fn=limit)


def test_results_are_appended_and_permissions_kept():
    Path("y.npy").touch(0o600)
    subprocess.run([*PROGRAM, "run", "m.vmfb", "--input=@x.npy", "--output=@y.npy", "--output=+y.npy"], check=True)
    subprocess.run([*PROGRAM, "run", "m.vmfb", "--input=@x.npy", "--output=+x.npy", "--output="], check=True)
    arrays = [each.tolist() for each in parse_values(["@x.npy", "@y.npy"])]
    assert arrays == [[1, 2, 3], [-1, -2, -3], [-1, -2, -3], [2] * 9000]
    assert Path("y.npy").stat().st_mode & 0o777 == 0o600


@needs_a_full_disk
def test_the_api_loses_nothing_either():
    with pytest.raises(fusion.FusionError, match="No space left"):
        fusion.compile_str(MODEL, output_file="/dev/full")
    with pytest.raises(fusion.FusionError, match="write to another file"):
        fusion.compile_file("m.mlir", output_file="./m.mlir")
    assert Path("m.mlir").read_text() == MODEL


@pytest.mark.parametrize("nohup, send", [(False, os.kill), (False, os.killpg), (True, os.killpg)])
def test_a_hangup_leaves_nothing_behind_unless_it_is_ignored(nohup, send, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    process = subprocess.Popen(
        [*PROGRAM, "compile", EXAMPLE, "-o", "earlier", "--no-fallback"],
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL),
    )
    while not list(scratch.glob("*/statistics.json")) and process.poll() is None:
        time.sleep(0.01)
    send(process.pid, signal.SIGHUP)
    assert process.wait() == (0 if nohup else 1)
    assert (list(scratch.iterdir()), Path("earlier").read_bytes() != b"earlier") == ([], nohup)
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
