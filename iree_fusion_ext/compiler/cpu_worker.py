"""`iree-compile` for a CPU module, as a program of our own that can pause in the HAL dialect without writing a file.

A file would spell the weights in hexadecimal, which takes longer than the rest of a large model's compilation.
It is run as `python -m`, with the module, the output, any of the steps below, and IREE's flags.
"""

from __future__ import annotations

import json
import mmap
import os
import sys
from ctypes import c_void_p
from dataclasses import asdict
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

from iree_fusion_ext.compiler import flags, libraries
from iree_fusion_ext.ir.bindings import Operation, compiler_api, mlir

KEEP_WORKSPACES = "keep-workspaces"
WIDEN_BRANCHES = "widen-branches"
LINK_IN_PARTS = "link-in-parts"
MAP_WEIGHTS = "map-weights"
VERIFY_ONCE = "verify-once"
"""Verifying our kernels after each pass takes a third of IREE's time. The module is then only verified at the pause."""
STEPS = KEEP_WORKSPACES, WIDEN_BRANCHES, LINK_IN_PARTS, MAP_WEIGHTS, VERIFY_ONCE
OFFSET, ALIGNMENT = "fusion.offset", 64


def decisions_of(output: Path) -> Path:
    return output.with_name("decisions.json")


def weights_of(source: Path) -> Path:
    return source.with_name("weights.bin")


def _map_weights(module: Operation, path: Path) -> None:
    """Makes a constant of each stand-in that `weights.move_out` has left."""
    places = []

    def visit(op: Operation) -> mlir.WalkResult:
        places.extend([op.operation] * (OFFSET in op.attributes))
        return mlir.WalkResult.ADVANCE

    module.walk(visit)
    with path.open("rb") as file:
        contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    @cache
    def resource(offset: int, kind: mlir.Type) -> mlir.Attribute:
        part = contents[offset : offset + prod(kind.shape) * kind.element_type.width // 8]
        return mlir.DenseResourceElementsAttr.get_from_buffer(part, "weights", kind, ALIGNMENT, context=kind.context)

    for op in places:
        value = {"value": resource(op.attributes[OFFSET].value, op.result.type)}
        with op.location, mlir.InsertionPoint(op):
            op.result.replace_all_uses_with(mlir.Operation.create("arith.constant", [op.result.type], [], value).result)
        op.erase()


def _work_around(step: str, module: Operation) -> list[dict[str, Any]]:
    """Gives the decisions. Importing all this takes a while, and most modules need none of it."""
    from iree_fusion_ext.engine.driver import Driver
    from iree_fusion_ext.target.costs import CPU
    from iree_fusion_ext.workarounds.branches import widen_branch_arguments
    from iree_fusion_ext.workarounds.workspaces import keep_workspaces

    driver = Driver(CPU)
    driver.legalize(module.opview, [keep_workspaces if step == KEEP_WORKSPACES else widen_branch_arguments])
    return list(map(asdict, driver.log.decisions))


def _compiled(session: Any, module: Operation, first: str, last: str, *, verifies: bool = True) -> Any:
    """Gives the invocation. The wheel's Python does not wrap these three functions of IREE's C API."""
    library, invocation = compiler_api()._dylib, session.invocation()
    library.ireeCompilerInvocationSetCompileFromPhase(c_void_p(invocation._inv_p), first.encode())
    library.ireeCompilerInvocationSetCompileToPhase(c_void_p(invocation._inv_p), last.encode())
    library.ireeCompilerInvocationSetVerifyIR(c_void_p(invocation._inv_p), verifies)
    invocation.enable_console_diagnostics()
    invocation.import_module(module)
    if not invocation.execute():
        sys.exit(1)
    return invocation


def main(source: str, output: str, *arguments: str) -> None:
    [first] = flags.values_of("compile-from", arguments)
    api = compiler_api()
    given = [flag for flag in arguments if flag.startswith("--iree-")]
    api._initializeGlobalCL("iree-compile", *given, *[libraries.WITHOUT_IREES_LINKING] * (LINK_IN_PARTS in arguments))
    session = api.Session()
    module = mlir.Module.parseFile(source, session.context).operation
    if MAP_WEIGHTS in arguments:
        _map_weights(module, weights_of(Path(source)))
    verifies = VERIFY_ONCE not in arguments
    if LINK_IN_PARTS in arguments:
        _compiled(session, module, first, "executable-targets", verifies=verifies)
        libraries.link(module)
        first = "executable-targets"
    _compiled(session, module, first, "hal", verifies=verifies)
    module.verify()
    decisions = _work_around(KEEP_WORKSPACES, module) if KEEP_WORKSPACES in arguments else []
    finished = _compiled(session, module, "hal", "end")
    decisions += _work_around(WIDEN_BRANCHES, module) if WIDEN_BRANCHES in arguments else []
    decisions_of(Path(output)).write_text(json.dumps(decisions))
    finished.output_vm_bytecode(file := api.Output.open_file(output))
    file.keep().close()
    os._exit(0)  # Freeing the module would only take time.


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (mlir.MLIRError, ValueError) as error:
        sys.exit(str(error))
