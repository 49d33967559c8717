"""Records in a rewritten module which flags and steps it still needs, so that `--compile-from` can resume it."""

from __future__ import annotations

import mmap
from collections.abc import Collection, Iterable

from iree_fusion_ext import workarounds
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.ir.bindings import Module, mlir

CODE_GENERATION = "code-generation"
"""Every rewritten module has this."""
DISPATCH_STAGE = "dispatch-stage"
SHADER_STAGE = "shader-stage"
COMMAND_STAGE = "command-stage"
BRANCH_STAGE = "branch-stage"
DATA_TILING = "--iree-opt-data-tiling"
# No other flag is taken from a file, which might otherwise have IREE write anywhere.
_KNOWN = (CODE_GENERATION, DISPATCH_STAGE, SHADER_STAGE, COMMAND_STAGE, BRANCH_STAGE, DATA_TILING, *workarounds.FLAGS)
_ATTRIBUTE = "iree_fusion.pending"


def record(module: Module, steps: Iterable[str]) -> None:
    with module.context:
        marks = [mlir.StringAttr.get(f"{_ATTRIBUTE}:{step}") for step in steps]
        module.operation.attributes[_ATTRIBUTE] = mlir.ArrayAttr.get(marks)


def recorded(source: Source) -> list[str]:
    """Bytecode spells strings as text does, so neither has to be parsed."""
    with source.made().open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return [step for step in _KNOWN if contents.find(f"{_ATTRIBUTE}:{step}".encode()) >= 0]


def flags_among(steps: Collection[str]) -> list[str]:
    return [step for step in steps if step.startswith("--")]
