"""What a forked child may use. The threads of IREE's devices, and of a GPU's driver, stay behind in the parent."""

from __future__ import annotations

import ctypes
import os
from typing import TypeVar

from iree_fusion_ext.errors import FusionError

T = TypeVar("T")

_first_user: dict[str, int] = {}


def claim_driver(driver: str) -> None:
    """Refuses a GPU's driver that another process started before this one was forked from it."""
    if _first_user.setdefault(driver, os.getpid()) != os.getpid():
        raise FusionError(
            f"the {driver} driver was in use when this process was forked, and does not survive that; use it only "
            "after the fork, or start processes with the method 'spawn'"
        )


def keep_for_ever(*objects: object) -> None:
    """Freeing a parent's device would wait for its threads, even as the interpreter exits."""
    for each in objects:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))


def never_freed_in_a_child(device: T) -> T:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: keep_for_ever(device))
    return device
