"""Linux lets a process use AMX's registers only after it has asked for them."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from pathlib import Path

REQUEST = (158, 0x1023, 18)
"""`arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`. Each kernel asks, since IREE's runtime does not."""


@cache
def may_be_used() -> bool:
    """Not where a module for this very machine would be refused them, as in some sandboxes."""
    if sys.platform != "linux":
        return False
    return b"amx_tile" not in Path("/proc/cpuinfo").read_bytes() or ctypes.CDLL(None).syscall(*REQUEST) == 0
