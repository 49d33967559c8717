"""Keeps the bodies of our kernels in files of their own until IREE generates code.

Hundreds of IREE's passes walk and verify the whole module on one thread, and kernels are most of its ops. Each function
is left with its bindings and a call, which IREE links and inlines once it has planned the memory.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from iree_fusion_ext.compiler import flags
from iree_fusion_ext.ir import graph, strings
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir

_LINKING = "builtin.module(hal.executable.variant(builtin.module(iree-util-link-modules{{library-path={}}},inline)))"
_SHOWS_OR_STOPS = ("compile-", "dump-", "mlir-print-ir", "iree-hal-dump-executable", "iree-hal-pre", "iree-hal-sub")


def can_move_out(folder: Path, given: Sequence[str]) -> bool:
    """Not where a flag shows the IR on its way, or where a pass pipeline could misread the folder's name."""
    is_plain = re.fullmatch(r"[\w/.-]+", str(folder), re.ASCII)
    return bool(is_plain) and not any(flags.name_of(flag).startswith(_SHOWS_OR_STOPS) for flag in given)


def move_out(module: Module, folder: Path) -> list[str]:
    """Gives the flags that bring the bodies back."""
    folder.mkdir(exist_ok=True)
    executables = [op for op in _children(module.operation) if is_our_kernel(op)]
    functions = [_children(inner)[0] for op in executables for inner in _children(op) if inner.name == "builtin.module"]
    for number, function in enumerate(functions):
        with module.context, function.location:
            modules.write(_library_of(function, f"kernel{number}"), folder / f"kernel{number}.mlirbc", bytecode=True)
    return [f"--iree-hal-preprocess-executables-with={_LINKING.format(folder)}"] if functions else []


def _children(op: Operation) -> list[Operation]:
    return [child.operation for block in op.regions[0].blocks for child in block.operations]


def is_our_kernel(op: Operation) -> bool:
    return op.name == "stream.executable" and re.search(r"_[0-9a-f]{12}$", strings.name_of(op)) is not None


def _library_of(function: Operation, name: str) -> Module:
    """Moves the function there, and leaves one in its place that calls it."""
    entry = function.regions[0].blocks[0]
    own = [op for op in _children(function) if op.name.startswith("stream.")]
    scalars = [argument for argument in entry.arguments if str(argument.type) != "!stream.binding"]
    passed = [*scalars, *(op.result for op in own)]
    signature = mlir.TypeAttr.get(mlir.FunctionType.get([value.type for value in passed], []))
    with mlir.InsertionPoint(function):
        _function(f"{name}.body", signature).attributes["sym_visibility"] = mlir.StringAttr.get("private")
        attributes = {key: function.attributes[key] for key in strings.attribute_names(function)}
        stub = mlir.Operation.create("func.func", attributes=attributes, regions=1)
    block = stub.regions[0].blocks.append(*(argument.type for argument in entry.arguments))
    copies: dict[Value, Value] = dict(zip(entry.arguments, block.arguments, strict=True))
    with mlir.InsertionPoint(block):
        for op in graph.defined_after((op.result for op in own), entry.operations[0].operation):
            graph.clone(op, copies)
        callee = {"callee": mlir.FlatSymbolRefAttr.get(f"{name}.body")}
        mlir.Operation.create("func.call", operands=[copies[value] for value in passed], attributes=callee)
        mlir.Operation.create("func.return")

    old = len(entry.arguments)
    for value in passed:
        value.replace_all_uses_with(entry.add_argument(value.type, function.location))
    for op in own:
        op.erase()
    for _ in range(old):
        entry.erase_argument(0)
    library = mlir.Module.create()
    library.operation.attributes["sym_name"] = mlir.StringAttr.get(name)
    with mlir.InsertionPoint(library.body):
        entry.append_to(_function("body", signature).regions[0])
    function.erase()
    return library


def _function(name: str, signature: mlir.Attribute) -> Operation:
    attributes = {"sym_name": mlir.StringAttr.get(name), "function_type": signature}
    return mlir.Operation.create("func.func", attributes=attributes, regions=1).operation
