"""Decides whether IREE may demote a model's f64 to f32, and records whether its products may round their operands."""

from __future__ import annotations

import mmap
import re

from iree_fusion_ext.compiler.signatures import add_entry, entry_points
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.ir.contraction import DATA_MAY_BE_ROUNDED
from iree_fusion_ext.ir.module import all_ops, describe, ops_named
from iree_fusion_ext.runtime.exports import ROUNDS
from iree_fusion_ext.workarounds.doubles_as_words import device_lacks_doubles
from iree_fusion_ext.workarounds.scalar_ops import is_double, is_on_the_host

DEMOTE = "--iree-input-demote-f64-to-f32"
# Bytecode spells Torch's types as text does, so neither has to be parsed.
_TORCH_TYPE = re.compile(rb"!torch\.v?tensor")
_ELEMENT = re.compile(rb"f64>")
_BEFORE_ELEMENT = re.compile(rb"([\]*],\s*|[\d?]x|tensor<|complex<)\Z")
_LONGEST_BEFORE_ELEMENT = 16


def flags_for(source: Source) -> list[str]:
    """A Torch program without a tensor of f64 is still demoted.

    All of its f64 is then the importer's choice: for Python's floats, comparisons with them, and sums of variances.
    """
    return [f"{DEMOTE}={str(_is_torch_without_doubles(source)).lower()}"]


def _is_torch_without_doubles(source: Source) -> bool:
    path = source.made()
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        if _TORCH_TYPE.search(contents) is None:
            return False
        starts = [element.start() for element in _ELEMENT.finditer(contents)]
        return not any(_BEFORE_ELEMENT.search(contents[max(at - _LONGEST_BEFORE_ELEMENT, 0) : at]) for at in starts)


def allows_rounding(module: Module) -> bool:
    """Another runtime's results are then rounded too, whatever our target does."""
    return any(DATA_MAY_BE_ROUNDED in op.attributes for op in ops_named(module, "arith.mulf"))


def declare_rounding(module: Module) -> None:
    """So that whatever checks the results knows what to allow."""
    for function, _ in entry_points(module):
        add_entry(function, ROUNDS, "products")


def require_support(module: Module) -> None:
    """Refuses a module that computes in f64 on a GPU whose description lacks it."""
    if not device_lacks_doubles(module):
        return
    for op in all_ops(module):
        if any(is_double(operand.type) for operand in op.operands) and not is_on_the_host(op):
            raise FusionError(
                f"{describe(op.location)}: the model computes in f64, which this target lacks; "
                f"pass {DEMOTE} to compute in f32"
            )
