"""The one module that names the MLIR bindings package.

IREE's wheel carries upstream's bindings, and is the only build that also knows `flow` and `iree_encoding`.
"""

from typing import TypeAlias

from iree.compiler import ir as mlir
from iree.compiler import passmanager, rewrite
from iree.compiler.dialects import linalg, transform
from iree.compiler.dialects.transform import interpreter
from iree.compiler.tools.binaries import find_tool

Attribute: TypeAlias = mlir.Attribute
Block: TypeAlias = mlir.Block
Module: TypeAlias = mlir.Module
Operation: TypeAlias = mlir.Operation
Type: TypeAlias = mlir.Type
Value: TypeAlias = mlir.Value

__all__ = [
    "Attribute",
    "Block",
    "Module",
    "Operation",
    "Type",
    "Value",
    "find_tool",
    "interpreter",
    "linalg",
    "mlir",
    "passmanager",
    "rewrite",
    "transform",
]
