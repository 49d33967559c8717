"""The files of a command: standard input and output, scratch space, and outputs that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from iree_fusion_ext.errors import FusionError, UsageError


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="iree-fusion-") as folder:
        yield Path(folder)


def model_file(name: str, folder: Path) -> Path:
    """A file that can be read more than once, which standard input and pipes cannot."""
    path = Path(name)
    if name == "-" or not path.is_file():
        with sys.stdin.buffer if name == "-" else path.open("rb") as stream, (folder / "stdin").open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        path = folder / "stdin"
    return path


def beside(model: str, ending: str) -> Path:
    path = Path("stdin" if model == "-" else model)
    return path.parent / f"{path.stem}{ending}"


def check_writable(name: str | Path | None, model: str) -> None:
    """Finds out before a long compilation."""
    if name in (None, "-"):
        return
    path = Path(str(name))
    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(name))
    if not path.resolve().parent.is_dir():
        raise FusionError(f"cannot write {name}: there is no folder {path.parent}")
    if path.is_file() and Path(model).is_file() and path.samefile(model):
        raise UsageError(f"{name} is the model itself; write to another file")


def deliver(made: Path, name: str | Path) -> None:
    path = Path(name).resolve()
    if name == "-" or (path.exists() and not path.is_file()):
        with made.open("rb") as contents, sys.stdout.buffer if name == "-" else Path(name).open("wb") as stream:
            shutil.copyfileobj(contents, stream)
        return
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".iree-fusion-") as beside:
            Path(shutil.move(made, beside)).replace(path)
    except OSError as error:
        raise FusionError(f"cannot write {name}: {error.strerror}") from None


def deliver_text(text: str, name: str | Path) -> None:
    with scratch() as folder:
        (folder / "text").write_text(text, encoding="utf-8")
        deliver(folder / "text", "-" if str(name) == "-" else name)
