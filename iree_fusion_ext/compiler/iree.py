"""Calls to `iree-compile`. It runs as a subprocess, since its global flags can be set once and it may crash."""

from __future__ import annotations

import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.ir.bindings import find_tool

_MAX_MESSAGE_LINES = 12
_MAX_LINE_LENGTH = 400
_WORKER = "iree_fusion_ext.compiler.cpu_worker"
_SIGNS_OF_BAD_FLAGS = ("Unknown command line argument", ": for the -", "Too many positional")


class IreeError(FusionError):
    """IREE rejected its input, crashed or ran out of time."""


def iree_compile(source: Source, output: Path, flags: Sequence[str], *, timeout: float | None = None) -> None:
    path = "-" if source.piped else f"./{source.path}" if str(source.path).startswith(("-", "@")) else str(source.path)
    _run([find_tool("iree-compile"), path, *flags, "-o", str(output)], source, timeout)


def run_cpu_worker(source: Source, output: Path, arguments: Sequence[str], *, timeout: float | None) -> None:
    """It finds this package where this process did."""
    start = f"import runpy, sys; sys.path[:] = {sys.path!a}; runpy.run_module({_WORKER!r}, run_name='__main__')"
    _run([sys.executable, "-c", start, str(source.path), str(output), *arguments], source, timeout)


def _run(command: Sequence[str], source: Source, timeout: float | None) -> None:
    with (
        source.made().open("rb") as contents,
        _blocking_ignored_signals(),
        subprocess.Popen(
            command, stdin=contents, stdout=PIPE, stderr=PIPE, text=True, errors="backslashreplace"
        ) as process,
    ):
        try:
            printed, diagnostics = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise IreeError(f"iree-compile did not finish in {timeout:.0f} s") from None
        finally:
            # `subprocess.run` does not wait after Ctrl-C, so IREE could still write to a folder being removed.
            process.kill()
            process.wait()
    if process.returncode == 0:
        sys.stderr.write(printed + diagnostics)
        return
    if any(sign in diagnostics for sign in _SIGNS_OF_BAD_FLAGS):
        raise UsageError(_shortened(diagnostics))
    if process.returncode < 0:
        crash = f"iree-compile crashed ({signal.Signals(-process.returncode).name})"
        raise IreeError(
            "\n".join([crash, *(line for line in _shortened(diagnostics).splitlines() if "error:" in line.lower())])
        )
    raise IreeError(_shortened(diagnostics))


@contextmanager
def _blocking_ignored_signals() -> Iterator[None]:
    """LLVM deletes its output on a signal even if that is ignored, as under nohup. A child inherits the block."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    ignored = [number for number in (signal.SIGHUP, signal.SIGINT) if signal.getsignal(number) == signal.SIG_IGN]
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ignored)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _shortened(diagnostics: str) -> str:
    """IREE follows an error with the IR around it, weights included. Warnings may come before it."""
    if error := re.search("^.*error: ", diagnostics, re.MULTILINE):
        diagnostics = diagnostics[error.start() :]
    lines = diagnostics.partition(": note: see current operation")[0].splitlines()
    if ": note: see current operation" in diagnostics:
        lines.pop()
    return "\n".join(line[:_MAX_LINE_LENGTH] for line in lines[:_MAX_MESSAGE_LINES])
