"""Calls to `iree-compile`. It runs as a subprocess, since its global flags can be set once and it may crash."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.ir.bindings import find_tool

_MAX_MESSAGE_LINES = 12
_MAX_LINE_LENGTH = 400


class IreeError(FusionError):
    """IREE rejected its input, crashed or ran out of time."""


def iree_compile(source: Source, output: Path, flags: Sequence[str], *, timeout: float | None = None) -> None:
    path = "-" if source.piped else f"./{source.path}" if str(source.path).startswith(("-", "@")) else str(source.path)
    with source.path.open("rb") as contents:
        try:
            done = subprocess.run(
                [find_tool("iree-compile"), path, *flags, "-o", output],
                stdin=contents,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise IreeError(f"iree-compile did not finish in {timeout:.0f} s") from None
    if done.returncode == 0:
        sys.stderr.write(done.stdout + done.stderr)
        return
    if (
        "Unknown command line argument" in done.stderr
        or ": for the -" in done.stderr
        or "Too many positional" in done.stderr
    ):
        raise UsageError(_shortened(done.stderr))
    if done.returncode < 0:
        crash = f"iree-compile crashed ({signal.Signals(-done.returncode).name})"
        raise IreeError(
            "\n".join([crash, *(line for line in _shortened(done.stderr).splitlines() if "error:" in line.lower())])
        )
    raise IreeError(_shortened(done.stderr))


def _shortened(diagnostics: str) -> str:
    """IREE follows an error with the IR around it, weights included."""
    lines = diagnostics.partition(": note: see current operation")[0].splitlines()
    if ": note: see current operation" in diagnostics:
        lines.pop()
    return "\n".join(line[:_MAX_LINE_LENGTH] for line in lines[:_MAX_MESSAGE_LINES])
