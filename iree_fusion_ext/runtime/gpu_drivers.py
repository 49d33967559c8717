"""The rules of CUDA's and HIP's drivers that IREE's runtime leaves to its caller."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import forks
from iree_fusion_ext.runtime.devices import driver_in, number_of

# Under the names by which IREE loads them, so that these are the same libraries.
_LIBRARIES = {"cuda": "libcuda.so", "hip": "libamdhip64.so"}
_ON_WINDOWS = {"cuda": "nvcuda.dll", "hip": "amdhip64.dll"}
# DLPack's number for the legacy default stream is also the driver's handle for it.
_DEFAULT_STREAM = {"cuda": 1, "hip": 0}
_SYNCHRONIZE = {"cuda": "cuStreamSynchronize", "hip": "hipStreamSynchronize"}
_NOTHING = nullcontext()


@cache
def _library(driver: str) -> ctypes.CDLL:
    return ctypes.CDLL((_ON_WINDOWS if os.name == "nt" else _LIBRARIES)[driver])


def _call(driver: str, function: str, *arguments: object) -> None:
    if status := getattr(_library(driver), function)(*arguments):
        raise FusionError(f"the {driver} driver's {function} failed with the error {status}")


@cache
def _primary_context(device_name: str) -> ctypes.c_void_p:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuda", "cuDeviceGet", ctypes.byref(device), number_of(device_name))
    _call("cuda", "cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


def using(device_name: str) -> AbstractContextManager[None]:
    """Around any work on a device."""
    if device_name.startswith("local"):
        return _NOTHING
    forks.claim_driver(driver := driver_in(device_name))
    return _in_cuda_context(device_name) if driver == "cuda" else _NOTHING


@contextmanager
def _in_cuda_context(device_name: str) -> Iterator[None]:
    """CUDA takes work only from a thread on which the device's context is current."""
    before = ctypes.c_void_p()
    _call("cuda", "cuCtxGetCurrent", ctypes.byref(before))
    _call("cuda", "cuCtxSetCurrent", _primary_context(device_name))
    try:
        yield
    finally:
        # A thread that had no context keeps this one, since it will free the results.
        if before:
            _call("cuda", "cuCtxSetCurrent", before)


def finished_capsule(tensor: Any, device_name: str) -> object:
    """A GPU tensor's DLPack capsule, once its producer has written it. IREE's stream waits for no other."""
    driver = driver_in(device_name)
    capsule = tensor.__dlpack__(stream=_DEFAULT_STREAM[driver])
    _call(driver, _SYNCHRONIZE[driver], ctypes.c_void_p(_DEFAULT_STREAM[driver]))
    return capsule
