"""The entry point: runs a command and turns its failures into a message and an exit code."""

from __future__ import annotations

import gc
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from iree_fusion_ext.cli.arguments import PROGRAM, parse
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.filenames import readable


def main(argv: Sequence[str] | None = None) -> int:
    logging.basicConfig(format=f"{PROGRAM}: warning: %(message)s")
    # Rules make millions of short-lived objects, and by default the collector takes a tenth of their time.
    gc.set_threshold(50_000)
    # Unwinding removes temporary files and stops iree-compile, which the default action would leave behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, _hang_up)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # File names come out as they went in.
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except FusionError as error:
        return _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:
        return 1
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except MemoryError as error:
        return _fail(f"out of memory: {error}".removesuffix(": "), 1)
    except ModuleNotFoundError as error:
        if error.name not in ("iree.compiler", "iree"):
            raise
        return _fail("this needs the compiler: pip install 'iree-base-compiler~=3.14.0'", 1)
    except KeyboardInterrupt:
        return _fail("interrupted", 1)


def _run(argv: Sequence[str]) -> int:
    try:
        arguments = parse(argv)
        # Imported late, so that the commands that only run modules work without the compiler.
        module, function = arguments.handler
        return getattr(importlib.import_module(f"iree_fusion_ext.cli.{module}"), function)(arguments) or 0
    finally:
        _flush()


def _flush() -> None:
    try:
        print(end="", flush=True)
    except OSError as error:
        # Python would try again as it exits, and fail in its own words.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from None


def _hang_up(number: int, frame: object) -> None:
    # Both the terminal and the shell send it, and the second must not interrupt the cleaning up.
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _fail(message: str, code: int) -> int:
    with suppress(OSError):  # The terminal may be gone.
        print(f"{PROGRAM}: error: {readable(message)}", file=sys.stderr)
    return code
