"""The devices that the runtime can reach.

IREE's runtime is slow to import and compiling does not need it, so each function imports it when it is called.
"""

from __future__ import annotations

import importlib
import os
import re
import subprocess
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.runtime import forks

if TYPE_CHECKING:
    import iree.runtime as rt

DRIVERS = {
    "local-task": "it is part of iree-base-runtime",
    "local-sync": "it is part of iree-base-runtime",
    "vulkan": "install a Vulkan loader and driver; on Debian, libvulkan1 and mesa-vulkan-drivers or the GPU maker's",
    "hip": "install ROCm, which provides libamdhip64",
    "cuda": "install NVIDIA's driver, which provides libcuda",
}
RUNTIME_ERRORS = (RuntimeError, ValueError, IndexError)
"""What the runtime's bindings turn a failed status into."""
_ALIASES = {"cpu": "local-task", "rocm": "hip"}
# How IREE marks a Vulkan device that it lists but will not open.
_UNUSABLE = "[below baseline]"
_THREADS_FLAG = "--task_topology_group_count"
# A module pins memory for each number that it reads back, which takes CUDA 2 ms. So buffers of up to 1 KB are kept.
# The cache has room for all of those, since it crashes when it has to evict one.
_ALLOCATORS = {"cuda": ["caching:host_local=1kib;*;65536"]}
_default_threads: int | None = None
_making_a_driver = threading.Lock()


@dataclass(frozen=True)
class Device:
    uri: str
    name: str
    path: str = ""
    """The driver's own name for it, such as `GPU-<uuid>`."""

    @property
    def driver(self) -> str:
        return self.uri.partition(":")[0]


def devices_of(driver: str) -> list[Device]:
    """Empty when the driver's library is missing."""
    if driver.startswith("local"):
        return [Device(driver, "CPU")]
    import iree.runtime as rt

    forks.claim_driver(driver)
    try:
        found = rt.get_driver(driver).query_available_devices()
    except (RuntimeError, ValueError):
        return []
    default = next((number for number, device in enumerate(found) if not device["name"].endswith(_UNUSABLE)), 0)

    def uri(number: int, path: str) -> str:
        # IREE's Vulkan driver is the one that takes no numbers.
        return driver if number == default else f"{driver}://{path if driver == 'vulkan' else number}"

    return [Device(uri(number, device["path"]), device["name"], device["path"]) for number, device in enumerate(found)]


def _parts(uri: str) -> tuple[str, str, str]:
    """The driver, path and options of `driver://path?options`."""
    address, mark, options = uri.partition("?")
    driver, _, path = address.partition(":")
    return _ALIASES.get(driver, driver), path.lstrip("/"), mark + options


def driver_in(uri: str) -> str:
    return _parts(uri)[0]


def find(uri: str) -> Device:
    """The device that the runtime opens for `uri`."""
    driver, path, _ = _parts(uri)
    present = devices_of(driver)
    first = path.partition(",")[0]  # HIP joins several devices into one.
    for number, device in enumerate(present):
        if first in (str(number), device.path) if first else device.uri == driver:
            # Two drivers for one GPU share its UUID, by which IREE opens the first.
            return next(twin for twin in present if twin.path == device.path) if driver == "vulkan" else device
    choices = (
        f"there is {', '.join(device.uri for device in present)}" if present else DRIVERS.get(driver, "none is listed")
    )
    raise FusionError(f"the device '{uri}' is not available ({choices})")


def number_of(uri: str) -> int:
    """Among its driver's devices."""
    return devices_of(driver_in(uri)).index(find(uri))


def target_for(uri: str) -> str | None:
    """The `--target` whose modules run on a device."""
    return {"vulkan": "vulkan", "hip": "rocm", "cuda": "cuda"}.get(driver_in(uri))


def use_threads(count: int | None) -> None:
    """Sets the number of CPU threads for the programs that are loaded from now on without one of their own."""
    global _default_threads
    _default_threads = count


def canonical(uri: str) -> str:
    """As IREE spells it."""
    driver, path, options = _parts(uri)
    if driver == "vulkan" and path.isdecimal():
        path = find(uri).path
    return f"{driver}://{path}{options}" if path or options else driver


def open_device(uri: str, threads: int | None = None) -> rt.HalDevice:
    import iree.runtime as rt

    driver = driver_in(uri)
    if not uri.isascii() or (driver not in rt.query_available_drivers() and driver not in DRIVERS):
        raise UsageError(f"there is no device '{uri}'; the drivers are {', '.join(DRIVERS)}")
    try:
        if driver.startswith("local"):
            return _cpu(canonical(uri), threads or _default_threads, os.getpid()).device
        forks.claim_driver(driver)
        forks.leave_to_the_parent(rt.system_setup)  # It keeps each driver that it has opened.
        return _gpu(canonical(uri)).device
    except RUNTIME_ERRORS as error:
        raise FusionError(
            f"the device '{uri}' is not available ({DRIVERS.get(driver, 'see its documentation')}): {status_of(error)}"
        ) from None


@dataclass(frozen=True)
class _Open:
    device: rt.HalDevice


@cache
def _cpu(uri: str, threads: int | None, process: int) -> _Open:
    """A driver has the worker threads, so each process and each count needs its own, not the one that IREE keeps."""
    from iree.runtime._binding import create_hal_driver, parse_flags

    with _making_a_driver:  # It reads the count from a global flag, in which 0 is IREE's default.
        if threads is not None:
            parse_flags(f"{_THREADS_FLAG}={threads}")
        driver = create_hal_driver(uri)
        if threads is not None:
            parse_flags(f"{_THREADS_FLAG}=0")
    forks.leave_to_the_parent(cpu := _Open(driver.create_device_by_uri(uri)))
    return cpu


@cache
def _gpu(uri: str) -> _Open:
    import iree.runtime as rt

    allocators = _ALLOCATORS.get(driver_in(uri))
    forks.leave_to_the_parent(gpu := _Open(rt.get_driver(uri).create_device_by_uri(uri, allocators)))
    if allocators:  # Freeing the cache would evict its buffers.
        forks.keep_for_ever(gpu)
        rt._binding.disable_leak_checker()
    return gpu


def describe(uri: str) -> str:
    driver = driver_in(uri)
    if driver.startswith("local"):
        return f"the CPU ({driver})"
    name = find(uri).name
    return (
        f"{name}, a software device whose timings say nothing about GPUs"
        if re.search("llvmpipe|lavapipe|SwiftShader|emulator", name)
        else name
    )


def thread_flags() -> list[str]:
    return [] if _default_threads is None else [f"{_THREADS_FLAG}={_default_threads}"]


def run_tool(name: str, *arguments: str) -> str:
    """Runs one of the runtime wheel's programs and gives its output."""
    folder = Path(importlib.import_module("iree._runtime_libs").__path__[0])
    done = subprocess.run([folder / name, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise FusionError(f"{name} failed: {done.stderr.strip()[:400]}")
    return done.stdout


def status_of(error: Exception) -> str:
    """The sentence in one of the runtime's errors, without its source file and stack."""
    # The bindings fail to decode a status that quotes a string which is not UTF-8.
    text = error.object.decode(errors="backslashreplace") if isinstance(error, UnicodeDecodeError) else str(error)
    first = text.partition("\n")[0]
    parts = first.split("; ")
    return "; ".join(parts[1:]).rstrip("; ") or first
