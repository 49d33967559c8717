"""The one module that names the MLIR bindings package.

IREE's wheel carries upstream's bindings, and is the only build that also knows `flow` and `iree_encoding`.
"""

import importlib
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from iree.compiler import ir as mlir
from iree.compiler import passmanager, rewrite
from iree.compiler.dialects import linalg, transform
from iree.compiler.dialects.transform import interpreter
from iree.compiler.tools import core
from iree.compiler.tools.binaries import find_tool
from iree.compiler.tools.debugging import TempFileSaver

from iree_fusion_ext.filenames import for_bindings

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
    "compiler_api",
    "find_tool",
    "import_onnx",
    "interpreter",
    "iree_flags",
    "linalg",
    "mlir",
    "passmanager",
    "rewrite",
    "transform",
]


def compiler_api() -> ModuleType:
    """IREE's C API. Importing it starts the compiler in this process."""
    return importlib.import_module("iree.compiler.api.ctypes_dl")


def iree_flags(**keywords: object) -> list[str]:
    """The flags that `iree.compiler.compile_file` would pass for these keywords."""
    with TempFileSaver.implicit() as saver:
        return core.build_compile_command_line("-", saver, core.CompilerOptions(**keywords))[2:]


def import_onnx(path: Path, output: Path, *flags: str) -> None:
    """What `iree-import-onnx` does, but for writing bytecode. Needs the onnx package."""
    from iree.compiler.tools.import_onnx import __main__ as tool

    with for_bindings(path.resolve().parent) as folder:  # ONNX looks for external data there, in C++.
        arguments = tool.parse_arguments([f"{folder}/{path.resolve().name}", *flags])
        model = tool.onnx_importer.ModelInfo(tool.load_onnx_model(arguments))
    module = model.create_module(context=mlir.Context()).operation
    tool.onnx_importer.NodeImporter.define_function(model.main_graph, module).import_all()
    module.verify()
    with output.open("wb") as file:
        module.write_bytecode(file)
