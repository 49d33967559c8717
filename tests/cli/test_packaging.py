"""The wheel, outside the checkout: with the compiler, without it, and from CMake."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import pytest

from tests.support import EXAMPLE, MLP, ROOT, cli


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, ROOT], check=True)
    return folder


def test_the_installed_package_runs_the_main_job(installed, tmp_path):
    assert cli("paths", "transforms", cwd=installed).stdout.decode().strip() == str(
        installed / "iree_fusion_ext" / "transforms"
    )
    assert cli("compile", EXAMPLE, "-o", tmp_path / "cnn.vmfb", "--no-fallback", cwd=installed).returncode == 0
    assert cli("run", tmp_path / "cnn.vmfb", cwd=installed).stdout.startswith(b"result[0]: 1x32xf32=")


@pytest.fixture
def small_install(installed, tmp_path):
    """Runs Python with this package, IREE's runtime and what that needs, and nothing else."""
    packages, bare = Path(sysconfig.get_path("purelib")), tmp_path / "bare"
    (bare / "iree").mkdir(parents=True)
    for pattern in ("numpy*", "ml_dtypes*", "iree/runtime", "iree/_runtime*"):
        for each in packages.glob(pattern):
            (bare / each.relative_to(packages)).symlink_to(each)

    def run(*arguments):
        command = [sys.executable, "-S", *arguments]
        return subprocess.run(
            command, cwd=installed, env=os.environ | {"PYTHONPATH": str(bare)}, capture_output=True, text=True
        )

    return run


def test_a_module_runs_where_there_is_no_compiler(small_install, tmp_path):
    assert cli("compile", EXAMPLE, "-o", module := tmp_path / "cnn.vmfb").returncode == 0
    assert small_install("-m", "iree_fusion_ext", "run", module).stdout == cli("run", module).stdout.decode()
    call = "print(iree_fusion_ext.load(sys.argv[1])(numpy.ones((1, 3, 56, 56), 'f'))[0].shape)"
    assert small_install("-c", f"import iree_fusion_ext, numpy, sys; {call}", module).stdout == "(1, 32)\n"


def test_a_bundle_runs_where_there_is_no_compiler(small_install, tmp_path):
    assert cli("bench", MLP, "--export", tmp_path / "bundle").returncode == 0
    run = partial(small_install, "-m", "iree_fusion_ext")
    assert "needs the compiler" in run("compile", EXAMPLE).stderr
    [benchmark] = json.loads(run("bench", tmp_path / "bundle", "--json", "--seconds=0.05", "--threads=1").stdout)[
        "benchmarks"
    ]
    assert benchmark["checked"]
    assert [(each["name"], each["median_ms"] > 0) for each in benchmark["results"]] == [("ours", True), ("stock", True)]


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_rebuilds_when_an_input_changes(installed, tmp_path):
    (tmp_path / "a model.mlir").write_text(MLP.read_text())
    (tmp_path / "plugin.py").write_text("")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(user NONE)\nfind_package(IreeFusion REQUIRED CONFIG)\n"
        'iree_fusion_module(NAME net SRC "a model.mlir" TARGET cpu OUTPUT models/m.vmfb FLAGS --plugin=plugin.py)\n'
    )

    def cmake(*arguments):
        environment = os.environ | {"PYTHONPATH": str(installed)}
        return subprocess.run(
            ["cmake", *arguments], cwd=tmp_path, env=environment, check=True, capture_output=True, text=True
        ).stdout

    folder = cli("paths", "cmake", cwd=installed).stdout.decode().strip()
    cmake("-S.", "-Bbuild", f"-DIreeFusion_DIR={folder}", f"-DPython3_EXECUTABLE={sys.executable}")
    assert "Compiling net" in cmake("--build", "build")
    assert "Compiling net" not in cmake("--build", "build")
    (tmp_path / "plugin.py").write_text("# changed")
    assert "Compiling net" in cmake("--build", "build")
    assert (tmp_path / "build" / "models" / "m.vmfb").exists()
