"""Stand-ins for the drivers of CUDA and HIP, on which IREE's stock runtime runs GPU modules on an x86-64 CPU.

They prove results and count memory traffic. They say nothing about time. docs/testing.md lists what they check.
"""

import csv
import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

_HERE = Path(__file__).parent
_BUILDS = _HERE.parent.parent / "build" / "emulator"
LIBRARIES = {"cuda": "libcuda.so", "hip": "libamdhip64.so"}
_DISASSEMBLER = "libLLVM.so.22.1"
# Results must round as the instructions say, so the C++ compiler may not fuse them.
_FLAGS = ["-std=c++20", "-O3", "-march=native", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"]
# PTX also chooses how each instruction rounds.
_OWN_FLAGS = {"cuda": ["-frounding-math"], "hip": ["-O2", "-fvect-cost-model=dynamic", "-fno-math-errno"]}


@dataclass(frozen=True)
class Command:
    kind: str
    """`launch`, `fill` or `copy`."""
    name: str
    workgroups: int
    threads: int
    sectors: int
    bank_conflicts: int
    instructions: int
    multiply_adds: int
    matrix_multiply_adds: int


def can_build():
    return platform.machine() == "x86_64" and platform.system() == "Linux" and shutil.which("g++") is not None


def can_emulate(driver):
    return can_build() and (driver != "hip" or _DISASSEMBLER in _run("ldconfig", "-p").decode())


def _run(*command, **options):
    path = os.pathsep.join([os.environ["PATH"], "/sbin"])
    return subprocess.run(
        [shutil.which(command[0], path=path), *command[1:]], check=True, stdout=subprocess.PIPE, **options
    ).stdout


def _made(name, inputs, *command):
    """The command's output, in a folder that is named after it and its inputs, and after this CPU."""
    key = hashlib.sha256(b"".join([_processor(), str(command).encode(), *map(Path.read_bytes, inputs)]))
    if not (path := _BUILDS / key.hexdigest()[:16] / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            _run(*command, "-o", name, cwd=scratch)
            Path(scratch, name).replace(path)
    return path


@cache
def _processor():
    return _run("g++", "-march=native", "-Q", "--help=target")


@cache
def build(driver):
    """The library's path. It is alone in its folder."""
    headers, name = [_HERE / "device.h", *sorted((_HERE / driver).glob("*.h"))], LIBRARIES[driver]

    def compiled(source):
        return _made("part.o", [source, *headers], "g++", *_FLAGS, *_OWN_FLAGS[driver], "-c", source)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        parts = list(pool.map(compiled, [*sorted((_HERE / driver).glob("*.cc")), _HERE / "device.cc"]))
    return _made(name, [], "g++", "-shared", f"-Wl,-soname,{name},-Bsymbolic", *parts)


def build_amx():
    """A library to preload, on a CPU without AMX."""
    return _made("amx.so", [_HERE / "amx.c"], "g++", "-xc", "-O2", "-shared", "-fPIC", _HERE / "amx.c")


def install(driver):
    """Makes it the driver of this process and its children. Call it before the runtime looks for one."""
    library = build(driver)
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(library.parent), os.getenv("LD_LIBRARY_PATH")]))
    ctypes.CDLL(str(library))


def stand_in():
    """Installs each where there is no other driver."""
    for driver, name in LIBRARIES.items():
        try:
            ctypes.CDLL(name)
        except OSError:
            if can_emulate(driver):
                install(driver)


def folder_with_both():
    """For `LD_LIBRARY_PATH`."""
    libraries = list(map(build, LIBRARIES))
    for library in libraries:
        (_BUILDS / library.name).unlink(missing_ok=True)
        (_BUILDS / library.name).symlink_to(library)
    return _BUILDS


@contextmanager
def recording():
    """A list that holds, afterwards, what the device did in the meantime."""
    commands = []
    with tempfile.NamedTemporaryFile("r") as log, mock.patch.dict(os.environ, GPU_EMULATOR_LOG=log.name):
        yield commands
        commands += [Command(kind, name, *map(int, counts)) for kind, name, *counts in csv.reader(log)]
