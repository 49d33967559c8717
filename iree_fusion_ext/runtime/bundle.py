"""A folder of modules, inputs and expected outputs that can be measured where there is no compiler."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.outputs import Output, write_all
from iree_fusion_ext.runtime.signature import type_name
from iree_fusion_ext.runtime.values import parse_values

VERSION = 1
MANIFEST = "bundle.json"


@dataclass(frozen=True)
class Contender:
    name: str
    file: str
    dispatches: int | None = None
    peak_bytes: int | None = None
    """Weights, intermediates and results, as the compiler planned them."""
    locations: dict[str, str] = field(default_factory=dict)
    """Where each kernel comes from in the model."""
    resources: dict[str, int] = field(default_factory=dict)
    """For ROCm: the number of kernels, and the most registers, spills and LDS that any takes."""


@dataclass(frozen=True)
class Case:
    name: str
    device: str | None
    function: str | None
    inputs: list[str]
    """Each as `TYPE=@FILE`, with the file in the bundle."""
    expected: list[str]
    contenders: list[Contender]


def array_files(prefix: str, arrays: Sequence[np.ndarray]) -> tuple[list[str], dict[str, bytes]]:
    """The arrays as a case spells them, and the contents of the files that this names."""
    files = {f"{prefix}{number}.bin": array.tobytes() for number, array in enumerate(arrays)}
    return [f"{type_name(array)}=@{name}" for array, name in zip(arrays, files, strict=True)], files


def located(folder: Path, values: Sequence[str]) -> list[str]:
    return [value.replace("=@", f"=@{folder}/", 1) for value in values]


def load_arrays(folder: Path, values: Sequence[str]) -> list[np.ndarray]:
    return parse_values(located(folder, values))


def read(folder: Path) -> list[Case]:
    path = folder / MANIFEST
    if not path.exists():
        raise FusionError(f"{folder} is not a bundle: it has no {MANIFEST}")
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["version"] > VERSION:
            raise FusionError(f"{path} has version {manifest['version']}, which needs a newer iree_fusion_ext")
        return [
            Case(**case | {"contenders": [Contender(**fields) for fields in case["contenders"]]})
            for case in manifest["cases"]
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise FusionError(f"{path} is damaged: {error}") from None


def add(folder: Path, case: Case, files: Mapping[str, Path | bytes] | None = None) -> None:
    """A case of the same name is replaced, together with its `files`."""
    cases = [other for other in (read(folder) if (folder / MANIFEST).exists() else []) if other.name != case.name]
    manifest = json.dumps({"version": VERSION, "cases": [asdict(kept) for kept in (*cases, case)]}, indent=2)
    folder.mkdir(parents=True, exist_ok=True)
    write_all(
        [Output(folder / name, contents) for name, contents in {**(files or {}), MANIFEST: manifest.encode()}.items()]
    )
