"""The samples on AArch64, under `qemu-user`. That proves results and says nothing about speed."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.samples import SAMPLES
from tests.support import Compiled, assert_results

RUNTIME = "IREE_FUSION_AARCH64_RUNTIME"


@pytest.fixture
def run_module(request):
    if RUNTIME not in os.environ:
        is_required = "aarch64" in request.config.getoption("--require-device")
        (pytest.fail if is_required else pytest.skip)(f"{RUNTIME} does not name the folder of IREE's AArch64 runtime")
    tool = next(Path(os.environ[RUNTIME]).rglob("_runtime_libs/iree-run-module"))
    return ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu", tool]


@pytest.mark.parametrize("name", SAMPLES)
def test_by_default(run_module, name, tmp_path):
    program = SAMPLES[name].program()
    (tmp_path / "model.vmfb").write_bytes(Compiled(program.text, target="cpu:neoverse-n1").module)
    inputs, outputs = (
        [tmp_path / f"{kind}{number}.bin" for number in range(len(arrays))]
        for kind, arrays in [("input", program.inputs), ("output", program.expected)]
    )
    for path, array in zip(inputs, program.inputs, strict=True):
        path.write_bytes(array.tobytes())
    types = ("x".join([*map(str, each.shape), each.element]) for each in program.arguments)
    flags = [f"--input={kind}=@{path}" for kind, path in zip(types, inputs, strict=True)]
    flags += [f"--output=@{path}" for path in outputs]
    subprocess.run([*run_module, f"--module={tmp_path / 'model.vmfb'}", "--function=main", *flags], check=True)
    results = [
        np.fromfile(path, want.dtype).reshape(want.shape) for path, want in zip(outputs, program.expected, strict=True)
    ]
    assert_results(results, program.expected, SAMPLES[name].tolerance)
