"""Facts about kernels, from the files that `--iree-hal-dump-executable-*` write."""

from __future__ import annotations

import re
from pathlib import Path

_RESOURCES = {
    "registers": "vgpr_count",
    "spills": "vgpr_spill_count",
    "scalar_spills": "sgpr_spill_count",
    "lds_bytes": "group_segment_fixed_size",
}


def flags_for_locations(folder: Path) -> list[str]:
    """For a compilation of its own, since IREE would write the folder's path into the module."""
    printing = ["--mlir-print-debuginfo", "--mlir-print-local-scope", "--emit-mlir-bytecode"]
    return [f"--iree-hal-dump-executable-sources-to={folder}", *printing, "--compile-to=executable-configurations"]


def flags_for_resources(folder: Path, family: str) -> list[str]:
    return [f"--iree-hal-dump-executable-intermediates-to={folder}"] if family == "rocm" else []


def kernel_locations(folder: Path) -> dict[str, str]:
    locations = {}
    for path in folder.glob("*.mlir"):
        text = path.read_text(encoding="utf-8", errors="replace").rstrip()
        place = re.search(r'"((?:[^"\\]|\\.)*)"(:\d+:\d+)?', text.rpartition("\n")[2])
        for name in re.findall(r'hal\.executable\.export public @"?([^" ]+)', text) if place else []:
            locations[name] = place[1] + (place[2] or "")  # type: ignore[index]
    return locations


def rocm_resources(folder: Path) -> dict[str, int]:
    assembly = "".join(path.read_text(encoding="utf-8", errors="replace") for path in folder.glob("*.rocmasm"))
    found = {
        name: list(map(int, re.findall(rf"^\s+\.{key}:\s+(\d+)", assembly, re.MULTILINE)))
        for name, key in _RESOURCES.items()
    }
    return (
        {"kernels": len(found["registers"]), **{name: max(values) for name, values in found.items()}}
        if assembly
        else {}
    )
