"""The files of a command: standard input and output, scratch space, and outputs that overwrite nothing it needs."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from iree_fusion_ext.compiler.source import weight_files
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.outputs import Output, is_stream, write_all
from iree_fusion_ext.runtime.parameters import scope_and_file
from iree_fusion_ext.runtime.values import file_of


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
    if not Path(os.path.realpath(path)).parent.is_dir():
        raise FusionError(f"cannot write {name}: there is no folder {path.parent}")
    if path.is_file() and Path(model).is_file() and path.samefile(model):
        raise UsageError(f"{name} is the model itself; write to another file")


def check_outputs(arguments: Namespace, *names: str | Path | None, updates: Collection[str] = ()) -> None:
    """No output, nor the report, may be another or a file that is read. `names` may be of the kinds in `updates`."""
    taken = [(path, kind) for kind, paths in _files_read(arguments).items() for path in paths if path is not None]
    if any(name and Path(name).is_file() for name in (*names, arguments.report)):  # Only then is it worth reading.
        taken += [(path, "a file of the model's weights") for path in weight_files(Path(arguments.model))]
    for name, allowed in [*((name, updates) for name in names), (arguments.report, ())]:
        if name is None or str(name) in ("", "-"):
            continue
        check_writable(name, "" if "the model" in allowed else arguments.model)
        if is_stream(Path(name)):
            continue
        for path, kind in taken:
            if kind not in allowed and _is_same(Path(name), path):
                raise UsageError(f"{name} is also {kind}; write to another file")
        taken.append((Path(name), "another output"))


def _files_read(arguments: Namespace) -> dict[str, list[Path | None]]:
    given = vars(arguments)
    return {
        "the model": [None if arguments.model == "-" else Path(arguments.model)],
        "the script": [arguments.script],
        "a contender's script": [Path(rival) for rival in given.get("against", ()) if not rival.startswith("-")],
        "a plugin": arguments.plugin,
        "a file of flags": arguments.flag_files,
        "an archive of parameters": [scope_and_file(parameter)[1] for parameter in given.get("parameters", ())],
        "an input": list(map(file_of, given.get("input", ()))),
        "an expected output": list(map(file_of, given.get("expected_output", ()))),
    }


def _is_same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else os.path.realpath(a) == os.path.realpath(b)


def deliver(made: Path | bytes, name: str | Path) -> None:
    write_all([Output(None if name == "-" else Path(name), made)])


def deliver_text(text: str, name: str | Path) -> None:
    deliver(text.encode(errors="backslashreplace"), "-" if str(name) == "-" else name)
