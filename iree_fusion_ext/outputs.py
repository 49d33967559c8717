"""Outputs that appear whole and together, or not at all."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.filenames import readable

# These lead to a file that somebody holds open, and would not see replaced.
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")


@dataclass(frozen=True)
class Output:
    path: Path | None
    """None for standard output."""
    contents: bytes | Path
    append: bool = False

    def copy_to(self, stream: BinaryIO) -> None:
        if isinstance(self.contents, bytes):
            stream.write(self.contents)
        else:
            with self.contents.open("rb") as file:
                shutil.copyfileobj(file, stream)
        stream.flush()


def is_stream(path: Path) -> bool:
    return str(path).startswith(_DESCRIPTORS) or (path.exists() and not path.is_file())


def write_all(outputs: Sequence[Output]) -> None:
    """Files are written under other names, and take their places once everything has been written."""
    with ExitStack() as folders, ExitStack() as undo:
        drafts: dict[Path, Path] = {}
        for output in outputs:
            if output.path is None or is_stream(output.path):
                continue
            with _naming(output.path):
                path = Path(os.path.realpath(output.path))
                if path not in drafts and not (output.append and path.exists()):
                    folder = tempfile.TemporaryDirectory(dir=path.parent, prefix=".iree-fusion-")
                    drafts[path] = Path(folders.enter_context(folder)) / "draft"
                elif path not in drafts:
                    undo.callback(os.truncate, path, path.stat().st_size)
                with drafts.get(path, path).open("ab" if output.append else "wb") as file:
                    output.copy_to(file)
                if path in drafts and path.exists():
                    shutil.copymode(path, drafts[path])
        for output in outputs:
            with _naming(output.path or "standard output"):
                if output.path is None:
                    sys.stdout.flush()
                    output.copy_to(sys.stdout.buffer)
                elif is_stream(output.path):
                    with output.path.open("ab") as stream:
                        output.copy_to(stream)
        for path, draft in drafts.items():
            with _naming(path):
                draft.replace(path)
        undo.pop_all()


@contextmanager
def _naming(name: str | Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FusionError(f"cannot write {readable(name)}: {error.strerror}") from None
