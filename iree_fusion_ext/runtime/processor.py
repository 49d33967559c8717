"""The instructions that this machine's CPU has, under LLVM's names."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
from collections.abc import Mapping
from functools import cache

from iree_fusion_ext.runtime.devices import run_tool

_EAX, _EBX, _ECX, _EDX = range(4)
# Those that LLVM's code may use and that IREE's runtime does not look for, by CPUID's leaf, subleaf and register.
_CPUID_BITS = {
    (1, 0, _ECX): {"movbe": 22, "popcnt": 23},
    (7, 0, _EBX): {"bmi": 3, "bmi2": 8},
    (7, 0, _ECX): {"gfni": 8},
    (7, 1, _EAX): {"avxvnni": 4, "avxifma": 23},
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "avx10.1": 19, "egpr": 21},
    (0x80000001, 0, _ECX): {"lzcnt": 5, "tbm": 21},
}
# cpuid(leaf, subleaf, registers), since neither Python nor Linux's list of flags reports them all.
_CPUID = bytes.fromhex(
    "53 89f8 89f1 4989d0"  # push rbx; eax = leaf; ecx = subleaf; r8 = registers
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx
    "5b c3"  # pop rbx; ret
)
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


def architecture_named(name: str) -> str:
    return _ARCHITECTURES.get(name.lower(), name.lower())


def architecture() -> str:
    return architecture_named(platform.machine())


@cache
def features() -> Mapping[str, bool]:
    """Whether the CPU and the operating system support each. One that is not listed is of no use to a kernel."""
    words = run_tool("iree-cpuinfo").split()
    found = {name: value == "1" for name, value in zip(words[::2], words[1::2], strict=True)}
    return found | (_from_cpuid() if architecture() == "x86_64" and os.name == "posix" else {})


def _from_cpuid() -> dict[str, bool]:
    code = mmap.mmap(-1, len(_CPUID), mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(_CPUID)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)
    cpuid = signature(ctypes.addressof(ctypes.c_char.from_buffer(code)))

    def read(leaf: int, subleaf: int, register: int) -> int:
        cpuid(leaf, subleaf, registers := (ctypes.c_uint32 * 4)())
        return registers[register]

    def read_if_present(leaf: int, subleaf: int, register: int) -> int:
        is_present = leaf <= read(leaf & 0x80000000, 0, _EAX) and subleaf <= read(leaf, 0, _EAX)
        return read(leaf, subleaf, register) if is_present else 0

    return {
        name: bool(read_if_present(*place) >> bit & 1)
        for place, bits in _CPUID_BITS.items()
        for name, bit in bits.items()
    }
