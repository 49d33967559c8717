"""What an ONNX file declares of its inputs and results, as attributes in its module."""

from __future__ import annotations

from iree_fusion_ext.ir.bindings import Operation, mlir
from iree_fusion_ext.runtime.names import NAMES, Names

INPUT_TYPES = "iree_fusion.input_types"
"""On a function, since IREE drops the import of an input that is never read, and its type with it."""


def attach(module: Operation, names: Names) -> None:
    module.attributes[NAMES] = mlir.StringAttr.get(names.to_json(), module.context)


def names_in(module: Operation) -> Names:
    return Names.from_json(module.attributes[NAMES].value) if NAMES in module.attributes else Names()
