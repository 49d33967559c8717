"""The manual's examples work as they are written."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support import MLP, ROOT, cli, optimize

PAGES = sorted((ROOT / "docs").glob("*.md"))


def blocks(language):
    return {
        page.stem: found
        for page in PAGES
        if (found := re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))
    }


@pytest.fixture
def folder(tmp_path):
    for name in ("examples", "iree_fusion_ext", "transforms"):
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


@pytest.mark.parametrize("page", blocks("sh"))
def test_commands(page, folder):
    for line in "".join(blocks("sh")[page]).splitlines():
        done = cli(*shlex.split(line)[1:], cwd=folder)
        assert done.returncode == 0, f"{line}: {done.stderr}"


def test_the_api_example(folder):
    done = subprocess.run(
        [sys.executable, "-c", *blocks("python")["python-and-cmake"]], cwd=folder, capture_output=True, check=True
    )
    assert done.stdout.count(b"linalg.map") == 1


def test_the_rule_example(folder):
    (folder / "plugin.py").write_text(blocks("python")["writing-a-rule"][0])
    model = (
        MLP.read_text()
        .replace("arith.divf %value, %eight", "arith.negf %n")
        .replace("      %quotient =", "%n = arith.negf %value : f32\n%quotient =")
    )
    rewritten = cli(
        "opt", "-", "--plugin=plugin.py", "--rules=cancel-negations", stdin=model.encode(), cwd=folder
    ).stdout
    assert b"linalg.yield %in :" in rewritten
    assert b"arith.negf" not in rewritten


def test_the_guarded_merge_is_the_tested_file():
    text = (ROOT / "examples" / "plugin" / "merge_products.py").read_text()
    assert text in blocks("python")["writing-a-rule"] and len(text.splitlines()) <= 8


def test_the_pytorch_example(folder):
    pytest.importorskip("onnxscript", reason="the extra `zoo` is not installed")
    assert b"[4, 128]" in subprocess.check_output([sys.executable, "-c", *blocks("python")["pytorch"]], cwd=folder)


def test_the_table_of_packages_is_complete():
    listed = re.findall(r"(?m)^\| `([a-z]+)` \|", (ROOT / "docs" / "architecture.md").read_text())
    assert set(listed) == {path.parent.name for path in (ROOT / "iree_fusion_ext").glob("*/__init__.py")}


def test_the_walkthrough_shows_what_is_printed():
    printed = cli("explain", MLP, "--target=cpu:znver4", "--kernels").stdout.decode()
    assert [block for block in blocks("text")["walkthrough"] if block not in printed] == []


def test_the_script_example(folder):
    (folder / "script.mlir").write_text(*blocks("mlir")["scripts"])
    assert optimize(MLP.read_text(), script=folder / "script.mlir").count("linalg.matmul") == 1
