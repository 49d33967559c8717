"""Reading and writing modules, and naming places in them."""

from __future__ import annotations

from pathlib import Path

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.ir.bindings import Module, Operation, mlir, passmanager


def new_context() -> mlir.Context:
    context = mlir.Context()
    # Python callbacks on MLIR's worker threads deadlock on the interpreter lock.
    context.enable_multithreading(False)
    return context


def parse_file(path: Path, context: mlir.Context) -> Module:
    try:
        return mlir.Module.parseFile(str(path), context)
    except mlir.MLIRError as error:
        raise FusionError(explain(error, str(path))) from None


def parse(source: str | bytes, context: mlir.Context) -> Module:
    try:
        return mlir.Module.parse(source, context)
    except mlir.MLIRError as error:
        raise FusionError(explain(error, "<stdin>")) from None


def explain(error: mlir.MLIRError, source: str) -> str:
    lines = [f"{_position(each.location) or source}: {each.message}" for each in error.error_diagnostics]
    return "\n".join(lines) or f"{source}: not valid MLIR"


def run_passes(module: Module, pipeline: str) -> None:
    try:
        passmanager.PassManager.parse(f"builtin.module({pipeline})", module.context).run(module.operation)
    except mlir.MLIRError as error:
        raise FusionError(explain(error, "the model")) from None


def write(module: Module, path: Path, *, bytecode: bool, locations: bool = False) -> None:
    # Given a path, MLIR writes the file itself and the weights never enter Python.
    if bytecode:
        module.operation.write_bytecode(str(path))
    else:
        module.operation.print(file=str(path), enable_debug_info=locations)


def describe(location: mlir.Location) -> str:
    """The first place that a location names."""
    return _position(location) or "unknown location"


def _position(location: mlir.Location) -> str | None:
    # Diagnostics hand out the base class; going through the attribute gives the specific one.
    location = mlir.Location.from_attr(location.attr, location.context)
    match location:
        case mlir.FileLineColLoc():
            return f"{location.filename}:{location.start_line}:{location.start_col}"
        case mlir.NameLoc():
            inner = _position(location.child_loc)
            return f"{location.name_str} ({inner})" if inner else location.name_str
        case mlir.CallSiteLoc():
            return _position(location.callee)
        case mlir.FusedLoc():
            return next(filter(None, map(_position, location.locations)), None)
    return None


def all_ops(module: Module) -> list[Operation]:
    found: list[Operation] = []

    def visit(op: Operation) -> mlir.WalkResult:
        found.append(op.operation)
        return mlir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def ops_named(module: Module, name: str) -> list[Operation]:
    return [op for op in all_ops(module) if op.name == name]


def functions_of(module: Module) -> list[Operation]:
    """Those with a body, as IREE's input conversion leaves them."""
    ops = (op.operation for op in module.body.operations)
    return [op for op in ops if op.name == "util.func" and len(op.regions[0].blocks)]
