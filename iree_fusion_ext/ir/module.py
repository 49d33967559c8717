"""Reading and writing modules, and naming places in them."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.filenames import for_bindings, readable
from iree_fusion_ext.ir import strings
from iree_fusion_ext.ir.bindings import Module, Operation, mlir, passmanager

_LEAST_MAPPED_BYTES = 1 << 14


def new_context() -> mlir.Context:
    context = mlir.Context()
    # Python callbacks on MLIR's worker threads deadlock on the interpreter lock.
    context.enable_multithreading(False)
    return context


def parse_file(path: Path, context: mlir.Context) -> Module:
    with for_bindings(path) as name, reporting(readable(path)):
        module = mlir.Module.parseFile(name, context)
    if name != str(path) and name in str(module.operation.location):
        # Locations are to name the file, not its stand-in.
        text = module.operation.get_asm(enable_debug_info=True)
        return parse(text.replace(f'"{name}"', strings.quoted(readable(path), context)), context)
    return module


def is_mapped(path: Path) -> bool:
    """By MLIR's parser, which reads a file to the heap if it is small or has no room for a last zero."""
    size = path.stat().st_size
    return size >= max(_LEAST_MAPPED_BYTES, mmap.PAGESIZE) and size % mmap.PAGESIZE != 0


def parse(source: str | bytes, context: mlir.Context) -> Module:
    with reporting("<stdin>"):
        return mlir.Module.parse(source, context)


@contextmanager
def reporting(source: str) -> Iterator[None]:
    """Turns MLIR's diagnostics about `source` into our error."""
    try:
        yield
    except mlir.MLIRError as error:
        raise FusionError(explain(error, source)) from None
    except RuntimeError as error:
        raise FusionError(f"{source} is not valid MLIR, and the reason is not UTF-8: {error}") from None


def explain(error: mlir.MLIRError, source: str) -> str:
    lines = [
        f"{_position(diagnostic.location) or source}: {diagnostic.message}" for diagnostic in error.error_diagnostics
    ]
    return "\n".join(lines) or f"{source}: not valid MLIR"


def run_passes(module: Module, pipeline: str) -> None:
    with reporting("the model"):
        passmanager.PassManager.parse(f"builtin.module({pipeline})", module.context).run(module.operation)


def write(module: Module, path: Path, *, bytecode: bool, **printing: Any) -> None:
    # Given a path, MLIR writes the file itself and the weights never enter Python.
    path.touch()
    with for_bindings(path) as name:
        if bytecode:
            module.operation.write_bytecode(name)
        else:
            module.operation.print(file=name, **printing)


def describe(location: mlir.Location) -> str:
    """The first place that a location names."""
    return _position(location) or "unknown location"


def _position(location: mlir.Location) -> str | None:
    # Diagnostics hand out the base class; going through the attribute gives the specific one.
    location = mlir.Location.from_attr(location.attr, location.context)
    match location:
        case mlir.FileLineColLoc():
            return f"{strings.first_in(location)}:{location.start_line}:{location.start_col}"
        case mlir.NameLoc():
            name, inner = strings.first_in(location), _position(location.child_loc)
            return f"{name} ({inner})" if inner else name
        case mlir.CallSiteLoc():
            return _position(location.callee)
        case mlir.FusedLoc():
            return next(filter(None, map(_position, location.locations)), None)
    return None


def all_ops(module: Module) -> list[Operation]:
    """Less those inside finished kernels."""
    found: list[Operation] = []

    def visit(op: Operation) -> mlir.WalkResult:
        found.append(op.operation)
        return mlir.WalkResult.ADVANCE

    for op in module.body.operations:
        if op.operation.name != "stream.executable":
            op.walk(visit)
    return found


def ops_named(module: Module, name: str) -> list[Operation]:
    return [op for op in all_ops(module) if op.name == name]


def functions_of(module: Module) -> list[Operation]:
    """Those with a body, as IREE's input conversion leaves them."""
    ops = (op.operation for op in module.body.operations)
    return [op for op in ops if op.name == "util.func" and len(op.regions[0].blocks)]


def device_globals(module: Module) -> list[Operation]:
    """Those whose `initial_value` describes a target, as IREE has resolved it."""
    ops = (op.operation for op in module.body.operations if op.operation.name == "util.global")
    return [op for op in ops if str(op.attributes["type"]) == "!hal.device" and "initial_value" in op.attributes]
