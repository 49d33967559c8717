"""Keeps the caller of a CPU kernel from holding up the worker that wakes it.

IREE's caller spins, once it is woken, until the worker has also set a flag. Linux often wakes it on that worker's core
and in its place, and the spin then lasts until the next timer tick, up to 4 ms. A batch thread never takes a core on
waking.
"""

from __future__ import annotations

import os


class WithoutPreempting:
    """A context for the calling thread. One whose policy the user has chosen is left as it is."""

    def __enter__(self) -> None:
        self._is_changed = hasattr(os, "SCHED_BATCH") and _changed(os.SCHED_OTHER, os.SCHED_BATCH)

    def __exit__(self, *_: object) -> None:
        if self._is_changed:
            _changed(os.SCHED_BATCH, os.SCHED_OTHER)


def _changed(old: int, new: int) -> bool:
    try:
        if os.sched_getscheduler(0) != old:
            return False
        os.sched_setscheduler(0, new, os.sched_param(0))
    except OSError:  # Some sandboxes have only one policy.
        return False
    return True
