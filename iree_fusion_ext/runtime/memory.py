"""Whether an input can fit. Linux grants more memory than it has, and kills the process once that is used."""

from __future__ import annotations

import os
from collections.abc import Sequence
from math import prod

import numpy as np

from iree_fusion_ext.errors import UsageError

# An input is held on the host, and again in the device's buffer.
_COPIES = 2


def require_room(size: int, name: str) -> None:
    if not hasattr(os, "sysconf"):
        return  # Windows refuses the allocation instead.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if _COPIES * size > memory:
        raise UsageError(f"{name} is too large: it may take half of this machine's {memory / 1e9:.1f} GB of memory")


def checked_size(shape: Sequence[int], dtype: np.dtype, name: str) -> int:
    """The bytes of an array that is yet to be made."""
    size = prod(shape) * dtype.itemsize
    require_room(size, name)
    try:
        np.broadcast_to(np.zeros((), dtype), shape)
    except ValueError as error:
        raise UsageError(f"{name} has an impossible shape: {error}") from None
    return size
