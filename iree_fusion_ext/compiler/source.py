"""A model's file, checked and brought into a form that IREE reads."""

from __future__ import annotations

import codecs
import importlib
import mmap
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.filenames import readable

if TYPE_CHECKING:  # The commands that only run modules work without the compiler.
    from iree_fusion_ext.ir.withheld import Contents

MAX_NESTING = 500
"""MLIR's parser recurses on brackets, and crashes at a few thousand. Real models stay under twenty."""
BYTECODE_MAGIC = b"ML\xefR"
_IR_VERSION_TAG = b"\x08"
"""The first byte of a serialized ONNX model, which no MLIR starts with."""

_FORMER_NAMED_OPS = "add|sub|mul|div|max|min|exp|log|abs|ceil|floor|negf|r?sqrt|square|tanh|erf|powf|round|select"
_TODAYS_SPELLING = {
    rf"linalg\.({_FORMER_NAMED_OPS})\b": r"linalg.\1 is now written `linalg.elementwise <\1>`",
    r"linalg\.elemwise_(unary|binary)": (
        r"linalg.elemwise_\1 is now written `linalg.elementwise "
        r"<add>`, with the function in the angle brackets"
    ),
    r"linalg\.((?:batch_)?matmul)_transpose_([ab])": (
        r"linalg.\1_transpose_\2 is now written `linalg.\1 indexing_maps "
        r"= [...]`, with that operand's map transposed"
    ),
    r"'linalg\.map' op expects number of operands|arity of mapper": (
        "the body of a linalg.map now takes one more argument, for its init, after those of the inputs"
    ),
    r"(round_dims_to|original_type|bcast_map)": (
        r"encodings no longer have \1: give `iteration_sizes = [...]`, and append a "
        r"broadcast map to the operand's entry in `user_indexing_maps`"
    ),
}


@dataclass(frozen=True)
class Source:
    """A file to compile. One without a name of its own is piped in, so that its locations read `<stdin>`."""

    path: Path
    piped: bool = False
    label: str | None = None
    """What to call it in messages."""
    onnx: Path | None = None
    """The ONNX file that it is imported from."""
    cache_in_place: bool | str = False
    """As "f16", caches of f32 are also stored in that."""
    withheld: Sequence[Contents] = field(default=(), repr=False, compare=False)
    """Weights that the file only names."""

    @property
    def name(self) -> str:
        return readable(self.label or ("<stdin>" if self.piped else self.path))

    def made(self) -> Path:
        """An ONNX file is imported when it is first needed, which is never if its module is in the cache."""
        if self.onnx is not None and not self.path.exists():
            onnx_front_end(self.name).convert(self.onnx, self.path, self.name, cache_in_place=self.cache_in_place)
        return self.path

    def files(self) -> list[Path]:
        return [self.path] if self.onnx is None else onnx_front_end(self.name).outline_of(self.onnx, self.name).files


def onnx_front_end(name: str) -> ModuleType:
    try:
        return importlib.import_module("iree_fusion_ext.frontends.onnx.model")
    except ModuleNotFoundError as error:
        raise FusionError(f"reading {name} needs {error.name}, which the extra `onnx` installs") from None


def weight_files(model: Path) -> list[Path]:
    """The other files that an ONNX model reads. There are none if it cannot be read, since it is then not compiled."""
    with suppress(FusionError):
        return (
            onnx_front_end(model.name).outline_of(model, model.name).files[1:]
            if model.is_file() and _is_onnx(model)
            else []
        )
    return []


def _is_onnx(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".onnx" or file.read(1) == _IR_VERSION_TAG


def onnx_source(file: Source, folder: Path, cache_in_place: bool | str = False) -> Source:
    return Source(folder / "onnx.mlirbc", label=file.name, onnx=file.path, cache_in_place=cache_in_place)


def prepared(source: Source, folder: Path, *, cache_in_place: bool | str = False) -> Source:
    if cache_in_place not in (None, False, True, "f16"):
        raise UsageError(f"cache_in_place is True, False or 'f16', not {cache_in_place!r}")
    if source.path.stat().st_size == 0:
        raise FusionError(f"{source.name} is empty")
    if _is_onnx(source.path):
        return onnx_source(source, folder, cache_in_place)
    if cache_in_place:
        raise UsageError("--cache-in-place is for ONNX files")
    with source.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        if contents[:4] == BYTECODE_MAGIC:
            return source
        if b"\0" in contents[:4096]:
            raise FusionError(
                f"{source.name} is neither MLIR bytecode nor UTF-8 text; it is binary, or saved as UTF-16"
            )
        check_nesting(contents, source.name)
        if contents[:3] != codecs.BOM_UTF8:
            return source
        (folder / "unmarked.mlir").write_bytes(contents[3:])
    return Source(folder / "unmarked.mlir", piped=True, label=source.name)


def check_nesting(text: bytes | mmap.mmap, name: str) -> None:
    code = re.sub(rb'"(?:[^"\\\n]++|\\.)*+"|//[^\n]*+|->|[<>]=', b"", text)
    brackets = np.frombuffer(code.translate(None, bytes(set(range(256)) - set(b"([{<>}])"))), np.uint8)
    depth = np.cumsum(np.where(np.isin(brackets, list(b"([{<")), 1, -1)).max(initial=0)
    if depth > MAX_NESTING:
        raise FusionError(f"{name}: brackets are nested {depth} deep, and the limit is {MAX_NESTING}")


def parts_of(source: Source, folder: Path) -> list[Source]:
    """What `--split-input-file` makes of a file. Blank lines keep each part's line numbers."""
    parts, lines = [], 0
    for number, text in enumerate(re.split(rb"(?m)^// -----\r?$", source.made().read_bytes())):
        (folder / f"part{number}.mlir").write_bytes(b"\n" * lines + text + b"\n")
        parts.append(Source(folder / f"part{number}.mlir", piped=True, label=source.name))
        lines += text.count(b"\n")
    return parts


def blamed(message: str, source: Source) -> FusionError:
    """IREE's message about a model, in the model's own terms."""
    if source.onnx is None:
        return FusionError(_with_advice(message, source))
    return FusionError(_about_a_node(message, source))


def _about_a_node(message: str, source: Source) -> str:
    """The first of IREE's errors without its IR. Its location is the name of an ONNX node."""
    first = next((line for line in message.splitlines() if "error: " in line), message)
    place, _, problem = first.rpartition("error: ")
    node = re.search(r'"([^"]+)"', place + problem if problem.startswith("loc(") else place)
    problem = re.split(r": [%(\"]", re.sub(r"^loc\(.*?\): ", "", problem))[0]
    return f"IREE cannot compile {source.name}{f', at the node {node[1]!r}' if node else ''}: {problem}"


def _with_advice(message: str, source: Source) -> str:
    """A parser's message, naming the user's file and saying how today's MLIR spells what older versions took."""
    message = message.replace("<stdin>", source.name)
    advice = next(
        (found.expand(text) for pattern, text in _TODAYS_SPELLING.items() if (found := re.search(pattern, message))),
        None,
    )
    named = message if source.name in message else f"{source.name}: {message}"
    return named if advice is None else f"{named}\nnote: {advice}"
