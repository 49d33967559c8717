"""File names that are not UTF-8, which Python holds with surrogates that neither text nor C++ bindings take."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def readable(text: str | Path) -> str:
    """With each stray byte spelled as in `caf\\xe9`."""
    return str(text).encode(errors="surrogateescape").decode(errors="backslashreplace")


@contextmanager
def for_bindings(path: Path) -> Iterator[str]:
    """A name for an existing file or folder that survives being encoded as UTF-8."""
    if os.fsencode(path) == str(path).encode(errors="replace"):
        yield str(path)
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)
