"""Digests of what a compiled module depends on. This imports nothing of the compiler."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoints, distributions, entry_points
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
TRANSFORMS = next(path for path in (_PACKAGE / "transforms", _PACKAGE.parent / "transforms") if path.is_dir())
"""In a wheel it is inside the package, and in a checkout beside it."""
_LIBRARIES = ("iree-base-compiler", "numpy", "onnx", "onnx-ir")


@cache
def installed_plugins() -> EntryPoints:
    """The entry points under which packages offer rules. Finding them reads a file of every package."""
    return entry_points(group="iree_fusion_ext.rules")


def digests(files: Iterable[Path]) -> list[str]:
    def of(path: Path) -> str:
        if not path.is_file():
            raise OSError("a pipe can be read only once")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return list(map(of, files))


@cache
def versions() -> object:
    """Of Python, of the libraries, and of this package's own files."""
    libraries = [[found.version for found in distributions(name=name)] for name in _LIBRARIES]
    ours = hashlib.sha256()
    for path in sorted([*_PACKAGE.rglob("*.py"), *TRANSFORMS.glob("*.mlir")], key=str):
        ours.update(path.read_bytes())
    return sys.version, libraries, ours.hexdigest()
