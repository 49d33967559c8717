"""The one module that names the MLIR bindings package.

IREE's wheel carries upstream's bindings, and is the only build that also knows `flow` and `iree_encoding`.
"""

from typing import TypeAlias

from iree.compiler import ir as mlir
from iree.compiler import passmanager, rewrite
from iree.compiler.dialects import linalg, transform
from iree.compiler.dialects.transform import interpreter
from iree.compiler.tools import core
from iree.compiler.tools.binaries import find_tool
from iree.compiler.tools.debugging import TempFileSaver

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
    "iree_flags",
    "linalg",
    "mlir",
    "passmanager",
    "rewrite",
    "transform",
]


def iree_flags(**keywords: object) -> list[str]:
    """The flags that `iree.compiler.compile_file` would pass for these keywords."""
    with TempFileSaver.implicit() as saver:
        return core.build_compile_command_line("-", saver, core.CompilerOptions(**keywords))[2:]
