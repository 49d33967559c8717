"""What a forked child may use. The threads of IREE's devices, and of a GPU's driver, stay behind in the parent."""

from __future__ import annotations

import ctypes
import os
from weakref import WeakValueDictionary

from iree_fusion_ext.errors import FusionError

_first_user: dict[str, int] = {}
_holders = WeakValueDictionary[int, object]()


def claim_driver(driver: str) -> None:
    """Refuses a GPU's driver that another process started before this one was forked from it."""
    if _first_user.setdefault(driver, os.getpid()) != os.getpid():
        raise FusionError(
            f"the {driver} driver was in use when this process was forked, and does not survive that; use it only "
            "after the fork, or start processes with the method 'spawn'"
        )


def leave_to_the_parent(holder: object) -> None:
    """No child frees what it holds. That would wait for the parent's threads, even as the child exits."""
    _holders[id(holder)] = holder


def keep_for_ever(holder: object) -> None:
    """What it holds now is not freed even when Python exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(holder))))


def _keep_what_the_parent_holds() -> None:
    for holder in _holders.values():
        keep_for_ever(holder)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_what_the_parent_holds)
