"""Two compilations of one model give the same bytes, which name no temporary file."""

import tempfile

import onnx
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import parsed
from tests.support import MLP, cli

LOOK_UP = parsed("""(float[9, 8] table, int64[n] ids, double[n] x) => (float[n, 3] y, int64[n, 3] at, double[n] z) {
    rows = Gather(table, ids)
    three = Constant <value_ints = [3]> ()
    y, at = TopK(rows, three)
    z = Neg(x) }""")


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("ephemeral")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))


def assert_alike(first, second):
    assert b"ephemeral" not in first
    assert first == second


@pytest.mark.parametrize("target", ["cpu", "vulkan:rdna3", "cuda:sm_80"])
def test_from_memory(target, temporary):
    for model in (MLP.read_text(), LOOK_UP):
        assert_alike(*(fusion.compile_str(model, target=target, cache=False, fallback=False) for _ in range(2)))


def test_from_stdin(temporary):
    assert_alike(*(cli("compile", "-", "--no-cache", stdin=MLP.read_bytes()).stdout for _ in range(2)))


def test_a_bundle(tmp_path, temporary):
    onnx.save(LOOK_UP, tmp_path / "model.onnx")
    contents = []
    for name in ("first", "second"):
        assert cli("bench", tmp_path / "model.onnx", "--no-cache", f"--export={tmp_path / name}").returncode == 0
        contents.append(b"".join(path.read_bytes() for path in sorted((tmp_path / name).iterdir())))
    assert_alike(*contents)
