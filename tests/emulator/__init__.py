"""A stand-in for CUDA's driver, on which IREE's stock runtime runs CUDA modules on an x86-64 CPU.

It proves results and counts memory traffic. It says nothing about time. docs/testing.md lists what it checks.
"""

import csv
import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

_HERE = Path(__file__).parent
_BUILDS = _HERE.parent.parent / "build" / "emulator"
_LIBRARY = "libcuda.so"
# Results must round as the instructions say, so the C++ compiler may neither fuse nor assume a rounding mode.
_FLAGS = [
    "-std=c++20",
    "-O3",
    "-march=native",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-frounding-math",
]


@dataclass(frozen=True)
class Command:
    kind: str
    """`launch`, `fill` or `copy`."""
    name: str
    workgroups: int
    threads: int
    sectors: int
    bank_conflicts: int


def can_build():
    return platform.machine() == "x86_64" and platform.system() == "Linux" and shutil.which("g++") is not None


def build():
    """The library's path. It is built once for each version of its source and each CPU."""
    sources = sorted([*_HERE.glob("*.cc"), *_HERE.glob("*.h")])
    target = subprocess.run(["g++", *_FLAGS, "-Q", "--help=target"], capture_output=True, check=True).stdout
    folder = _BUILDS / hashlib.sha256(b"".join([target, *map(Path.read_bytes, sources)])).hexdigest()[:16]
    if not (folder / _LIBRARY).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            linking = ["-shared", "-fPIC", f"-Wl,-soname,{_LIBRARY},-Bsymbolic", "-o", _LIBRARY]
            subprocess.run(["g++", *_FLAGS, *linking, *_HERE.glob("*.cc")], cwd=scratch, check=True)
            Path(scratch, _LIBRARY).replace(folder / _LIBRARY)
    return folder / _LIBRARY


def install():
    """Makes it the CUDA driver of this process and its children. Call it before the runtime looks for one."""
    library = build()
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(library.parent), os.getenv("LD_LIBRARY_PATH")]))
    ctypes.CDLL(str(library))


def stand_in():
    """Installs it where there is no other driver."""
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        if can_build():
            install()


@contextmanager
def recording():
    """A list that holds, afterwards, what the device did in the meantime."""
    commands = []
    with tempfile.NamedTemporaryFile("r") as log, mock.patch.dict(os.environ, PTX_EMULATOR_LOG=log.name):
        yield commands
        commands += [Command(kind, name, *map(int, counts)) for kind, name, *counts in csv.reader(log)]
