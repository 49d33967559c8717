"""Runs modules for processors that this machine may not be: under QEMU, or with AMX carried out by a handler."""

import os
import subprocess
from functools import cache
from pathlib import Path

import iree.runtime
import numpy as np
import pytest

from iree_fusion_ext.runtime.signature import element_name
from tests import emulator
from tests.guarded import GuardedProgram

RUNTIME = "IREE_FUSION_AARCH64_RUNTIME"
# What this machine must have for each. With AMX that is only what the rest of a kernel uses.
_NEEDS = {
    "x86-64-v2": ["sse4_2"],
    "haswell": ["avx2"],
    "alderlake": ["avx_vnni"],
    "skylake-avx512": ["avx512bw"],
    "cascadelake": ["avx512_vnni"],
    "cooperlake": ["avx512_vnni", "avx512_bf16"],
    "amx": ["avx512_vnni", "avx512_bf16"],
}


@cache
def _flags_of_the_host():
    info = Path("/proc/cpuinfo")
    return set(info.read_text().split()) if info.exists() else set()


def options_for(processor):
    """The target, and flags for IREE."""
    if processor == "amx":
        return "cpu:cooperlake", ["--iree-llvmcpu-target-cpu-features=+amx-tile,+amx-int8,+amx-bf16"]
    return f"cpu:{processor}", []


def runner_for(processor, request, folder):
    """A function of a module, its inputs and arrays like its results. The test is skipped if nothing can run it."""
    if processor.startswith("neoverse"):
        if RUNTIME not in os.environ:
            is_required = "aarch64" in request.config.getoption("--require-device")
            (pytest.fail if is_required else pytest.skip)(f"{RUNTIME} does not name IREE's AArch64 runtime")
        core = processor if processor == "neoverse-n1" else "max"
        return _by_tool(["qemu-aarch64", "-cpu", core, "-L", "/usr/aarch64-linux-gnu"], os.environ[RUNTIME], folder)
    if not _flags_of_the_host().issuperset(_NEEDS[processor]):
        pytest.skip(f"this CPU cannot run code for {processor}")
    if processor != "amx" or "amx_tile" in _flags_of_the_host():
        return lambda module, inputs, _: GuardedProgram(module)(*inputs)
    if not emulator.can_build():
        pytest.skip("this CPU lacks AMX, and its stand-in needs g++")
    return _by_tool(["env", f"LD_PRELOAD={emulator.build_amx()}"], Path(iree.runtime.__file__).parents[1], folder)


def _by_tool(prefix, runtime, folder):
    tool = next(Path(runtime).rglob("_runtime_libs/iree-run-module"))

    def run(module, inputs, like):
        (folder / "model.vmfb").write_bytes(module)
        flags, outputs = [], [folder / f"output{number}.bin" for number in range(len(like))]
        for number, array in enumerate(inputs):
            (path := folder / f"input{number}.bin").write_bytes(array.tobytes())
            flags.append(f"--input={'x'.join([*map(str, array.shape), element_name(array.dtype)])}=@{path}")
        flags += [f"--output=@{path}" for path in outputs]
        subprocess.run([*prefix, tool, f"--module={folder / 'model.vmfb'}", "--function=main", *flags], check=True)
        return [np.fromfile(path, want.dtype).reshape(want.shape) for path, want in zip(outputs, like, strict=True)]

    return run
