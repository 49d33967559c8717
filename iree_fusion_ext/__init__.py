"""A graph optimizer for IREE."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iree_fusion_ext.errors import FusionError

if TYPE_CHECKING:
    from iree_fusion_ext.api import add_pass, add_patterns, bench, compile_file, compile_str, explain, optimize, verify
    from iree_fusion_ext.runtime.program import Program

__all__ = [
    "FusionError",
    "add_pass",
    "add_patterns",
    "bench",
    "compile_file",
    "compile_str",
    "explain",
    "load",
    "optimize",
    "verify",
]


def load(
    module: str | PathLike[str] | bytes,
    *,
    device: str | None = None,
    parameters: Sequence[str] = (),
    threads: int | None = None,
) -> Program:
    """A compiled module, to call with NumPy arrays. This needs no compiler."""
    from iree_fusion_ext.runtime import program

    if isinstance(module, bytes):
        return program.Program(module, device, parameters, threads=threads)
    return program.Program(Path(module), device, parameters, str(module), threads)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("iree_fusion_ext.api"), name)
